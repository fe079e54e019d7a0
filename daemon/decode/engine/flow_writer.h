/*
 * Writes flow for a decoder of any protocol. One worker at a time may use a writer.
 *
 * The decoder says what the trace says: which blocks ran, which exceptions came, and perhaps the
 * thread, the privilege and the time. The writer cuts that into executions, and turns anything that
 * does not follow on from what came before into a gap. It has three helpers: trace_time.h knows
 * when it is, attribution.h which thread runs, and address_cache.h what is mapped.
 *
 * To add a block, call flow_writer_locate() with its address, find the block in the range that
 * comes back, and give it to flow_writer_add(). flow_cursor.h has a quicker way for the next ones.
 */
#pragma once

#include "daemon/decode/engine/flow_cursor.h"
#include "daemon/decode/engine/trace_time.h"

struct flow_writer;

struct flow_writer *flow_writer_new(void);
void flow_writer_free(struct flow_writer *writer);

/* It lasts as long as the writer. */
struct flow_cursor *flow_writer_cursor(struct flow_writer *writer);

/* Forgets all that the trace has said. Call it only between chunks. */
void flow_writer_reset(struct flow_writer *writer);

/* Until the next reset, ranges that are `is_ambiguous` count as having no code. */
void flow_writer_skip_ambiguous(struct flow_writer *writer);

/* Each chunk gets a flow of its own, which the caller of flow_writer_finish() owns. */
void flow_writer_start(struct flow_writer *writer, const struct trace_origin *origin, size_t bytes);
struct flow *flow_writer_finish(struct flow_writer *writer);

/*
 * Call just before finishing, with the timestamp that follows the chunk, or 0. Without it, the code
 * after the chunk's last timestamp takes no time.
 */
void flow_writer_end_at(struct flow_writer *writer, uint64_t counter);

/*
 * For reading a chunk more than once. Make the checkpoint before the chunk's first block, and free
 * it with g_free(). Rewinding drops all that was added since.
 */
struct flow_checkpoint;
struct flow_checkpoint *flow_writer_checkpoint(const struct flow_writer *writer);
void flow_writer_rewind(struct flow_writer *writer, const struct flow_checkpoint *checkpoint);

/* The thread, which may be NO_ID, takes over with the next block or exception. */
void flow_writer_set_thread(struct flow_writer *writer, int32_t tid, struct privilege privilege);
void flow_writer_set_privilege(struct flow_writer *writer, struct privilege privilege);
struct privilege flow_writer_privilege(const struct flow_writer *writer);

/*
 * A timestamp may come after the instructions that it dates, but the time is needed before them, to
 * choose among the mappings that an address has had. So a decoder announces each timestamp as early
 * as it can, and adds it when the flow gets there.
 */
void flow_writer_announce_timestamp(struct flow_writer *writer, uint64_t counter);
void flow_writer_add_timestamp(struct flow_writer *writer, uint64_t counter);

/*
 * A quicker way, for the timestamps among the next words that the cursor gets. It is only for plain
 * ones, which change nothing but the time. The counters must not decrease. First count how many of
 * them are plain. After adding the words, add the timestamps that those have passed, of which there
 * must be some. timestamp_places.h finds their places, which only a trace with a clock needs.
 */
size_t flow_writer_count_plain_timestamps(const struct flow_writer *writer,
                                          const uint64_t *counters, size_t count);
void flow_writer_add_plain_timestamps(struct flow_writer *writer,
                                      const struct placed_timestamps *timestamps);

/* What the address resolves to now. Valid until the next call. */
const struct mapped_range *flow_writer_resolve(struct flow_writer *writer, uint64_t address);

/* The same, for the code that runs next. If there is none, it adds a gap and returns NULL. */
const struct mapped_range *flow_writer_locate(struct flow_writer *writer, uint64_t address);

/* The block must be in the range just located. `taken` is ignored unless it ends in a branch. */
void flow_writer_add(struct flow_writer *writer, const struct block *block, bool taken);

/* Whether runs may be appended at the cursor now. */
bool flow_writer_may_append(const struct flow_writer *writer);

/* Makes room for this many words at the cursor. */
void flow_writer_reserve(struct flow_writer *writer, size_t words);

/*
 * The last block, if it ended in a taken indirect branch and no event has come since; else
 * NULL. Sets *range to its range, as flow_writer_resolve() would.
 */
const struct block *flow_writer_find_open_branch(struct flow_writer *writer,
                                                 const struct mapped_range **range);

/* Replaces that block with another variant of the same instructions. */
void flow_writer_replace_open_branch(struct flow_writer *writer, const struct mapped_range *range,
                                     const struct block *block);

/*
 * `call_size` is the size of the instruction that asked for the exception, or 0 if none did. In
 * `resume`, only `ip`, `mode` and the two `after_` flags are read. `ip` is where the handler should
 * return to, and the flags describe the address `ip - call_size`.
 */
void flow_writer_add_exception(struct flow_writer *writer, enum exception_kind kind,
                               uint8_t call_size, const struct place *resume);

/* Counts an exception whose address is not known, and adds nothing to the flow. */
void flow_writer_count_exception(struct flow_writer *writer);

/* `address` is that of the code at fault, or 0. */
void flow_writer_add_gap(struct flow_writer *writer, enum gap_reason reason, uint64_t address);

/* Adds the gap for code that turned out not to be there. */
void flow_writer_add_missing(struct flow_writer *writer, uint64_t address);

/* Adds the gap for code that the kernel may have rewritten. See struct flow_gap. */
void flow_writer_add_unknown_patch(struct flow_writer *writer, uint64_t address, bool is_local);

/* Counts trace that was passed over, against the gap just added. */
void flow_writer_skip(struct flow_writer *writer, size_t bytes);

/* Where the code says that execution goes on, or 0 if it does not say. */
uint64_t flow_writer_next_ip(struct flow_writer *writer);

/* Whether something has been executed since the last gap. */
bool flow_writer_is_flowing(const struct flow_writer *writer);
bool flow_writer_has_timestamp(const struct flow_writer *writer);
bool flow_writer_has_clock(const struct flow_writer *writer);

/* The first grows with each gap, and the second whenever addresses may resolve differently. */
uint32_t flow_writer_gap_count(const struct flow_writer *writer);
uint32_t flow_writer_generation(const struct flow_writer *writer);

/*
 * Whether there is far more flow than any real trace of this size gives. One packet can span any
 * amount of code, so without a limit a few bytes could take all memory.
 */
bool flow_writer_is_over_limit(const struct flow_writer *writer);

/* Whether the flow so far may have followed code that the kernel has rewritten. */
bool flow_writer_doubts_kernel(struct flow_writer *writer);

/* The decoder has found that the kernel's code is not as its image has it. */
void flow_writer_note_patched_kernel(struct flow_writer *writer);

/* What the last chunk has met. These may be asked for after its flow is finished. */
struct flow_findings {
    bool has_met_ambiguous;
    bool has_met_kernel;
    bool has_met_patched_kernel;
};

struct flow_findings flow_writer_findings(const struct flow_writer *writer);
