#include "daemon/saved/tables.h"

#include "daemon/image/symbols.h"
#include "daemon/replay/stack/pauses.h"
#include "daemon/saved/row_types.h"

/* Far beyond any real count, and yet a pass can add to it. */
#define MAX_COUNT (INT64_C(1) << 62)

enum {
    MAX_NAME_BYTES = 256,
    MAX_BUILD_ID_BYTES = 128,
    MAX_PATH_BYTES = 12 << 10,
    MAX_SYMBOL_BYTES = 64 << 10,
    MAX_CHUNK_BYTES = 256 << 10,
    MAX_POKE_BYTES = 128 << 10,
    MAX_SAMPLED_FRAMES = 64 << 10,
};

/* Each byte of a name may have become U+FFFD. */
G_STATIC_ASSERT(3 * SYMBOL_MAX_NAME < MAX_SYMBOL_BYTES);

/* Each of these describes a member of the struct that ROW names. */
#define AT(member) offsetof(ROW, member), sizeof(__typeof__(((ROW *)0)->member))
#define RANGE(name, member, low, high)                                                             \
    {                                                                                              \
        name, COLUMN_SIGNED, AT(member), .least = (low), .most = (high)                            \
    }
#define UP_TO(name, member, high)                                                                  \
    {                                                                                              \
        name, COLUMN_UNSIGNED, AT(member), .most = (high)                                          \
    }
#define BITS(name, member)                                                                         \
    {                                                                                              \
        name, COLUMN_UNSIGNED, AT(member), .least = INT64_MIN, .most = INT64_MAX                   \
    }
#define IN_SYMBOL(name, member)                                                                    \
    {                                                                                              \
        name, COLUMN_UNSIGNED, AT(member), .is_in_symbol = true, .least = INT64_MIN,               \
                                           .most = INT64_MAX                                       \
    }
#define POINTER(name, member, kind)                                                                \
    {                                                                                              \
        name, COLUMN_##kind, AT(member), .is_required = false                                      \
    }
#define NEEDED(name, member, kind)                                                                 \
    {                                                                                              \
        name, COLUMN_##kind, AT(member), .is_required = true                                       \
    }
#define SIZED(name, member, kind, required, high)                                                  \
    {                                                                                              \
        name, COLUMN_##kind, AT(member), .is_required = (required), .most = (high)                 \
    }
#define LIST_OF(name, member, other, high)                                                         \
    {                                                                                              \
        name, COLUMN_LIST, AT(member), .table = TABLE_##other, .most = (high)                      \
    }
#define ONE(name, member, other)                                                                   \
    {                                                                                              \
        name, COLUMN_ROW, AT(member), .table = TABLE_##other                                       \
    }

#define FLAG(name, member) UP_TO(name, member, 1)
#define LIST(name, member, other) LIST_OF(name, member, other, INT64_MAX)
#define TEXT(name, member, high) SIZED(name, member, TEXT, true, high)
#define BUILD_ID(name, member) SIZED(name, member, TEXT, false, MAX_BUILD_ID_BYTES)
#define NAME(name, member) SIZED(name, member, NAME, false, MAX_NAME_BYTES)
#define BYTES(name, member, high) SIZED(name, member, BYTES, false, high)
#define COUNT(name, member) UP_TO(name, member, MAX_COUNT)
#define DURATION(name, member) UP_TO(name, member, INT64_MAX)
#define SIZE(name, member) UP_TO(name, member, INSTRUCTION_MAX_BYTES)
#define MODE(name, member) UP_TO(name, member, INSTRUCTION_SET_COUNT - 1)
#define REASON(name, member) UP_TO(name, member, GAP_REASON_COUNT - 1)
#define POSITION(name, member) RANGE(name, member, 0, POSITION_NEVER - 1)
#define TIME(name, member) RANGE(name, member, NO_TIME, POSITION_NEVER)
#define ID(name, member) RANGE(name, member, NO_ID, INT32_MAX)
#define CPU(name, member) RANGE(name, member, NO_ID, MACHINE_MAX_CPUS - 1)

