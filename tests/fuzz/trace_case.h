/* An input that is a trace unit, some code and trace. support/seeds.py writes the same layout. */
#pragma once

#include "daemon/decode/coresight/etm/unit.h"
#include "tests/fuzz/harness.h"

enum {
    CASE_REGIONS = 4,
    CASE_TRACE_ID = 0x10,
};

struct region {
    uint64_t address;
    struct span code;
};

/* It borrows the input. */
struct trace_case {
    struct etm_unit unit;
    bool has_clock;
    size_t cut; /* where to cut the trace in two */
    struct region regions[CASE_REGIONS];
    struct span trace;
};

struct trace_case trace_case_read(struct span input);
