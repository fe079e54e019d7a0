/*
 * Decides how long each burst of tracing lasts, and when the next one begins.
 *
 * A burst has two limits. Decoding it must fit the budget, which is a share of one core's time in
 * the daemon. And it must not overfill a buffer that CPUs share, as that would wrap and lose trace.
 * The pacer learns both limits from the bursts so far. Times are in microseconds.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    /* The longest burst. Trace waits for at most twice this before it is sent. */
    PACER_PERIOD = 400 * 1000,
    PACER_SHORTEST_BURST = 500,
};

struct pacer {
    double rate;                  /* the share of a core that the daemon may use; 0 for no limit */
    uint64_t shared_buffer_bytes; /* 0 unless CPUs share their buffers */

    /* The rest is private. */
    double credit; /* CPU time that could be spent now */
    int64_t accounted_at;
    int64_t cpu_time;
    int64_t cpu_time_before_burst;
    double cost_of_time; /* CPU time for each microsecond of tracing; 0 until it is known */
    double cost_of_byte;
    int64_t last_length; /* of the last burst */
    uint64_t last_bytes;
    uint64_t most_held; /* the most that a shared buffer has ever held */
    int64_t affordable; /* the length that the budget allows */
    int64_t fitting;    /* the length that the shared buffer allows */
};

/*
 * `budget` is in percent of one core, or 0 for no limit. The CPU time used so far is not counted.
 */
struct pacer pacer_start(double budget, uint64_t shared_buffer_bytes, int64_t now,
                         int64_t cpu_time);

/* `cpu_time` is the daemon's total for this capture so far. */
void pacer_account(struct pacer *pacer, int64_t now, int64_t cpu_time);

/* How long tracing must stay off, counted from the last call of pacer_account(). */
int64_t pacer_wait(const struct pacer *pacer);

struct burst {
    int64_t length;
    uint64_t bytes;
};

/* Plans the next burst, which is to end when it reaches either its length or its bytes. */
struct burst pacer_begin_burst(struct pacer *pacer);

/* `fullest` is the most that a shared buffer held during the burst. */
void pacer_end_burst(struct pacer *pacer, struct burst burst, uint64_t fullest, bool has_wrapped);