/* NOLINTBEGIN(bugprone-macro-parentheses): these name members */
#define PLACE(name, place)                                                                         \
    BITS(name "_ip", place.ip), POINTER(name "_file", place.dso, DSO),                             \
        POINTER(name "_symbol", place.symbol, SYMBOL), IN_SYMBOL(name "_offset", place.offset),    \
        MODE(name "_mode", place.mode), FLAG(name "_privileged", place.privileged),                \
        FLAG(name "_after_syscall", place.after_syscall),                                          \
        FLAG(name "_after_call", place.after_call),                                                \
        FLAG(name "_is_return_address", place.is_return_address)
#define LABEL(name, key)                                                                           \
    POINTER(name "_file", key.dso, DSO), POINTER(name "_function", key.function, FUNCTION),        \
        BITS(name "_site", key.site), UP_TO(name "_entry", key.entry, ENTRY_MERGED),               \
        MODE(name "_mode", key.mode), FLAG(name "_privileged", key.privileged)
#define VIEW(name, view) POINTER(name "_thread", view.thread, THREAD), NAME(name "_comm", view.comm)
#define MARK(name, mark)                                                                           \
    COUNT(name "_chunk", mark.chunk), COUNT(name "_instructions", mark.instructions),              \
        BITS(name "_rank", mark.rank), COUNT(name "_chunk_instructions", mark.chunk_instructions), \
        BITS(name "_byte", mark.byte)
#define GAP(name, gap)                                                                             \
    REASON(name "_reason", gap.reason), COUNT(name "_bytes", gap.bytes), PLACE(name, gap.place),   \
        FLAG(name "_hides_more", gap.hides_more), FLAG(name "_is_local", gap.is_local),            \
        FLAG(name "_is_next_threads", gap.is_next_threads)
/* NOLINTEND(bugprone-macro-parentheses) */

/*
 * Files have these numbers, so none may change. A new value needs a new version of the format.
 * follow_save.c checks the phases.
 */
G_STATIC_ASSERT(GAP_FILTER == 0 && GAP_STOPPED == 1 && GAP_UNTRACED == 2 && GAP_OVERFLOW == 3 &&
                GAP_TRUNCATED == 4 && GAP_MISSING_IMAGE == 5 && GAP_WRONG_IMAGE == 6 &&
                GAP_UNKNOWN_PATCH == 7 && GAP_DAMAGED == 8 && GAP_ELIDED == 9 &&
                GAP_UNSUPPORTED == 10 && GAP_LATE == 11 && GAP_OVERLOAD == 12 &&
                GAP_SLOW_SUBSCRIBER == 13 && GAP_REASON_COUNT == 14);
G_STATIC_ASSERT(ARM_A64 == 0 && ARM_A32 == 1 && ARM_T32 == 2 && INSTRUCTION_SET_COUNT == 3);
G_STATIC_ASSERT(FRAME_CALL == 0 && FRAME_LOCAL_CALL == 1 && FRAME_EXCEPTION == 2 &&
                FRAME_UNSEEN_EXCEPTION == 3 && FRAME_SIGNAL == 4 && FRAME_SIGNAL_RETURNING == 5 &&
                FRAME_HOLE == 6 && FRAME_ROOT == 7 && FRAME_BASE == 8 && FRAME_CHOICE == 9);
G_STATIC_ASSERT(ENTRY_UNSEEN == 0 && ENTRY_CALL == 1 && ENTRY_JUMP == 2 && ENTRY_MIDDLE == 3 &&
                ENTRY_RETURN == 4 && ENTRY_FIRST == 5 && ENTRY_MERGED == 6);
G_STATIC_ASSERT(BLOCK_PLAIN == 0 && BLOCK_BARRIER == 1 && BLOCK_JUMP == 2 && BLOCK_CALL == 3 &&
                BLOCK_RETURN == 4 && BLOCK_EXCEPTION_RETURN == 5);
G_STATIC_ASSERT(LEFT_IN_CODE == 0 && LEFT_BY_BRANCH == 1 && LEFT_BY_EXCEPTION == 2 &&
                LEFT_INTO_MISSING_CODE == 3);
G_STATIC_ASSERT(EXCEPTION_SYSCALL == 0 && EXCEPTION_SYNCHRONOUS == 1 &&
                EXCEPTION_ASYNCHRONOUS == 2);
