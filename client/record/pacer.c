#include "client/record/pacer.h"

#include <glib.h>

/*
 * Aim below the budget, because costs vary, and some of the daemon's time is charged to no capture.
 */
#define AIMED_SHARE 0.8
#define USUAL_COST_OF_BYTE 0.025

enum {
    MOST_GROWTH = 4,
    FEW_BYTES = 64 << 10,
};

static double budget_per_period(const struct pacer *pacer)
{
    return pacer->rate * PACER_PERIOD;
}

struct pacer pacer_start(double budget, uint64_t shared_buffer_bytes, int64_t now, int64_t cpu_time)
{
    bool has_budget = budget > 0;
    return (struct pacer){
        .rate = AIMED_SHARE * budget / 100,
        .shared_buffer_bytes = shared_buffer_bytes,
        .accounted_at = now,
        .cpu_time = cpu_time,
        .cost_of_byte = USUAL_COST_OF_BYTE,
        .affordable = has_budget ? PACER_SHORTEST_BURST : PACER_PERIOD,
        /* One busy core writes up to about 256 bytes in a microsecond. */
        .fitting = shared_buffer_bytes > 0 ? CLAMP((int64_t)(shared_buffer_bytes / 512),
                                                   PACER_SHORTEST_BURST, PACER_PERIOD)
                                           : PACER_PERIOD,
    };
}

void pacer_account(struct pacer *pacer, int64_t now, int64_t cpu_time)
{
    double earned = pacer->rate * (double)(now - pacer->accounted_at);
    pacer->credit = MIN(pacer->credit + earned - (double)(cpu_time - pacer->cpu_time),
                        2 * budget_per_period(pacer));
    pacer->accounted_at = now;
    pacer->cpu_time = cpu_time;
}

int64_t pacer_wait(const struct pacer *pacer)
{
    if (pacer->rate == 0 || pacer->last_length == 0)
        return 0;
    /* The daemon may not have decoded the last burst yet, so allow for what that will cost. */
    double expected = pacer->cost_of_time > 0 ? pacer->cost_of_time * (double)pacer->last_length
                                              : budget_per_period(pacer);
    expected = MIN(expected, budget_per_period(pacer));
    double unpaid = MAX(expected - (double)(pacer->cpu_time - pacer->cpu_time_before_burst), 0);
    return (int64_t)(MAX(unpaid - pacer->credit, 0) / pacer->rate);
}

/* Scales a burst's length, within bounds. perf is slow to start and stop, so bursts overrun. */
static int64_t scaled(int64_t length, double factor)
{
    return (int64_t)CLAMP((double)length * MIN(factor, MOST_GROWTH), PACER_SHORTEST_BURST,
                          PACER_PERIOD);
}

struct burst pacer_begin_burst(struct pacer *pacer)
{
    double cost = (double)MAX(pacer->cpu_time - pacer->cpu_time_before_burst, 1);
    pacer->cpu_time_before_burst = pacer->cpu_time;
    if (pacer->rate == 0)
        return (struct burst){pacer->fitting, UINT64_MAX};
    if (pacer->last_length > 0) {
        pacer->cost_of_time = cost / (double)pacer->last_length;
        pacer->affordable =
            scaled(MIN(pacer->affordable, pacer->last_length), budget_per_period(pacer) / cost);
    }
    if (pacer->last_bytes > FEW_BYTES)
        pacer->cost_of_byte = (pacer->cost_of_byte + cost / (double)pacer->last_bytes) / 2;
    /* The limit on bytes is for a machine that has suddenly become busy. */
    double bytes = 2 * budget_per_period(pacer) / MIN(pacer->cost_of_byte, 4 * USUAL_COST_OF_BYTE);
    return (struct burst){MIN(pacer->affordable, pacer->fitting), (uint64_t)MAX(bytes, FEW_BYTES)};
}

void pacer_end_burst(struct pacer *pacer, struct burst burst, uint64_t fullest, bool has_wrapped)
{
    pacer->last_length = MAX(burst.length, 1);
    pacer->last_bytes = burst.bytes;
    if (pacer->shared_buffer_bytes == 0)
        return;
    /*
     * The hardware may hold less than perf's buffer does. When it wraps, that shows its real size.
     */
    pacer->most_held = MAX(pacer->most_held, fullest);
    if (has_wrapped && pacer->most_held > 0)
        pacer->shared_buffer_bytes = pacer->most_held;
    double factor = has_wrapped ? 1.0 / MOST_GROWTH
                                : (double)pacer->shared_buffer_bytes / 2 / (double)MAX(fullest, 1);
    pacer->fitting = scaled(MIN(pacer->fitting, pacer->last_length), factor);
}
