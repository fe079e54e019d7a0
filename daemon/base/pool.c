#include "daemon/base/pool.h"

#include "daemon/base/cpu_time.h"
#include "daemon/base/heap.h"
#include "daemon/base/lock.h"

#include <stdbool.h>

struct pool_task {
    void (*run)(void *);
    void *argument;
    struct pool_share *share;
    int64_t began;
    bool is_late;
    GList link; /* in its share's queue, and then among the running */
};

struct pool_share {
    struct pool *pool;
    GQueue tasks;
    unsigned running;
    int64_t clock; /* the time that its tasks have taken, in microseconds */
    GList link;    /* in the pool's `waiting`, while it has queued tasks */
};

struct pool {
    unsigned size;
    struct mutex lock;
    pthread_cond_t changed;
    pthread_cond_t has_become_idle;
    GPtrArray *shares;
    GQueue waiting;
    GQueue running; /* the tasks that are not late, oldest first */
    unsigned late;
    int64_t clock; /* an idle share's clock is raised to this, so it cannot save up time */
    bool stopping;
    GArray *threads;
};

static _Thread_local int64_t cpu_time_at_last_task_end;

static bool goes_before(const struct pool_share *a, const struct pool_share *b)
{
    return a->running != b->running ? a->running < b->running : a->clock < b->clock;
}

/* The share whose task should start now, or NULL. */
static struct pool_share *next_share(const struct pool *pool)
{
    if (pool->running.length >= pool->size)
        return NULL;
    struct pool_share *best = NULL;
    for (const GList *link = pool->waiting.head; link; link = link->next) {
        struct pool_share *share = link->data;
        if (share->running < pool->size + POOL_MAX_LATE && (!best || goes_before(share, best)))
            best = share;
    }
    return best;
}

static struct pool_task *begin_task(struct pool *pool, struct pool_share *share)
{
    struct pool_task *task = g_queue_pop_head_link(&share->tasks)->data;
    if (g_queue_is_empty(&share->tasks))
        g_queue_unlink(&pool->waiting, &share->link);
    share->running++;
    pool->clock = share->clock = MAX(share->clock, pool->clock);
    task->began = g_get_monotonic_time();
    g_queue_push_tail_link(&pool->running, &task->link);
    return task;
}

static bool is_idle(const struct pool *pool)
{
    return pool->running.length + pool->late + pool->waiting.length == 0;
}

static void end_task(struct pool *pool, struct pool_task *task)
{
    task->share->running--;
    if (task->is_late) {
        pool->late--;
    } else {
        task->share->clock += g_get_monotonic_time() - task->began;
        g_queue_unlink(&pool->running, &task->link);
    }
    g_free(task);
    if (is_idle(pool))
        pthread_cond_broadcast(&pool->has_become_idle);
}

static void *work(void *argument)
{
    struct pool *pool = argument;
    pthread_setname_np(pthread_self(), "worker");
    heap_prepare_thread();
    WITH_MUTEX(&pool->lock);
    for (struct pool_share *share = NULL; (share = next_share(pool)) || !pool->stopping;) {
        if (!share) {
            pthread_cond_wait(&pool->changed, &pool->lock.mutex);
            continue;
        }
        struct pool_task *task = begin_task(pool, share);
        mutex_unlock(&pool->lock);
        task->run(task->argument);
        cpu_time_at_last_task_end = thread_cpu_time();
        mutex_lock(&pool->lock);
        end_task(pool, task);
    }
    return NULL;
}

/* Returns an errno, or 0. */
static int add_thread(struct pool *pool)
{
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, work, pool);
    if (!failure)
        g_array_append_val(pool->threads, thread);
    return failure;
}

struct pool *pool_new(unsigned workers)
{
    struct pool *pool = g_new0(struct pool, 1);
    pool->size = workers;
    pool->lock = MUTEX_OF(LOCK_POOL);
    pthread_cond_init(&pool->changed, NULL);
    pthread_cond_init(&pool->has_become_idle, NULL);
    pool->shares = g_ptr_array_new_with_free_func(g_free);
    pool->threads = g_array_new(false, false, sizeof(pthread_t));
    for (unsigned i = 0; i < workers; i++) {
        int failure = add_thread(pool);
        if (failure)
            g_error("cannot start a worker: %s", g_strerror(failure));
    }
    return pool;
}

void pool_free(struct pool *pool)
{
    {
        WITH_MUTEX(&pool->lock);
        pool->stopping = true;
        pthread_cond_broadcast(&pool->changed);
    }
    for (guint i = 0; i < pool->threads->len; i++)
        pthread_join(g_array_index(pool->threads, pthread_t, i), NULL);
    g_array_unref(pool->threads);
    g_ptr_array_unref(pool->shares);
    g_free(pool);
}

void pool_wait_until_idle(struct pool *pool)
{
    WITH_MUTEX(&pool->lock);
    while (!is_idle(pool))
        pthread_cond_wait(&pool->has_become_idle, &pool->lock.mutex);
}

struct pool_share *pool_add_share(struct pool *pool)
{
    struct pool_share *share = g_new(struct pool_share, 1);
    *share = (struct pool_share){.pool = pool, .link.data = share};
    WITH_MUTEX(&pool->lock);
    g_ptr_array_add(pool->shares, share);
    return share;
}

void pool_replace_late_workers(struct pool *pool, int64_t patience)
{
    WITH_MUTEX(&pool->lock);
    int64_t now = g_get_monotonic_time();
    for (struct pool_task *task = NULL; (task = g_queue_peek_head(&pool->running));) {
        if (now - task->began < patience ||
            (pool->threads->len == pool->size + pool->late && add_thread(pool) != 0))
            break;
        g_queue_unlink(&pool->running, &task->link);
        task->is_late = true;
        task->share->clock += now - task->began;
        pool->late++;
        pthread_cond_signal(&pool->changed);
    }
}

unsigned pool_size(const struct pool_share *share)
{
    return share->pool->size;
}

int64_t pool_task_cpu_time(void)
{
    return thread_cpu_time() - cpu_time_at_last_task_end;
}

void pool_run(struct pool_share *share, void (*task)(void *), void *argument)
{
    struct pool *pool = share->pool;
    struct pool_task *queued = g_new(struct pool_task, 1);
    *queued =
        (struct pool_task){.run = task, .argument = argument, .share = share, .link.data = queued};
    WITH_MUTEX(&pool->lock);
    if (g_queue_is_empty(&share->tasks)) {
        share->clock = MAX(share->clock, pool->clock);
        g_queue_push_tail_link(&pool->waiting, &share->link);
    }
    g_queue_push_tail_link(&share->tasks, &queued->link);
    pthread_cond_signal(&pool->changed);
}