G_STATIC_ASSERT(OVERRUN_GOES_ON == 0 && OVERRUN_SWITCHES_OUT == 1 && OVERRUN_ENDS_IN_GAP == 2);
G_STATIC_ASSERT(ANCHOR_NONE == 0 && ANCHOR_TEXT == 1 && ANCHOR_STEXT == 2 && ANCHOR_COUNT == 3);
G_STATIC_ASSERT(SITE_ALTERNATIVE == 0 && SITE_STATIC_KEY == 1 && SITE_FTRACE == 2);
G_STATIC_ASSERT(SITE_MAX_FORMS == 4 && SITE_FORM_UNKNOWN == 0 && SITE_NO_EXPECTATION == -1 &&
                SITE_SHARED_GROUPS == 65536);
G_STATIC_ASSERT(NO_CONTEXT == 0 && ROOT_NODE == 1 && FIRST_SAVED_CONTEXT == 2);
G_STATIC_ASSERT(MACHINE_DOMAINS == 4 && TRAMPOLINE_STAND_IN == UINT64_C(0xa) << 60);
/* NOLINTNEXTLINE(misc-redundant-expression) */
G_STATIC_ASSERT(NO_ID == -1 && NO_TIME == -1 && POSITION_NEVER == INT64_MAX && ~NO_OFFSET == 0);

struct label_row {
    struct label_key label;
};

struct place_row {
    struct place place;
};

#define ROW struct capture_row
static const struct column capture[] = {
    FLAG("timed", is_timed),
    FLAG("by_timestamps", by_timestamps),
    FLAG("has_clock", has_clock),
    UP_TO("clock_shift", clock.shift, 63),
    BITS("clock_mult", clock.mult),
    BITS("clock_zero", clock.zero),
    BITS("clock_cycles", clock.cycles),
    BITS("clock_mask", clock.mask),
    FLAG("is_limited", range.is_limited),
    RANGE("from", range.from, 0, POSITION_NEVER),
    TIME("to", range.to),
    FLAG("is_at_origin", is_at_origin),
    COUNT("executions", losses.executions),
    COUNT("general_losses", losses.general_losses),
    TIME("general_position", losses.general_position),
    REASON("general_reason", losses.general_reason),
    POSITION("dealt_through", dealt_through),
    COUNT("last_track", last_track),
    LIST("samples", samples, STACK_SAMPLES),
};
#undef ROW

#define ROW struct stream_row
static const struct column streams[] = {
    TEXT("sink", sink, MAX_NAME_BYTES),
    ID("trace_id", trace_id),
    CPU("cpu", cpu),
    TEXT("protocol", protocol, MAX_NAME_BYTES),
    TEXT("profile", profile, MAX_NAME_BYTES),
    LIST("registers", registers, REGISTERS),
    TIME("watermark", watermark),
    POSITION("last_buffer", last_buffer),
    TIME("assumed_watermark", assumed_watermark),
};
#undef ROW

#define ROW struct register_row
static const struct column registers[] = {
    TEXT("name", name, MAX_NAME_BYTES),
    BITS("value", value),
};
#undef ROW

#define ROW struct chunk_row
static const struct column chunks[] = {
    BITS("stream", stream),
    COUNT("number", chunk.number),
    COUNT("first_number", chunk.first_number),
    POSITION("earliest", chunk.earliest),
    POSITION("latest", chunk.latest),
    CPU("cpu", chunk.origin.cpu),
    ID("tid", chunk.origin.tid),
    POSITION("position", chunk.origin.buffer.at),
    POSITION("since", chunk.origin.buffer.since),
    POSITION("horizon", chunk.origin.buffer.horizon),
    FLAG("resumes", chunk.resumes),
    FLAG("goes_on", chunk.goes_on),
    BITS("ending_timestamp", chunk.ending_timestamp),
    FLAG("lost_before", chunk.lost_before),
    FLAG("lost_after", chunk.lost_after),
    FLAG("ends_buffer", chunk.ends_buffer),
    FLAG("is_per_thread", chunk.is_per_thread),
    BITS("drainer", drainer),
    TIME("watermark", chunk.watermark),
    TIME("late_before", late_before),
    FLAG("is_shed", chunk.is_shed),
    UP_TO("shed_bytes", chunk.shed_bytes, MAX_CHUNK_BYTES),
    LIST("marks", chunk.marks, CHUNK_MARKS),
    BYTES("bytes", bytes, MAX_CHUNK_BYTES),
};
#undef ROW

