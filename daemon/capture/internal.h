/* What the files of this folder share. Unless it says otherwise, hold the capture's lock. */
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/capture/limits.h"
#include "daemon/capture/splitter.h"
#include "daemon/capture/thread_queue.h"
#include "daemon/capture/times.h"

struct byte_counts {
    uint64_t received;
    uint64_t decoded;
    uint64_t skipped;
};

/* The AUX buffer whose parts are arriving. Belongs to capture_add_aux(), not to the lock. */
struct open_buffer {
    struct splitter *splitter; /* NULL between buffers */
    struct aux_buffer first;   /* its pointers are not valid */
    bool cpu_is_unknown;
    struct stream *owner;
    bool truncated;
};

struct missing_cost {
    uint64_t gaps;
    uint64_t bytes;
};

/* The sequencer's wait for watermarks. Times are in microseconds. */
struct wait {
    bool is_on;
    int64_t position;
    int64_t lasted;
    int64_t stalled; /* since a stream last caught up */
    int64_t fed_at;
};

struct capture {
    /* These never change. */
    struct capture_setup setup;
    struct name name;
    struct trace_clock clock;
    int64_t opened;
    size_t label_bytes; /* as JSON */
    GStringChunk *strings;
    struct machine *machine;
    struct sample_account *sample_account;

    atomic_uint references;
    struct open_buffer buffer;

    pthread_mutex_t lock;
    GPtrArray *streams;
    GPtrArray *queues; /* by thread index, with holes */
    GPtrArray *merged_queues;
    GHashTable *merged_by_names; /* the same, as a set */
    GQueue growing_merged;       /* of those, the ones that are not frozen, least recent first */
    GQueue exited_queues;        /* oldest first */
    GPtrArray *subscribers;
    GHashTable *missing;    /* from a dso to its struct missing_cost */
    uint64_t charged_bytes; /* of the queued ones, to the budget */
    bool is_closing;        /* its input is complete */
    bool closed;            /* and the watermarks say so */
    bool is_abandoned;
    unsigned readers;   /* queries that hold tracks without the lock */
    bool by_timestamps; /* every unit has them; settled by the first buffer */
    struct byte_counts bytes;
    uint64_t gaps[GAP_REASON_COUNT];
    struct limits limits;
    struct times times;

    int64_t sideband_watermark;
    int64_t trace_watermark;
    int64_t latest_horizon;
    int64_t assumed_watermark;        /* the daemon has stopped waiting for anything up to here */
    int64_t latest_assumed_watermark; /* of that, and of any stream's own */
    int64_t forgotten_before;
    struct wait wait;
    bool has_watermarks;

    struct traced_time traced_time;

    /* The sequencer's. */
    int64_t sequenced_through;
    bool has_ended_queues;
    GArray *visits;       /* room for those of one struct absence */
    GQueue stack_samples; /* by position, yet to be unwound */
    bool is_unwinding;
    int64_t general_loss_position;
    unsigned losing_streams;
    uint64_t executions_dealt;
    uint64_t general_losses;
    enum gap_reason general_loss_reason;

    /* The scheduler's. */
    GQueue ready_queues;
    GPtrArray *waiting_children;
    size_t queued_steps;
    uint64_t numbered_queues;
    size_t flow_bytes;
    uint64_t waiting_bytes; /* of the queued ones, those that no worker could have got through */
    int64_t cpu_time;       /* of its jobs, in nanoseconds */
    unsigned workers;       /* that the pool has been asked for */
    unsigned busy_workers;  /* of those, the ones with a job in hand */
    unsigned assumptions_queued; /* jobs that are to move `assumed_watermark` */
    unsigned queues_owing_notice;
    bool is_watched;
    struct capture_progress watched;
};

static inline uint64_t capture_queued_bytes(const struct capture *capture)
{
    return capture->bytes.received - capture->bytes.decoded - capture->bytes.skipped;
}

/* No sideband up to here is still awaited. */
static inline int64_t capture_sideband_through(const struct capture *capture)
{
    return MAX(capture->sideband_watermark, capture->assumed_watermark);
}

static inline int64_t capture_assumed_watermark(const struct capture *capture,
                                                const struct stream *stream)
{
    return MAX(capture->assumed_watermark, stream->assumed_watermark);
}

/* Whether trace is dated on the sideband's clock. */
static inline bool capture_has_own_times(const struct capture *capture)
{
    return capture->setup.clock && capture->by_timestamps;
}

static inline struct stream *capture_stream(const struct capture *capture, guint index)
{
    return capture->streams->pdata[index];
}

static inline bool capture_has_chunks(const struct capture *capture)
{
    for (guint i = 0; i < capture->streams->len; i++) {
        if (capture_stream(capture, i)->chunks.length > 0)
            return true;
    }
    return false;
}

struct thread_queue *thread_queue_new(const struct capture *capture, const struct thread *thread);
void thread_queue_free(struct capture *capture, struct thread_queue *queue);

/* NULL if it has none. */
struct thread_queue *capture_find_queue(const struct capture *capture, const struct thread *thread);

/* Finds the thread's track, or else makes it. */
struct thread_queue *capture_queue(struct capture *capture, const struct thread *thread);

/* Gives up one hold on the chunk. With the last, its bytes are accounted for. */
void capture_release_chunk(struct capture *capture, struct chunk *chunk);

/* Applies the sideband that the watermarks release. It may be any amount: do not hold the lock. */
void capture_apply_sideband(struct capture *capture, const struct watermarks *watermarks);

/* Call capture_apply_sideband() first. */
void capture_apply_watermarks(struct capture *capture, const struct watermarks *watermarks);

/* Ends a buffer whose last part never came. */
void ingest_abandon_buffer(struct capture *capture);
