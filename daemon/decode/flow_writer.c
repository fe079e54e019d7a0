#include "daemon/decode/flow_writer.h"

#include <string.h>

enum {
    SMALLEST_PAGE = 4096,
    MAX_TIMES_AFTER_BRANCH = 8,
};

void flow_writer_reset(struct flow_writer *writer)
{
    *writer = (struct flow_writer){
        .traced_tid = NO_ID, .level = NO_LEVEL, .generation = writer->generation + 1};
}

static size_t word_count(const struct flow_writer *writer)
{
    return (size_t)(writer->out - writer->flow->words);
}

static void go_stale(struct flow_writer *writer)
{
    writer->stale = true;
    writer->range.size = 0;
    writer->generation++;
}

static bool has_own_time(const struct flow_writer *writer)
{
    return writer->origin.clock && writer->counter != 0;
}

/* No trace is later than its buffer's horizon, so a damaged timestamp cannot be either. */
static int64_t time_of(const struct flow_writer *writer, uint64_t counter)
{
    return MIN(trace_clock_time(writer->origin.clock, counter), writer->origin.buffer.horizon);
}

static void update_moment(struct flow_writer *writer)
{
    writer->moment = writer->origin.buffer;
    if (has_own_time(writer))
        writer->moment.at = writer->moment.since = time_of(writer, writer->counter);
}

void flow_writer_start(struct flow_writer *writer, const struct trace_origin *origin, size_t bytes)
{
    size_t usual_words = 2 * bytes + 64;
    writer->origin = *origin;
    writer->flow = flow_new();
    writer->out = writer->flow->words = g_new(flow_word, usual_words);
    writer->limit = writer->out + usual_words;
    writer->counts = (struct flow_counts){0};
    writer->settled_words = 0;
    writer->byte = 0;
    writer->has_met_ambiguous = writer->departs_from_image = false;
    writer->kernel = (struct kernel_check){0};
    update_moment(writer);
    go_stale(writer);
}

void flow_writer_reserve(struct flow_writer *writer, size_t words)
{
    if ((size_t)(writer->limit - writer->out) >= words)
        return;
    size_t used = word_count(writer);
    size_t capacity = 2 * used + words;
    writer->flow->words = g_renew(flow_word, writer->flow->words, capacity);
    writer->out = writer->flow->words + used;
    writer->limit = writer->flow->words + capacity;
}

uint64_t flow_writer_next_ip(struct flow_writer *writer)
{
    if (writer->settled_words == word_count(writer))
        return writer->next_ip;
    writer->settled_words = word_count(writer);
    flow_word last = writer->out[-1];
    const struct block *block = flow_block(last);
    uint64_t start = block->offset + writer->code.bias;
    if (!(last & FLOW_TAKEN))
        writer->next_ip = start + block->size;
    else
        writer->next_ip = block->indirect ? 0 : start + (uint64_t)(int64_t)block->target;
    return writer->next_ip;
}

static void add_event(struct flow_writer *writer, const struct flow_event *event)
{
    flow_writer_next_ip(writer);
    flow_writer_reserve(writer, 1);
    *writer->out++ = (flow_word)writer->flow->events->len << 2 | FLOW_EVENT;
    g_array_append_vals(writer->flow->events, event, 1);
    writer->settled_words = word_count(writer);
}

static void add_time_event(struct flow_writer *writer, int64_t time)
{
    writer->time_event = writer->flow->events->len;
    writer->instructions_before_time = writer->counts.instructions;
    add_event(writer, &(struct flow_event){.type = FLOW_TIME,
                                           .time = {time, .is_measured = has_own_time(writer)}});
}

static struct flow_time *current_time_event(const struct flow_writer *writer)
{
    return &g_array_index(writer->flow->events, struct flow_event, writer->time_event).time;
}

static int64_t sample_time(const struct flow_writer *writer)
{
    return writer->origin.timed ? writer->moment.at : NO_TIME;
}

