/*
 * What has been learnt about how large, how old and how frequent the server lets profiles be. The
 * limits start within Pyroscope's defaults: 16,000 samples and 4 MiB in a profile, and 4 MiB a
 * second in bursts of 2 MiB. A refusal lowers the size or the rate, and successes let both grow
 * back. Only the event loop's thread may call.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Weights are as in slices.h. */
struct server_limits {
    int64_t weight;      /* of one piece */
    int64_t batch_bytes; /* of pprof, in a request of several pieces */
    double rate;         /* bytes of pprof for each second */

    /* The largest weight and age that the server has accepted. */
    int64_t taken_weight;
    double taken_age;

    /* The rest is private. */
    double refused_age;
    unsigned full_pieces; /* those over half of `weight` accepted since it last changed */
    unsigned patience;    /* how many of those to wait for before doubling `weight` */
    bool is_trying_more;
    unsigned throttles; /* 429s in a row */
};

struct server_limits server_limits_defaults(void);

/* While the queue is filling, more than the default rate is worth trying. */
void server_limits_note_taken(struct server_limits *limits, int64_t weight, double age,
                              bool queue_is_filling);

void server_limits_note_too_large(struct server_limits *limits, int64_t weight);

void server_limits_note_batch_too_large(struct server_limits *limits, int64_t bytes);

/*
 * For a 429, which may mean that the rate is too high, or that one piece exceeds the server's burst
 * size. The first 429 in a row halves the rate, and further ones lower the weight. Returns whether
 * smaller pieces are still to be tried.
 */
bool server_limits_note_throttled(struct server_limits *limits, int64_t weight);

/* An age is in seconds, and is negative for the future. */
void server_limits_note_refused_age(struct server_limits *limits, double age);
bool server_limits_refuses_age(const struct server_limits *limits, double age);
