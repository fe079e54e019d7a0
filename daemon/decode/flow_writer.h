/*
 * Writes flow for a decoder. It works out which thread runs and what is mapped, cuts the flow
 * into runs, and makes sure that no run hides a break. One worker at a time may use it.
 *
 * To add a block: flow_writer_locate() its address, find it in the range, then flow_writer_add()
 * it.
 */
#pragma once

#include "daemon/decode/clock.h"
#include "daemon/decode/kernel_check.h"
#include "daemon/flow/flow.h"

/* What is known of some trace from outside it. */
struct trace_origin {
    struct machine *machine;
    const struct trace_clock *clock; /* NULL if timestamps are not on the sideband's clock */
    bool timed;                      /* positions are times */
    bool elides_returns;             /* the unit has a return stack */
    uint32_t stream;
    int32_t cpu;
    int32_t tid;
    struct moment buffer; /* its position, the one before, and its horizon */
};

enum {
    FLOW_WRITER_RANGES = 16
};

struct known_range {
    struct mapped_range range;
    int level; /* of the code that it was resolved for */
    struct flow_code code;
    flow_word event; /* that announces its code in this flow; 0 until there is one */
    uint32_t tag;    /* the decoder's, for this flow; 0 at first */
};

struct flow_writer {
    /*
     * A decoder may itself append blocks that follow on from the last one added and lie in
     * `range`: see flow_writer_reserve(). Any other call of the writer ends that permission.
     */
    flow_word *out;
    flow_word *limit;
    struct flow_counts counts;
    struct mapped_range range;

    uint32_t byte;       /* the decoder keeps this at its place in the chunk */
    bool flowing;        /* something has been executed since the last gap */
    uint32_t gaps;       /* grows with each */
    int level;           /* the exception level; NO_LEVEL if the trace does not say */
    uint32_t generation; /* grows whenever addresses may resolve differently */

    bool has_met_ambiguous; /* in this flow; see struct mapped_range */
    bool skips_ambiguous;   /* such ranges count as having no code */

    struct kernel_check kernel; /* of this flow */
    bool departs_from_image;    /* the decoder's: this flow is not as the kernel's image has it */

    /* The rest is private. */
    struct trace_origin origin;
    struct flow *flow;
    int32_t traced_tid;
    bool ids_are_blank; /* so `traced_tid`, which is 0, says nothing */
    uint64_t counter;   /* the timestamp that lookups go by; 0 if none yet */
    struct moment moment;
    bool counter_predates_gap;
    bool is_entering_kernel; /* by an exception from user mode */
    uint64_t trampoline;     /* its page, if only the trace has told; else 0 */

    bool stale; /* `view` and `ranges` must be looked up again */
    int64_t changes;
    struct thread_view view;
    struct known_range ranges[FLOW_WRITER_RANGES];
    struct known_range *located; /* the one that `range` is a copy of */
    unsigned next_range;

    bool in_execution;
    bool execution_is_undated;
    struct flow_slice execution;
    uint64_t instructions_before_execution;
    struct flow_code code;
    guint time_event;
    uint64_t instructions_before_time;
    size_t settled_words; /* `next_ip` takes this many words into account */
    uint64_t next_ip;
    bool is_in_missing_code;
    uint32_t missing_from; /* the byte at which that began */
};

/* Forgets all that the trace has said. A writer starts with this. */
void flow_writer_reset(struct flow_writer *writer);

/* Each chunk gets a flow of its own, which the caller of flow_writer_finish() owns. */
void flow_writer_start(struct flow_writer *writer, const struct trace_origin *origin, size_t bytes);
struct flow *flow_writer_finish(struct flow_writer *writer);

/* Whether the flow so far may have followed code that the kernel has rewritten. */
bool flow_writer_doubts_kernel(struct flow_writer *writer);

/* The thread may be NO_ID. It takes over with the next block or exception. */
void flow_writer_set_thread(struct flow_writer *writer, int32_t tid, int level);

static inline void flow_writer_set_level(struct flow_writer *writer, int level)
{
    flow_writer_set_thread(writer, writer->traced_tid, level);
}

/*
 * A timestamp follows the instructions that it dates, but they need it first, to choose between
 * the mappings that an address has had. So a decoder announces each as early as it can, and adds
 * it when the flow gets there.
 */
void flow_writer_announce_timestamp(struct flow_writer *writer, uint64_t counter);
void flow_writer_add_timestamp(struct flow_writer *writer, uint64_t counter);

/* What the address resolves to now. Valid until the next call. */
const struct mapped_range *flow_writer_resolve(struct flow_writer *writer, uint64_t address);

/* As flow_writer_resolve(), for code that runs next. With no code there, adds a gap and gives NULL.
 */
const struct mapped_range *flow_writer_locate(struct flow_writer *writer, uint64_t address);

/* Adds the gap for code that turned out not to be there. */
void flow_writer_add_missing(struct flow_writer *writer, uint64_t address);

/* Adds the gap for code that the kernel may have rewritten. See struct flow_gap. */
void flow_writer_add_unknown_patch(struct flow_writer *writer, uint64_t address, bool is_local);

/* The block must be in the range just located. `taken` is ignored unless it ends in a branch. */
void flow_writer_add(struct flow_writer *writer, const struct block *block, bool taken);

/* A range that this flow has already had blocks in, if nothing has changed since; or NULL. */
static inline struct known_range *flow_writer_find_used_range(struct flow_writer *writer,
                                                              uint64_t address)
{
    for (unsigned i = 0; writer->range.size > 0 && i < FLOW_WRITER_RANGES; i++) {
        struct known_range *known = &writer->ranges[i];
        if (mapped_range_holds(&known->range, address) && known->level == writer->level)
            return known->event ? known : NULL;
    }
    return NULL;
}

/* Returns the word that the decoder must append, and then at once a block of that range. */
static inline flow_word flow_writer_change_range(struct flow_writer *writer,
                                                 struct known_range *known)
{
    writer->range = known->range;
    writer->located = known;
    writer->code = known->code;
    return known->event;
}

/*
 * Whether there is far more flow than any real trace of this size gives. One packet can span any
 * amount of code, so without a limit a few bytes could take all memory.
 */
static inline bool flow_writer_is_running_away(const struct flow_writer *writer)
{
    return (size_t)(writer->out - writer->flow->words) > (1 << 20) + 32 * (size_t)writer->byte;
}

/* Makes room for this many words at `out`. */
void flow_writer_reserve(struct flow_writer *writer, size_t words);

/*
 * The last block, if it ended in a taken indirect branch and this flow has had nothing but times
 * since; else NULL. Its range is as from flow_writer_resolve().
 */
const struct block *flow_writer_find_open_branch(struct flow_writer *writer,
                                                 const struct mapped_range **range);

/* Puts another block of the same instructions in that one's place. */
void flow_writer_replace_open_branch(struct flow_writer *writer, const struct block *block);

/* Where the code says that execution goes on, or 0 if it does not. */
uint64_t flow_writer_next_ip(struct flow_writer *writer);

/*
 * `call_size` is that of the instruction before the preferred return address if it asked for the
 * exception, else 0. `known` has that address and its mode, and what comes before the source.
 */
void flow_writer_add_exception(struct flow_writer *writer, enum exception_kind kind,
                               uint8_t call_size, const struct place *known);

/* `address` is that of the code at fault, or 0. */
void flow_writer_add_gap(struct flow_writer *writer, enum gap_reason reason, uint64_t address);

/* Counts trace that was passed over, against the gap just added. */
void flow_writer_skip(struct flow_writer *writer, size_t bytes);
