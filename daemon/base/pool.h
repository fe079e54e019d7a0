/*
 * The pool of worker threads. Each user has a share, which is a queue of tasks that start in order.
 * A free worker picks the share with the fewest running tasks, and among those the one that has had
 * the least time, so that users are served equally. Any thread may call.
 */
#pragma once

#include <stdint.h>

/* A share may run this many tasks more than there are workers, to allow for late ones. */
#define POOL_MAX_LATE 4

struct pool;
struct pool_share;

struct pool *pool_new(unsigned workers);

/* Runs what is queued, and whatever that queues, then stops the workers. */
void pool_free(struct pool *pool);

/* Returns when no task is queued or running. It is for the daemon's end. */
void pool_wait_until_idle(struct pool *pool);

/* It lasts as long as the pool. */
struct pool_share *pool_add_share(struct pool *pool);

/*
 * Call this regularly. It marks as late each task that has run for `patience` microseconds. A late
 * task keeps its thread, but another thread takes its place among the workers. So a long task, or
 * one that waits for a file, holds nobody up.
 */
void pool_replace_late_workers(struct pool *pool, int64_t patience);

/* The number of workers. */
unsigned pool_size(const struct pool_share *share);

/*
 * The nanoseconds of CPU time that the calling task has cost so far. That includes waking its
 * worker, which can cost as much as a short task.
 */
int64_t pool_task_cpu_time(void);

/* A task must not wait for another. */
void pool_run(struct pool_share *share, void (*task)(void *), void *argument);