static void date_slice(const struct flow_writer *writer, struct flow_slice *slice)
{
    slice->time = sample_time(writer);
    slice->stamp = has_own_time(writer) ? (uint64_t)writer->moment.at : writer->counter;
    slice->position = writer->moment.at;
}

static void date_execution(struct flow_writer *writer)
{
    date_slice(writer, &writer->execution);
    writer->execution.execution.last_dated = writer->moment.since;
    writer->execution_is_undated = writer->counter == 0 || writer->counter_predates_gap;
}

static struct flow_slice *trailing_gap(const struct flow_writer *writer)
{
    GArray *slices = writer->flow->slices;
    if (writer->in_execution || slices->len == 0)
        return NULL;
    struct flow_slice *last = &g_array_index(slices, struct flow_slice, slices->len - 1);
    return last->is_gap ? last : NULL;
}

/* Counts the trace that has gone by since the code went missing. */
static void leave_missing_code(struct flow_writer *writer)
{
    if (writer->is_in_missing_code && writer->byte > writer->missing_from)
        flow_writer_skip(writer, writer->byte - writer->missing_from);
    writer->is_in_missing_code = false;
}

static void open_execution(struct flow_writer *writer, struct place start)
{
    leave_missing_code(writer);
    writer->in_execution = writer->flowing = true;
    writer->execution = (struct flow_slice){
        .view = writer->view,
        .byte = writer->byte,
        .execution = {.first = (uint32_t)word_count(writer), .start = start},
    };
    writer->instructions_before_execution = writer->counts.instructions;
    date_execution(writer);
    add_time_event(writer, writer->execution.time);
    writer->code = (struct flow_code){0};
}

static void check_kernel(struct flow_writer *writer)
{
    kernel_check_words(&writer->kernel, writer->flow, word_count(writer), writer->level > 0);
}

static void close_execution(struct flow_writer *writer)
{
    if (!writer->in_execution)
        return;
    writer->in_execution = false;
    writer->range.size = 0;
    writer->execution.execution.end = (uint32_t)word_count(writer);
    writer->execution.execution.instructions =
        writer->counts.instructions - writer->instructions_before_execution;
    writer->execution.execution.next_ip = flow_writer_next_ip(writer);
    g_array_append_val(writer->flow->slices, writer->execution);
}

struct flow *flow_writer_finish(struct flow_writer *writer)
{
    leave_missing_code(writer);
    close_execution(writer);
    check_kernel(writer);
    writer->flow->word_count = word_count(writer);
    writer->flow->counts = writer->counts;
    return g_steal_pointer(&writer->flow);
}

bool flow_writer_doubts_kernel(struct flow_writer *writer)
{
    check_kernel(writer);
    return writer->kernel.has_met_kernel && writer->kernel.is_in_doubt;
}

void flow_writer_set_thread(struct flow_writer *writer, int32_t tid, int level)
{
    /* A kernel that never writes the register seems idle, but idle tasks run no user code. */
    bool ids_are_blank = tid == 0 && (level == 0 || writer->ids_are_blank);
    if (tid != writer->traced_tid || ids_are_blank != writer->ids_are_blank)
        go_stale(writer);
    writer->ids_are_blank = ids_are_blank;
    writer->range.size = 0;
    writer->traced_tid = tid;
    if (level != writer->level)
        check_kernel(writer);
    writer->generation += level != writer->level;
    writer->level = level;
}

void flow_writer_announce_timestamp(struct flow_writer *writer, uint64_t counter)
{
    if (counter == 0) /* some units report this before their clock has started */
        return;
    struct moment before = writer->moment;
    writer->counter = counter;
    writer->counter_predates_gap = false;
    update_moment(writer);
    bool only_moved_on = before.since == before.at && writer->moment.at >= before.at;
    if (has_own_time(writer) && (!only_moved_on || writer->moment.at >= writer->changes))
        go_stale(writer);
}

