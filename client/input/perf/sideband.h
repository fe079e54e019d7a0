/* Turns the kernel's records into the daemon's sideband, except switches: see coverage.h. */
#pragma once

#include "client/input/perf/records.h"
#include "client/lib/auxtrace.h"

/* A sideband record, with what else is needed to find its code. */
struct perf_sideband {
    enum {
        PERF_SIDEBAND_PLAIN,
        PERF_SIDEBAND_GUEST_KERNEL,  /* an mmap */
        PERF_SIDEBAND_KERNEL_SYMBOL, /* an mmap, whose path is the symbol */
        PERF_SIDEBAND_NEW_CODE,      /* a poke where there was nothing */
    } kind;
    uint64_t inode; /* of a mapped file, or 0 */
    struct auxtrace_sideband record;
};

/*
 * The record's trailer must have been removed. Returns false if the daemon has no use for the
 * record, or if it is too short, in which case its body's `overrun` is set. The result's strings
 * and bytes are stored in `strings`.
 */
bool perf_sideband_convert(struct perf_record *record, int64_t position, GStringChunk *strings,
                           struct perf_sideband *sideband);
