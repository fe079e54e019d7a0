/* The --itrace letters: which samples a subscriber wants. Any thread may call. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define ITRACE_MAX_CALLCHAIN 4096
#define ITRACE_MAX_LAST_BRANCHES 1024

struct itrace {
    bool branches;
    /* With either of these, other branches are left out, except where trace begins or ends. */
    bool calls;
    bool returns;
    uint64_t period;        /* instructions per sample; 0 for no instruction samples */
    bool period_is_time;    /* the period is in nanoseconds of run time, not instructions */
    uint64_t skip;          /* how many of each thread's first samples to leave out */
    uint32_t callchain;     /* frames; 0 for none */
    uint32_t last_branches; /* entries; 0 for none */
    /* These two are for whoever reads the input, and change no subscription. */
    bool ignore_timestamps;
    bool trust_timestamps;
};

/* The error names the letter at fault. */
bool itrace_parse(const char *letters, struct itrace *itrace, GError **error);