void flow_writer_add_timestamp(struct flow_writer *writer, uint64_t counter)
{
    if (counter == 0)
        return;
    writer->counter_predates_gap = false;
    if (!writer->in_execution)
        return;
    if (writer->execution_is_undated) {
        date_execution(writer);
        current_time_event(writer)->time = writer->execution.time;
        current_time_event(writer)->is_measured = has_own_time(writer);
    }
    if (!writer->origin.clock)
        return;
    int64_t time = time_of(writer, counter);
    struct flow_time *previous = current_time_event(writer);
    if (time <= previous->time)
        return;
    previous->span = time - previous->time;
    previous->instructions = writer->counts.instructions - writer->instructions_before_time;
    writer->execution.execution.last_dated = time;
    add_time_event(writer, time);
}

static int32_t find_tid(struct flow_writer *writer)
{
    const struct trace_origin *origin = &writer->origin;
    if (writer->traced_tid != NO_ID && !writer->ids_are_blank)
        return writer->traced_tid;
    if (origin->tid != NO_ID)
        return origin->tid;
    int32_t scheduled =
        machine_scheduled_tid(origin->machine, origin->cpu, &writer->moment, &writer->changes);
    return scheduled != NO_ID ? scheduled : writer->traced_tid;
}

static void refresh(struct flow_writer *writer)
{
    const struct trace_origin *origin = &writer->origin;
    writer->stale = false;
    writer->changes = POSITION_NEVER;
    int32_t tid = find_tid(writer);
    writer->view =
        machine_view_thread(origin->machine, tid, origin->cpu, origin->stream, &writer->moment);
    writer->changes = MIN(writer->changes, writer->view.changes);
    memset(writer->ranges, 0, sizeof writer->ranges);
    writer->next_range = 0;
    writer->located = NULL;
}

static struct mapped_range look_up(struct flow_writer *writer, uint64_t address)
{
    const struct trace_origin *origin = &writer->origin;
    return machine_resolve(origin->machine, writer->view.thread, origin->cpu, writer->level,
                           address, &writer->moment, &writer->changes);
}

/*
 * An exception from user mode that leads to no mapping leads to the trampoline. The address gives
 * the place within that only if it all fits in one page.
 */
static struct mapped_range look_up_unmapped(struct flow_writer *writer, uint64_t address,
                                            struct mapped_range none)
{
    uint64_t page = address & -(uint64_t)SMALLEST_PAGE;
    if (!writer->is_entering_kernel && page != writer->trampoline) {
        uint64_t after = MIN(none.start + none.size - address, page + SMALLEST_PAGE - address);
        uint64_t start = MAX(none.start, page);
        return (struct mapped_range){.start = start, .size = address - start + after};
    }
    struct mapped_range range = look_up(writer, TRAMPOLINE_STAND_IN + (address - page));
    if (!range.dso || range.start < TRAMPOLINE_STAND_IN ||
        (range.image && range.image->trampoline.size > SMALLEST_PAGE))
        return none;
    writer->trampoline = page;
    range.start += page - TRAMPOLINE_STAND_IN;
    range.bias += page - TRAMPOLINE_STAND_IN;
    range.size = MIN(range.size, page + SMALLEST_PAGE - range.start);
    return range;
}

static struct known_range *resolve(struct flow_writer *writer, uint64_t address)
{
    if (writer->stale)
        refresh(writer);
    for (unsigned i = 0; i < FLOW_WRITER_RANGES; i++) {
        struct known_range *known = &writer->ranges[i];
        if (mapped_range_holds(&known->range, address) && known->level == writer->level &&
            (known->range.dso || writer->trampoline || !writer->is_entering_kernel))
            return known;
    }
    struct known_range *known = NULL;
    do {
        known = &writer->ranges[writer->next_range++ % FLOW_WRITER_RANGES];
    } while (known == writer->located);
    const struct trace_origin *origin = &writer->origin;
    struct mapped_range range = look_up(writer, address);
    if (!range.dso && writer->level > 0)
        range = look_up_unmapped(writer, address, range);
    if (range.image && writer->level > 0)
        kernel_check_image(&writer->kernel, range.image);
    if (range.is_ambiguous && writer->skips_ambiguous)
        range = (struct mapped_range){range.start, range.size, .global = range.global};
    writer->has_met_ambiguous |= range.is_ambiguous;
    range.budget = machine_budget(origin->machine);
    /* If the trace does not say, it follows from where the code is mapped. */
    bool privileged = writer->level == NO_LEVEL ? range.global : writer->level > 0;
    *known = (struct known_range){range, writer->level, {range.dso, range.bias, privileged}, 0, 0};
    return known;
}

