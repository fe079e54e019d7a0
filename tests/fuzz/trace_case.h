/* An input that is a trace unit, some code and trace. support/seeds.py writes the same layout. */
#pragma once

#include "tests/fuzz/harness.h"

enum {
    CASE_REGIONS = 4,
    CASE_TRACE_ID = 0x10,
    CASE_REGISTERS = 9,
};

/* As Unit in the interface file. */
struct case_unit {
    const char *format;
    const char *core_kind;
    struct case_register {
        const char *name;
        uint64_t value;
    } registers[CASE_REGISTERS];
};

static inline bool has_etm4_packets(const struct case_unit *unit)
{
    return g_str_equal(unit->format, "etm4") || g_str_equal(unit->format, "ete");
}

struct region {
    uint64_t address;
    struct span code;
};

/* It borrows the input. */
struct trace_case {
    struct case_unit unit;
    bool has_clock;
    size_t cut; /* where to cut the trace in two */
    struct region regions[CASE_REGIONS];
    struct span trace;
};

struct trace_case trace_case_read(struct span input);