#define ROW struct input_mark
static const struct column chunk_marks[] = {
    BITS("byte", byte),
    COUNT("offset", offset),
};
#undef ROW

#define ROW struct stream_checkpoint
static const struct column stream_states[] = {
    COUNT("first_chunk", first_chunk),
    MARK("next", next),
    FLAG("has_overrun", overrun.is_on),
    MARK("overrun", overrun.mark),
    FLAG("overrun_begins_trace", overrun.begins_trace),
    DURATION("overrun_off_cpu", overrun.time_off.nanoseconds),
    TIME("overrun_off_until", overrun.time_off.until),
    UP_TO("overrun_ending", overrun.ending, OVERRUN_ENDS_IN_GAP),
    CPU("overrun_cpu", overrun.cpu),
    NAME("overrun_comm", overrun.comm),
    TIME("overrun_time", overrun.time),
    GAP("overrun_gap", overrun.gap),
    BITS("order_stamp", progress.order.stamp),
    BITS("order_offset", progress.order.offset),
    BITS("last_stamp", progress.last_stamp),
    VIEW("current", progress.current),
    FLAG("is_flowing", progress.is_flowing),
    FLAG("has_switched", progress.has_switched),
    BITS("next_ip", progress.next_ip),
    POSITION("last_dated", progress.last_dated),
    FLAG("has_gap", progress.has_gap),
    POINTER("gap_thread", progress.gap.view.thread, THREAD),
    GAP("gap", progress.gap.gap),
    FLAG("is_losing", losses.is_losing),
    REASON("loss_reason", losses.reason),
    ID("only_tid", losses.only_tid),
    FLAG("hit_whole_sink", losses.hit_whole_sink),
    TIME("accounted_to", losses.accounted_to),
    TIME("loss_ends_at", losses.ends_at),
    COUNT("loss_began", losses.began),
    COUNT("last_execution", losses.last_execution),
    COUNT("general_losses", losses.general_losses),
    BITS("sink_group", losses.sink_group),
};
#undef ROW

#define ROW struct file_row
static const struct column files[] = {
    TEXT("path", path, MAX_PATH_BYTES),
    BUILD_ID("build_id", build_id),
    BITS("image", image),
};
#undef ROW

#define ROW struct machine_copy
static const struct column machine[] = {
    LIST("processes", processes, PROCESSES),
    LIST("threads", threads, THREADS),
    LIST_OF("cpus", cpus, CPUS, MACHINE_MAX_CPUS),
    LIST("anyone_untraced", anyone_untraced, SPANS),
    LIST_OF("cpu_spaces", cpu_spaces, SPACES, MACHINE_MAX_CPUS),
    LIST("domain_spaces", domain_spaces, SPACES),
    LIST("mappings", global.mappings, MAPPINGS),
};
#undef ROW

#define ROW struct process_copy
static const struct column processes[] = {
    ID("pid", pid),
    NAME("name", name),
    NAME("service", service),
    POINTER("program_file", program.dso, DSO),
    BITS("program_start", program.start),
    BITS("program_end", program.end),
    BITS("program_base", program.base),
    LIST("mappings", space.mappings, MAPPINGS),
};
#undef ROW

#define ROW struct thread_copy
static const struct column threads[] = {
    ID("pid", pid),
    ID("tid", tid),
    CPU("cpu", cpu),
    POSITION("born", born),
    BITS("parent", parent),
    BITS("process", process),
    BITS("stream", stream),
    TIME("exit_position", exit_position),
    TIME("gone_from", gone_from),
    TIME("untraced_until", untraced_until),
    LIST("names", names, THREAD_NAMES),
    LIST("visits", visits, SPANS),
    LIST("untraced", untraced, SPANS),
};
#undef ROW

#define ROW struct name_copy
static const struct column thread_names[] = {
    POSITION("position", position),
    NAME("comm", comm),
    BITS("execs", execs),
};
#undef ROW