const struct mapped_range *flow_writer_resolve(struct flow_writer *writer, uint64_t address)
{
    return &resolve(writer, address)->range;
}

static struct place place_at(struct flow_writer *writer, uint64_t address, uint8_t mode)
{
    const struct known_range *known = resolve(writer, address);
    return flow_place(&known->code, mapped_range_symbol_at(&known->range, address),
                      address - known->code.bias, mode);
}

void flow_writer_add_gap(struct flow_writer *writer, enum gap_reason reason, uint64_t address)
{
    leave_missing_code(writer);
    close_execution(writer);
    check_kernel(writer);
    kernel_check_gap(&writer->kernel, reason, writer->level > 0);
    writer->flowing = false;
    writer->gaps++;
    writer->next_ip = 0;
    struct flow_slice gap = {.is_gap = true, .byte = writer->byte, .gap = {.reason = reason}};
    if (address != 0 || reason == GAP_MISSING_IMAGE) {
        gap.gap.place = place_at(writer, address, 0);
        gap.gap.hides_more = writer->origin.elides_returns || reason == GAP_UNKNOWN_PATCH;
        gap.view = writer->view;
    } else {
        writer->counter_predates_gap = true;
    }
    writer->is_entering_kernel = false;
    date_slice(writer, &gap);
    struct flow_slice *previous = trailing_gap(writer);
    if (previous) /* whether or not it takes this one in */
        previous->gap.is_local = false;
    if (!previous || previous->gap.reason != reason || previous->view.thread != gap.view.thread ||
        previous->gap.place.dso != gap.gap.place.dso)
        g_array_append_val(writer->flow->slices, gap);
}

void flow_writer_skip(struct flow_writer *writer, size_t bytes)
{
    writer->flow->skipped_bytes += bytes;
    struct flow_slice *gap = trailing_gap(writer);
    if (gap)
        gap->gap.bytes += bytes;
}

static void enter_unread_code(struct flow_writer *writer, enum gap_reason reason, uint64_t address)
{
    flow_writer_add_gap(writer, reason, address);
    writer->is_in_missing_code = true;
    writer->missing_from = writer->byte;
}

void flow_writer_add_unknown_patch(struct flow_writer *writer, uint64_t address, bool is_local)
{
    const struct flow_slice *previous = trailing_gap(writer);
    is_local &= !previous || previous->gap.is_local;
    enter_unread_code(writer, GAP_UNKNOWN_PATCH, address);
    trailing_gap(writer)->gap.is_local = is_local;
}

void flow_writer_add_missing(struct flow_writer *writer, uint64_t address)
{
    const struct mapped_range *range = flow_writer_resolve(writer, address);
    if (range->image && budget_is_spent(range->budget, RESOURCE_BLOCK_BYTES)) {
        writer->flow->lacked_blocks = true;
        flow_writer_add_gap(writer, GAP_OVERLOAD, 0);
        return;
    }
    bool lacks_file = range->dso && !dso_has_code(range->dso);
    if (lacks_file)
        range->dso->missed = true;
    bool is_rewritten = range->is_poke && !range->image && !lacks_file;
    enter_unread_code(writer, is_rewritten ? GAP_UNKNOWN_PATCH : GAP_MISSING_IMAGE, address);
}

/* If the trace and the code disagree on what runs next, the code is not what ran. */
static void check_continuity(struct flow_writer *writer, uint64_t address)
{
    uint64_t expected = flow_writer_next_ip(writer);
    if (expected != 0 && expected != address)
        flow_writer_add_gap(writer, GAP_WRONG_IMAGE, expected);
}

