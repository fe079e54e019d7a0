/* What the records of a perf.data say, short of the trace bytes, as far as they have been read. */
#pragma once

#include "client/input/perf/events.h"
#include "client/input/perf/features.h"
#include "client/input/perf/sideband.h"
#include "client/input/perf/units.h"

enum {
    /* Records this close are taken to be of one visit to the kernel, in which no user code ran. */
    PERF_SAME_KERNEL_ENTRY_NS = 500 * 1000
};

/* An AUX record: one uninterrupted stretch of tracing, as offsets in a ring buffer's history. */
struct perf_aux_record {
    int64_t position;
    /*
     * The latest position up to the end of the next round, since perf may write a record up to one
     * round after others that came later; AUXTRACE_NONE until that is known.
     */
    int64_t horizon;
    uint64_t offset;
    uint64_t size;
    uint64_t flags;
    int32_t cpu;
    int32_t tid;
    bool is_of_one_thread; /* no other is in it */
    guint round;
    uint64_t losses; /* how many LOST records came before it */
};

/* An AUXTRACE record: bytes that perf copied from a ring buffer. */
struct perf_aux_copy {
    uint64_t offset;
    struct auxtrace_bytes bytes;
    int32_t cpu; /* AUXTRACE_NONE in per-thread mode */
    int32_t tid;
    int64_t position;
    guint round;
    bool is_described; /* by an AUX record that we made up */
};

/* A sign of when a trace unit was on, or of who ran. */
struct perf_mark {
    int64_t position;
    enum {
        PERF_MARK_START,
        PERF_MARK_SWITCH_IN,
        PERF_MARK_SWITCH_OUT,
        PERF_MARK_FORK,
        PERF_MARK_EXIT,
        PERF_MARK_DRAIN, /* its sink was emptied */
        PERF_MARK_LOSS,  /* of records, which may have been any of these */
        /* Whoever controls perf knows that it turned tracing off between these two. */
        PERF_MARK_STOPPING,
        PERF_MARK_STOPPED,
    } kind;
    int32_t cpu;
    int32_t pid;
    int32_t tid;
};

/* An ordinary sample with a user stack. */
struct perf_sample {
    int64_t position;
    struct auxtrace_bytes body;
    int32_t cpu;
};

/* The arrays are in the order of the input. Their user may sort them, and remove from them. */
struct perf_recording {
    const struct input_options *options;
    struct perf_records *records;
    struct perf_events *events;
    struct perf_features *features;
    struct perf_units *units;
    GArray *sideband;      /* struct perf_sideband */
    GArray *samples;       /* struct perf_sample */
    GArray *aux;           /* struct perf_aux */
    GArray *copies;        /* struct perf_copy */
    GArray *marks;         /* struct perf_mark */
    GStringChunk *strings; /* the sideband's */
    bool per_thread;
    bool follows_tasks; /* tracing stops when they leave a CPU */
    bool has_switches;
    bool sees_untraced_cpus; /* a switch has come from one */
    bool has_starts;
    bool has_aux_records;
    bool has_copies;
    bool has_time_conv;
    struct auxtrace_clock clock;

    guint round;             /* how many have ended */
    int64_t earliest;        /* the first position above 0 */
    int64_t latest;          /* of all positions */
    int64_t latest_of_units; /* of the trace event's own records */
    int64_t complete;        /* every record up to this position has been read */
    int64_t latest_of_last_round;
    int64_t record_count;
    struct perf_mark last_mark;
    uint64_t fullest_drain;     /* of a shared sink, in bytes */
    bool has_wrapped;           /* one was too full */
    GHashTable *living_threads; /* the pid of each, by tid; NULL unless the user has set it */
    uint64_t sample_count;
    uint64_t losses;
    uint64_t lost_records;
    uint64_t short_records;
    uint64_t first_short_record;
};

/* Takes the records, and borrows the options. */
struct perf_recording *perf_recording_new(struct perf_records *records,
                                          const struct input_options *options);
void perf_recording_free(struct perf_recording *recording);

/* Takes in the record that was read last. An error means that nothing more can be decoded. */
bool perf_recording_add(struct perf_recording *recording, struct perf_record *record,
                        GError **error);

void perf_recording_end_round(struct perf_recording *recording);

/* Says that every record up to the position has been read, whatever the rounds allow. */
void perf_recording_note_complete(struct perf_recording *recording, int64_t position);

/*
 * Whether trace has come with none of the kernel's records about it. `perf inject -b` keeps those
 * for the end, and passes on the rounds, which then promise nothing.
 */
bool perf_recording_is_held_back(const struct perf_recording *recording);

/* Fails, saying what the recording holds instead, if it has no CoreSight trace units. */
bool perf_recording_check_units(const struct perf_recording *recording, GError **error);

/* Says that all records have been read, and warns of those that were lost or skipped. */
void perf_recording_finish(struct perf_recording *recording);

/* Kernels before 4.1 wrote no AUX records: then each copy from before this round is a stretch. */
void perf_recording_describe_copies(struct perf_recording *recording, guint round);

/* The clock that turns trace timestamps into positions, or NULL. */
const struct auxtrace_clock *perf_recording_clock(const struct perf_recording *recording);

/* Whether trace is ordered by its own timestamps. */
bool perf_recording_has_timestamps(const struct perf_recording *recording);

/* Whose ring buffer a record is about: a CPU or, in per-thread mode, a thread. */
int32_t perf_recording_ring(const struct perf_recording *recording, int32_t cpu, int32_t tid);

/* Compares structures that start with a position, for GLib's sort, which is stable. */
int perf_compare_positions(const void *a, const void *b);