#define ROW struct cpu_copy
static const struct column cpus[] = {
    LIST("turns", turns, TURNS),
    LIST("idle_untraced", idle_untraced, SPANS),
};
#undef ROW

#define ROW struct turn
static const struct column turns[] = {
    POSITION("from", from),
    ID("tid", tid),
    DURATION("off_cpu", off_cpu),
};
#undef ROW

#define ROW struct time_span
static const struct column spans[] = {
    POSITION("from", from),
    TIME("until", until),
    CPU("cpu", cpu),
};
#undef ROW

#define ROW struct space_copy
static const struct column spaces[] = {
    LIST("mappings", mappings, MAPPINGS),
};
#undef ROW

#define ROW struct mapping_copy
static const struct column mappings[] = {
    BITS("start", mapping.start),
    BITS("end", mapping.end),
    POSITION("from", mapping.from),
    TIME("until", mapping.until),
    NEEDED("file", mapping.dso, DSO),
    BITS("base", mapping.base),
    UP_TO("anchor", mapping.anchor, ANCHOR_STEXT),
    FLAG("is_poke", mapping.is_poke),
    BITS("poke_offset", poke_offset),
    BYTES("poke", poke, MAX_POKE_BYTES),
};
#undef ROW

#define ROW struct thread_checkpoint
static const struct column thread_states[] = {
    NEEDED("thread", thread, THREAD),
    COUNT("track", track),
    FLAG("has_run", progress.has_run),
    POSITION("last_dated", progress.last_dated),
    POSITION("last_buffer", progress.last_buffer),
    FLAG("knows_of_loss", progress.knows_of_loss),
    FLAG("has_turn", progress.has_turn),
    DURATION("off_cpu", progress.off_cpu),
    LIST("samples", samples, STACK_SAMPLES),
    COUNT("general_losses", losses.general_losses),
    FLAG("is_hit", losses.is_hit),
    REASON("reason", losses.reason),
    TIME("hit_at", losses.hit_at),
    BITS("furthest_stamp", losses.furthest_stamp),
    FLAG("was_late", losses.was_late),
    POSITION("last_change", forks.last_change),
    LIST("fork_points", forks.points, FORK_POINTS),
    ONE("replay", replay, REPLAYS),
};
#undef ROW

#define ROW struct fork_point
static const struct column fork_points[] = {
    POSITION("position", position),
    ONE("stack", fork_stack, FORK_STACKS),
};
#undef ROW

#define ROW struct fork_stack
static const struct column fork_stacks[] = {
    LIST("frames", frames, FRAMES),
};
#undef ROW

