/*
 * What the two timeline formats share. A thread's calls, gaps and waits become slices of one axis.
 * The slices nest, and the axis never goes back. Only the main thread may call.
 */
#pragma once

#include "client/export/sample_log.h"

enum {
    /* Perfetto drops a slice that is inside this many others. */
    PERFETTO_MAX_DEPTH = 512,
    /*
     * Made-up IDs are for idle tasks, trace with no thread, and reused IDs. They start above any
     * that Linux gives out. The first is that of the process for threads that have none.
     */
    SLICES_FIRST_MADE_UP_ID = 1 << 30,
};

#define SLICES_MADE_UP_PROCESS "CPUs"

enum slice_kind {
    SLICE_INTERPOLATED,
    SLICE_ENTRY_MEASURED,
    SLICE_EXIT_MEASURED,
    SLICE_MEASURED,
    SLICE_COUNTED,
    /* The rest are not calls. */
    SLICE_PAUSE,
    SLICE_LOSS,
    SLICE_WAIT,
    SLICE_KIND_COUNT,
};

enum slice_mark {
    SLICE_JUMP = 1 << 0,
    SLICE_NO_CALL = 1 << 1,
    SLICE_NO_RETURN = 1 << 2,
    SLICE_MARK_SETS = 1 << 3,
};

/* One end of a slice. */
struct slice_edge {
    bool begins;
    int64_t time;
    const char *name; /* stays at this address for as long as the struct slices */
    enum slice_kind kind;
    unsigned marks;
    int64_t depth; /* how many calls it is in */
};

static inline bool slice_is_call(const struct slice_edge *edge)
{
    return edge->kind < SLICE_PAUSE;
}

/* A slice's categories are these two, joined. Each mark comes after a comma. */
const char *slice_kind_text(enum slice_kind kind);
const char *slice_marks_text(unsigned marks);

struct slices {
    const struct sample_log *log;
    GPtrArray *names;
    bool counts_instructions;
    int64_t origin; /* the last whole hour before the slices */
};

/* Borrows the log. `clock` is the value of --clock, or NULL to go by the log. */
void slices_init(struct slices *slices, const struct sample_log *log, const char *clock);
void slices_clear(struct slices *slices);
typedef struct slices Slices;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Slices, slices_clear)

struct slice_track {
    int64_t pid; /* these two are above 0, and no other track has both */
    int64_t tid;
    char *name; /* for the caller to free */
};

/* `thread` is an index into the log's threads. */
struct slice_track slices_track(const struct slices *slices, int32_t thread);

/* Calls `draw` for each edge in turn. It stops early if the output fails. */
void slices_walk(const struct slices *slices, int32_t thread, const struct output *output,
                 void (*draw)(const struct slice_edge *edge, void *user_data), void *user_data);
