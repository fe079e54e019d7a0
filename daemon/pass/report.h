/* A copy of a pass's counts and lists, which queries read without its lock. */
#pragma once

#include "daemon/pass/history/history.h"
#include "daemon/pass/queues/subscriber.h"
#include "daemon/pass/queues/thread_queues.h"

struct reported_stream {
    const struct stream *stream;
    struct flow_counts counts;
};

struct reported_file {
    const struct dso *dso;
    struct missing_cost cost;
};

/*
 * How a pass stands at one moment. Until it is freed, no thread that it lists is merged or freed,
 * and no image is released.
 */
struct pass_report {
    bool is_finished;
    bool lacks_timestamps; /* it has trace, whose times are at best those of its buffers */
    struct {
        uint64_t received;
        uint64_t decoded;
        uint64_t skipped;
    } bytes;
    struct sample_counts samples;
    uint64_t gaps[GAP_REASON_COUNT];
    uint64_t limits[LIMIT_COUNT];
    struct decoded_span span;
    struct held_history history;
    bool has_scope;
    struct time_range range; /* of that */
    GArray *streams;         /* of struct reported_stream */
    GArray *missing_files;   /* of struct reported_file */
    GArray *threads;         /* of struct listed_thread */
    struct links *links;
    atomic_uint *open_reports;
};

/* The parts of a pass that a report is read from. */
struct report_sources {
    const struct pass_settings *settings;
    const struct stream_queues *streams;
    const struct pass_counts *counts;
    struct thread_queues *threads;
    const struct history *history;
    struct machine *machine;
    struct sample_account *sample_account;
    bool is_finished;
    bool began_at_checkpoint;
    atomic_uint *open_reports; /* counts the report until it is freed */
};

/* Call with the pass's lock held. Others use pass_report_new(). */
struct pass_report *pass_report_gather(const struct report_sources *sources);
void pass_report_free(struct pass_report *report);

typedef struct pass_report PassReport;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PassReport, pass_report_free)