#define ROW struct saved_replay
static const struct column replays[] = {
    TIME("time", time),
    NAME("comm", comm),
    CPU("cpu", cpu),
    BITS("execs", execs),
    COUNT("instructions", instructions),
    COUNT("taken_branches", taken_branches),
    DURATION("off_cpu", off_cpu),
    COUNT("instructions_at_trace_end", instructions_at_trace_end),
    TIME("clock_time", clock.time_span.time),
    POSITION("clock_span", clock.time_span.span),
    COUNT("clock_instructions", clock.time_span.instructions),
    FLAG("clock_is_measured", clock.time_span.is_measured),
    COUNT("instructions_before", clock.instructions_before),
    DURATION("run_time_before", clock.run_time_before),
    UP_TO("phase", phase, 2),
    FLAG("has_run", has_run),
    FLAG("is_tracing", is_tracing),
    FLAG("is_followed", is_followed),
    POINTER("branch_file", last_instruction.code.dso, DSO),
    BITS("branch_bias", last_instruction.code.bias),
    FLAG("branch_privileged", last_instruction.code.privileged),
    BITS("branch_offset", last_instruction.offset),
    RANGE("branch_target", last_instruction.target, INT64_MIN, INT64_MAX),
    POINTER("branch_symbol", last_instruction.symbol, SYMBOL),
    POINTER("branch_function", last_instruction.function, FUNCTION),
    SIZE("branch_size", last_instruction.size),
    UP_TO("branch_kind", last_instruction.kind, BLOCK_EXCEPTION_RETURN),
    MODE("branch_mode", last_instruction.mode),
    MODE("branch_target_mode", last_instruction.target_mode),
    FLAG("branch_indirect", last_instruction.indirect),
    FLAG("branch_conditional", last_instruction.conditional),
    FLAG("branch_may_be_return", last_instruction.may_be_return),
    FLAG("branch_is_plain_return", last_instruction.is_plain_return),
    FLAG("branch_switches_stack", last_instruction.switches_stack),
    FLAG("branch_is_taken", last_instruction.is_taken),
    UP_TO("exception_kind", exception.kind, EXCEPTION_ASYNCHRONOUS),
    SIZE("exception_call_size", exception.call_size),
    PLACE("exception", exception.resume),
    PLACE("last", last),
    UP_TO("departure", departure.how, LEFT_INTO_MISSING_CODE),
    PLACE("next", departure.next),
    FLAG("moves_within_function", departure.moves_within_function),
    FLAG("was_switched_out", departure.was_switched_out),
    FLAG("has_faulted", has_faulted),
    PLACE("fault", fault),
    TIME("fault_time", fault_time),
    LIST("frames", stack.frames, FRAMES),
    BITS("context", stack.context),
    FLAG("is_new_thread", stack.is_new_thread),
    FLAG("just_forked", stack.just_forked),
    FLAG("just_execed", stack.just_execed),
    FLAG("has_run_user_code", stack.has_run_user_code),
    FLAG("has_hooks", stack.has_hooks),
    FLAG("knows_all_stacks", stack.knows_all_stacks),
    BITS("unwinding_caller", stack.unwinding.caller),
    BITS("unwinding_frames", stack.unwinding.frames),
    FLAG("unwinding_follows_search", stack.unwinding.follows_search),
    LIST("parked", stack.parked, PARKED_STACKS),
    LIST("parked_frames", stack.parked_frames, FRAMES),
    LIST("alternatives", stack.alternatives, ALTERNATIVES),
    LIST("merged_away", stack.merged_away, MERGED_FUNCTIONS),
    LIST("contexts", contexts.nodes, CONTEXTS),
    LIST("loops", contexts.looped, LOOPS),
    BITS("node", node),
    LIST("calls", calls, OPEN_CALLS),
    LIST("samples", samples, STACK_SAMPLES),
    LIST("callchain", last_stack.chain, CALLCHAINS),
    FLAG("callchain_rooted", last_stack.rooted),
    NAME("callchain_comm", last_stack.comm),
    CPU("callchain_cpu", last_stack.cpu),
    TIME("callchain_time", last_stack.time),
    FLAG("has_moved_from_callchain", has_moved_from_last_stack),
};
#undef ROW

#define ROW struct stack_frame
static const struct column frames[] = {
    PLACE("resume", resume),
    BITS("returned", returned),
    BITS("context", context),
    UP_TO("kind", kind, FRAME_CHOICE),
    SIZE("call_size", call_size),
    FLAG("is_async", is_async),
    FLAG("was_just_forked", was_just_forked),
    FLAG("is_hooked", is_hooked),
    RANGE("panic_steps", panic_steps, INT16_MIN, INT16_MAX),
};
#undef ROW

#define ROW struct parked_copy
static const struct column parked_stacks[] = {
    BITS("frame_count", frame_count),
    RANGE("copies", copies, 0, UINT16_MAX),
    FLAG("is_merged", is_merged),
    FLAG("is_parked", is_parked),
};
#undef ROW

#define ROW struct alternative_copy
static const struct column alternatives[] = {
    BITS("parked", parked),
    BITS("frame_count", frame_count),
};
#undef ROW

#define ROW struct merged_function
static const struct column merged_functions[] = {
    POINTER("file", dso, DSO),
    POINTER("function", function, FUNCTION),
};
#undef ROW

#define ROW struct saved_context
static const struct column contexts[] = {
    BITS("parent", parent),
    BITS("last_call", last_call),
    LABEL("label", label),
    BITS("bias", bias),
};
#undef ROW

#define ROW struct label_row
static const struct column loops[] = {
    LABEL("label", label),
};
#undef ROW

