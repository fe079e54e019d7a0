/*
 * Writes samples as JSON, straight into a Varlink reply. It is written by hand because jansson
 * builds a tree for each; the tests hold it against jansson. One worker at a time may use one.
 */
#pragma once

#include "daemon/flow/flow.h"
#include "daemon/names/naming.h"

enum branch_flag {
    BRANCH_FLAG_CALL = 1 << 0,
    BRANCH_FLAG_RETURN = 1 << 1,
    BRANCH_FLAG_CONDITIONAL = 1 << 2,
    BRANCH_FLAG_INDIRECT = 1 << 3,
    BRANCH_FLAG_SYSCALL = 1 << 4,
    BRANCH_FLAG_INTERRUPT = 1 << 5,
    BRANCH_FLAG_ASYNC = 1 << 6,
    BRANCH_FLAG_TRACE_BEGIN = 1 << 7,
    BRANCH_FLAG_TRACE_END = 1 << 8,
};

struct taken_branch {
    uint64_t from;
    uint64_t to;
};

/* As a call record in the interface file. */
struct call_record {
    struct place place;
    uint64_t site;  /* 0 if it was not seen */
    uint64_t start; /* UINT64_MAX if it is not known */
    uint32_t depth;
    int64_t entry_time;
    uint64_t first_instruction;
    uint64_t instructions;
    uint64_t taken_branches;
    bool call_seen;
    bool return_seen;
    bool jumped;
    bool entry_measured;
    bool exit_measured;
};

/* Empty when zeroed, but it needs a naming. */
struct sample_writer {
    const struct naming *naming;
    char *data;
    size_t size;
    size_t capacity;
};

/* Sets `origin` to the fields that say whose sample it is. */
void sample_format_origin(GString *origin, const struct name *capture, int32_t cpu,
                          const struct thread *thread, const struct name *comm);

/* A sample is one of these four, then any of its additions, then sample_end(). */
void sample_begin_branch(struct sample_writer *writer, const GString *origin, int64_t time,
                         const struct place *from, const struct place *to, unsigned flags);
void sample_begin_instruction(struct sample_writer *writer, const GString *origin, int64_t time,
                              const struct place *place, uint64_t period);
void sample_begin_call(struct sample_writer *writer, const GString *origin, int64_t time,
                       const struct call_record *record);
void sample_begin_gap(struct sample_writer *writer, const GString *origin, int64_t time,
                      const struct flow_gap *gap, uint64_t dropped_samples);

void sample_add_track(struct sample_writer *writer, uint64_t track);

void sample_add_callchain(struct sample_writer *writer, const struct place *chain, size_t count,
                          bool rooted);

/* The ring has `mask` + 1 entries, and its newest is just before index `head`. */
void sample_add_branches(struct sample_writer *writer, const struct taken_branch *ring, size_t mask,
                         size_t head, size_t count);

void sample_end(struct sample_writer *writer);

/* Returns the reply, NUL included, for the caller to free; or NULL if it has no sample. */
char *sample_writer_take(struct sample_writer *writer, size_t *size);