const struct mapped_range *flow_writer_locate(struct flow_writer *writer, uint64_t address)
{
    check_continuity(writer, address);
    if (mapped_range_holds(&writer->range, address))
        return &writer->range;
    struct known_range *known = resolve(writer, address);
    if (!known->range.image) {
        flow_writer_add_missing(writer, address);
        return NULL;
    }
    writer->located = known;
    writer->range = known->range;
    return &writer->range;
}

/* A run ends when its thread does something that replay must put in order with other threads. */
static bool must_end_execution(const struct flow_writer *writer)
{
    const struct thread_view *then = &writer->execution.view;
    return then->thread != writer->view.thread ||
           (has_own_time(writer) && writer->view.since != then->since);
}

static void continue_execution(struct flow_writer *writer, struct place next)
{
    if (writer->in_execution && must_end_execution(writer)) {
        uint64_t size = writer->range.size;
        close_execution(writer);
        writer->range.size = size;
    }
    if (!writer->in_execution)
        open_execution(writer, next);
}

void flow_writer_add(struct flow_writer *writer, const struct block *block, bool taken)
{
    struct known_range *known = writer->located;
    if (!writer->in_execution || must_end_execution(writer))
        continue_execution(writer, flow_block_start(&known->code, block));
    if (!flow_codes_equal(&known->code, &writer->code) || !known->event) {
        add_event(writer, &(struct flow_event){.type = FLOW_CODE, .code = known->code});
        known->event = writer->out[-1];
        writer->code = known->code;
    }
    writer->is_entering_kernel = false;
    taken &= block->is_branch;
    flow_writer_reserve(writer, 1);
    *writer->out++ = flow_word_of(block, taken);
    writer->counts.instructions += block->instructions;
    writer->counts.branches += taken;
}

static flow_word *find_last_block(const struct flow_writer *writer)
{
    size_t words =
        writer->in_execution ? word_count(writer) - writer->execution.execution.first : 0;
    for (size_t back = 1; back <= MIN(words, MAX_TIMES_AFTER_BRANCH + 1); back++) {
        flow_word *word = writer->out - back;
        if (!(*word & FLOW_EVENT))
            return word;
        if (flow_event_of(writer->flow, *word)->type != FLOW_TIME)
            break;
    }
    return NULL;
}

const struct block *flow_writer_find_open_branch(struct flow_writer *writer,
                                                 const struct mapped_range **range)
{
    const flow_word *word = find_last_block(writer);
    if (!word || !(*word & FLOW_TAKEN) || !flow_block(*word)->indirect)
        return NULL;
    const struct block *block = flow_block(*word);
    uint64_t address = block->offset + writer->code.bias;
    *range = flow_writer_resolve(writer, address);
    bool is_still_there = (*range)->image && (*range)->dso == writer->code.dso &&
                          (*range)->bias == writer->code.bias &&
                          mapped_range_holds(*range, address + block->size - 1);
    return is_still_there ? block : NULL;
}

void flow_writer_replace_open_branch(struct flow_writer *writer, const struct block *block)
{
    *find_last_block(writer) = flow_word_of(block, FLOW_TAKEN);
}

void flow_writer_add_exception(struct flow_writer *writer, enum exception_kind kind,
                               uint8_t call_size, const struct place *known)
{
    check_continuity(writer, known->ip);
    /* A call that ends its function, or its mapping, still belongs to it. */
    struct place source = place_at(writer, known->ip - call_size, known->mode);
    source.after_call = known->after_call;
    source.after_syscall = known->after_syscall;
    struct flow_exception exception = {kind, call_size, place_moved(source, call_size)};
    exception.resume.is_return_address = call_size > 0;
    continue_execution(writer, source);
    add_event(writer, &(struct flow_event){.type = FLOW_EXCEPTION, .exception = exception});
    writer->is_entering_kernel = writer->level == 0;
    writer->counts.exceptions++;
    writer->next_ip = 0;
    writer->range.size = 0;
}