#define ROW struct open_call
static const struct column open_calls[] = {
    BITS("node", node),
    PLACE("place", place),
    BITS("site", record.site),
    BITS("depth", record.depth),
    TIME("entry_time", record.entry_time),
    COUNT("first_instruction", record.first_instruction),
    COUNT("taken_branches", record.taken_branches),
    DURATION("off_cpu", record.off_cpu),
    FLAG("call_seen", record.call_seen),
    FLAG("jumped", record.jumped),
    FLAG("entry_measured", record.entry_measured),
    BITS("start", record.start),
};
#undef ROW

#define ROW struct place_row
static const struct column callchains[] = {
    PLACE("place", place),
};
#undef ROW

#define ROW struct unwound
static const struct column stack_samples[] = {
    POSITION("position", position),
    VIEW("view", view),
    FLAG("rooted", rooted),
    LIST_OF("frames", frames, SAMPLED_FRAMES, MAX_SAMPLED_FRAMES),
};
#undef ROW

#define ROW struct unwound_frame
static const struct column sampled_frames[] = {
    PLACE("place", place),
    SIZE("call_size", call_size),
    FLAG("is_sure", is_sure),
    BITS("callee", callee),
};
#undef ROW

#define ROW struct image_row
static const struct column images[] = {
    FLAG("is_present", is_present),
    BUILD_ID("build_id", build_id),
    FLAG("is_linear", is_linear),
    BITS("entry", entry),
    BITS("text_address", anchors[ANCHOR_TEXT]),
    BITS("stext_address", anchors[ANCHOR_STEXT]),
    BITS("trampoline_alias", trampoline.alias),
    BITS("trampoline_size", trampoline.size),
    BITS("trampoline_offset", trampoline.offset),
    FLAG("trampoline_has_code", trampoline.has_code),
    FLAG("has_patch_sites", has_patch_sites),
    FLAG("is_unpatched", is_unpatched),
    FLAG("has_keys", has_keys),
    COUNT("debug_file_size", debug_file_size),
    LIST("segments", segments, SEGMENTS),
    LIST("symbols", symbols, SYMBOLS),
    LIST("functions", functions, FUNCTIONS),
    LIST("call_sites", call_sites, CALL_SITES),
    LIST("catch_ranges", catch_ranges, CATCH_RANGES),
    LIST("patch_sites", patch_sites, PATCH_SITES),
    LIST("debug_pieces", debug_pieces, DEBUG_PIECES),
};
#undef ROW

#define ROW struct segment_row
static const struct column segments[] = {
    BITS("offset", offset),
    BITS("address", address),
    BYTES("bytes", bytes, IMAGE_MAX_CODE),
};
#undef ROW

#define ROW struct symbol_row
static const struct column symbols[] = {
    BITS("offset", symbol.offset),     BITS("size", symbol.size),
    BITS("address", symbol.address),   TEXT("name", symbol.name.text, MAX_SYMBOL_BYTES),
    FLAG("is_exact", symbol.is_exact), FLAG("is_stub", symbol.is_stub),
    LIST("aliases", aliases, ALIASES),
};
#undef ROW

#define ROW struct alias
static const struct column aliases[] = {
    TEXT("name", name, MAX_SYMBOL_BYTES),
    FLAG("is_resolver", is_resolver),
    MODE("mode", mode),
};
#undef ROW

#define ROW struct function
static const struct column functions[] = {
    BITS("offset", offset),
    BITS("size", size),
    FLAG("is_exact", is_exact),
    FLAG("is_stub", is_stub),
    FLAG("is_personality", is_personality),
};
#undef ROW

#define ROW struct call_site
static const struct column call_sites[] = {
    BITS("offset", offset),
    BITS("size", size),
    BITS("pad", pad),
};
#undef ROW

#define ROW struct catch_range
static const struct column catch_ranges[] = {
    BITS("offset", offset),
    BITS("size", size),
    BITS("personality", personality),
};
#undef ROW

#define ROW struct patch_site
static const struct column patch_sites[] = {
    BITS("offset", offset),
    BITS("group", group),
    BITS("form_0", forms[0]),
    BITS("form_1", forms[1]),
    BITS("form_2", forms[2]),
    BITS("form_3", forms[3]),
    RANGE("form_count", form_count, 1, SITE_MAX_FORMS),
    RANGE("expected", expected, SITE_NO_EXPECTATION, SITE_MAX_FORMS - 1),
    UP_TO("kind", kind, SITE_FTRACE),
};
#undef ROW

