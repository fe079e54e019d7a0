#include "client/forward/server_limits.h"

#include "client/forward/slices.h"

enum {
    USUAL_RATE = 3500 << 10,       /* Pyroscope allows 4 MiB */
    MOST_BATCH_BYTES = 1900 << 10, /* and bursts of 2 MiB */
    LEAST_RATE = 32 << 10,
    MOST_RATE = 1 << 30,
    LEAST_THROTTLED_WEIGHT = 4 << 10,
    BATCH_GROWTH_DIVISOR = 128,
    FIRST_PATIENCE = 8,
    MOST_PATIENCE = 1024,
};

static const double rate_growth = 1.1;

struct server_limits server_limits_defaults(void)
{
    return (struct server_limits){.weight = SLICE_MOST_WEIGHT,
                                  .batch_bytes = MOST_BATCH_BYTES,
                                  .rate = USUAL_RATE,
                                  .patience = FIRST_PATIENCE};
}

/* A refusal may have had another cause, or the server's limit may have been raised since. */
static void try_more_in_time(struct server_limits *limits)
{
    if (++limits->full_pieces < limits->patience)
        return;
    limits->full_pieces = 0;
    limits->weight = MIN(2 * limits->weight, SLICE_MOST_WEIGHT);
    limits->is_trying_more = limits->weight < SLICE_MOST_WEIGHT;
}

void server_limits_note_taken(struct server_limits *limits, int64_t weight, double age,
                              bool queue_is_filling)
{
    limits->taken_weight = MAX(limits->taken_weight, weight);
    limits->taken_age = MAX(limits->taken_age, age);
    limits->throttles = 0;
    limits->batch_bytes =
        MIN(limits->batch_bytes + limits->batch_bytes / BATCH_GROWTH_DIVISOR + 1, MOST_BATCH_BYTES);
    if (queue_is_filling || limits->rate < USUAL_RATE)
        limits->rate = MIN(limits->rate * rate_growth, queue_is_filling ? MOST_RATE : USUAL_RATE);
    if (weight > limits->weight / 2)
        try_more_in_time(limits);
}

static void lower_weight(struct server_limits *limits, int64_t weight)
{
    if (weight >= limits->weight)
        return;
    limits->patience = MIN(limits->patience * (limits->is_trying_more ? 2 : 1), MOST_PATIENCE);
    limits->is_trying_more = false;
    limits->full_pieces = 0;
    limits->weight = MAX(weight, 1);
}

void server_limits_note_too_large(struct server_limits *limits, int64_t weight)
{
    lower_weight(limits, weight / 2);
}

void server_limits_note_batch_too_large(struct server_limits *limits, int64_t bytes)
{
    limits->batch_bytes = bytes / 4;
}

bool server_limits_note_throttled(struct server_limits *limits, int64_t weight)
{
    if (limits->throttles++ == 0)
        limits->rate = MAX(limits->rate / 2, LEAST_RATE);
    else
        lower_weight(limits, MAX(weight / 4, LEAST_THROTTLED_WEIGHT));
    return weight > LEAST_THROTTLED_WEIGHT && limits->weight > LEAST_THROTTLED_WEIGHT;
}

void server_limits_note_refused_age(struct server_limits *limits, double age)
{
    limits->refused_age = age;
}

bool server_limits_refuses_age(const struct server_limits *limits, double age)
{
    return limits->refused_age != 0 && age / limits->refused_age >= 1;
}
