/*
 * A mark is a record reduced to what it says about scheduling: which thread was on which CPU, and
 * whether the CPU was being traced. Marks are collected as records are read, and are then followed
 * in order of position: see coverage.h, order.h and trace_watermark.h.
 */
#pragma once

#include <stdint.h>

struct perf_mark {
    int64_t position;
    enum {
        PERF_MARK_START, /* the CPU's unit began to trace */
        PERF_MARK_SWITCH_IN,
        PERF_MARK_SWITCH_OUT,
        PERF_MARK_FORK,
        PERF_MARK_EXIT,
        PERF_MARK_DRAIN, /* the kernel moved the hardware's trace to the ring buffer */
        PERF_MARK_LOSS,  /* records were lost, which may have been of any of these kinds */
        /* `auxtrace record` adds these. Tracing went off at some time between the two. */
        PERF_MARK_STOPPING,
        PERF_MARK_STOPPED,
        PERF_MARK_LEFT, /* it left the trace up to that stop uncopied, and may never send it */
    } kind;
    int32_t cpu; /* each of these three may be AUXTRACE_NONE */
    int32_t pid;
    int32_t tid;
};