#define ROW struct debug_piece_row
static const struct column debug_pieces[] = {
    COUNT("offset", offset),
    BYTES("bytes", bytes, INT64_C(4) << 30),
};
#undef ROW

#define TABLE(columns, row, counted)                                                               \
    {                                                                                              \
#columns, columns, G_N_ELEMENTS(columns), sizeof(row), counted                             \
    }

const struct table saved_tables[TABLE_COUNT] = {
    [TABLE_CAPTURE] = TABLE(capture, struct capture_row, false),
    [TABLE_STREAMS] = TABLE(streams, struct stream_row, false),
    [TABLE_REGISTERS] = TABLE(registers, struct register_row, false),
    [TABLE_CHUNKS] = TABLE(chunks, struct chunk_row, false),
    [TABLE_CHUNK_MARKS] = TABLE(chunk_marks, struct input_mark, false),
    [TABLE_STREAM_STATES] = TABLE(stream_states, struct stream_checkpoint, false),
    [TABLE_FILES] = TABLE(files, struct file_row, false),
    [TABLE_MACHINE] = TABLE(machine, struct machine_copy, false),
    [TABLE_PROCESSES] = TABLE(processes, struct process_copy, false),
    [TABLE_THREADS] = TABLE(threads, struct thread_copy, false),
    [TABLE_THREAD_NAMES] = TABLE(thread_names, struct name_copy, false),
    [TABLE_CPUS] = TABLE(cpus, struct cpu_copy, false),
    [TABLE_TURNS] = TABLE(turns, struct turn, false),
    [TABLE_SPANS] = TABLE(spans, struct time_span, false),
    [TABLE_SPACES] = TABLE(spaces, struct space_copy, false),
    [TABLE_MAPPINGS] = TABLE(mappings, struct mapping_copy, false),
    [TABLE_THREAD_STATES] = TABLE(thread_states, struct thread_checkpoint, true),
    [TABLE_FORK_POINTS] = TABLE(fork_points, struct fork_point, false),
    [TABLE_FORK_STACKS] = TABLE(fork_stacks, struct fork_stack, true),
    [TABLE_REPLAYS] = TABLE(replays, struct saved_replay, true),
    [TABLE_FRAMES] = TABLE(frames, struct stack_frame, false),
    [TABLE_PARKED_STACKS] = TABLE(parked_stacks, struct parked_copy, false),
    [TABLE_ALTERNATIVES] = TABLE(alternatives, struct alternative_copy, false),
    [TABLE_MERGED_FUNCTIONS] = TABLE(merged_functions, struct merged_function, false),
    [TABLE_CONTEXTS] = TABLE(contexts, struct saved_context, false),
    [TABLE_LOOPS] = TABLE(loops, struct label_row, false),
    [TABLE_OPEN_CALLS] = TABLE(open_calls, struct open_call, false),
    [TABLE_CALLCHAINS] = TABLE(callchains, struct place_row, false),
    [TABLE_STACK_SAMPLES] = TABLE(stack_samples, struct unwound, true),
    [TABLE_SAMPLED_FRAMES] = TABLE(sampled_frames, struct unwound_frame, false),
    [TABLE_IMAGES] = TABLE(images, struct image_row, false),
    [TABLE_SEGMENTS] = TABLE(segments, struct segment_row, false),
    [TABLE_SYMBOLS] = TABLE(symbols, struct symbol_row, false),
    [TABLE_ALIASES] = TABLE(aliases, struct alias, false),
    [TABLE_FUNCTIONS] = TABLE(functions, struct function, false),
    [TABLE_CALL_SITES] = TABLE(call_sites, struct call_site, false),
    [TABLE_CATCH_RANGES] = TABLE(catch_ranges, struct catch_range, false),
    [TABLE_PATCH_SITES] = TABLE(patch_sites, struct patch_site, false),
    [TABLE_DEBUG_PIECES] = TABLE(debug_pieces, struct debug_piece_row, false),
};
