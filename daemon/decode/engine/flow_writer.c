#include "daemon/decode/engine/flow_writer.h"

#include "daemon/base/grow.h"
#include "daemon/decode/engine/attribution.h"
#include "daemon/decode/engine/kernel_check.h"

struct flow_writer {
    struct flow_cursor cursor;
    struct trace_time time;
    struct attribution attribution;
    struct address_cache addresses;
    bool is_stale; /* the thread and the addresses must be looked up again */
    uint32_t generation;
    bool skips_ambiguous;

    /* The chunk in hand. */
    struct trace_origin origin;
    size_t bytes;
    struct flow *flow;
    size_t event_capacity;
    size_t stamp_capacity;
    struct kernel_check kernel;
    struct flow_findings findings;

    /* The execution that is being written. It joins the flow's slices when it ends. */
    bool in_execution;
    bool execution_is_undated;
    struct flow_slice execution;

    /* What is needed to notice gaps, and to measure them. */
    bool is_flowing;
    uint32_t gaps;
    size_t settled_words; /* `next_ip` takes this many words into account */
    uint64_t next_ip;
    bool is_in_missing_code;
    uint32_t missing_from; /* the byte of the chunk at which the code went missing */
};

struct flow_checkpoint {
    struct flow_writer writer;
    guint slices;
};

struct flow_writer *flow_writer_new(void)
{
    struct flow_writer *writer = g_new(struct flow_writer, 1);
    writer->generation = 0;
    flow_writer_reset(writer);
    return writer;
}

void flow_writer_free(struct flow_writer *writer)
{
    if (writer)
        flow_free(writer->flow);
    g_free(writer);
}

struct flow_cursor *flow_writer_cursor(struct flow_writer *writer)
{
    return &writer->cursor;
}

void flow_writer_reset(struct flow_writer *writer)
{
    *writer = (struct flow_writer){
        .cursor = {.privilege = UNKNOWN_PRIVILEGE, .addresses = &writer->addresses},
        .generation = writer->generation + 1,
    };
    attribution_init(&writer->attribution);
}

void flow_writer_skip_ambiguous(struct flow_writer *writer)
{
    writer->skips_ambiguous = true;
}

static size_t word_count(const struct flow_writer *writer)
{
    return (size_t)(writer->cursor.out - writer->flow->words);
}

static bool is_in_kernel(const struct flow_writer *writer)
{
    return writer->cursor.privilege.kind == PRIVILEGE_KERNEL;
}

static void go_stale(struct flow_writer *writer)
{
    writer->is_stale = true;
    writer->cursor.range.size = 0;
    writer->generation++;
}

void flow_writer_start(struct flow_writer *writer, const struct trace_origin *origin, size_t bytes)
{
    size_t usual_words = bytes / 2 + 4096;
    writer->origin = *origin;
    writer->bytes = bytes;
    writer->flow = flow_new();
    writer->event_capacity = writer->stamp_capacity = 0;
    writer->cursor.first = writer->cursor.out = writer->flow->words = g_new(flow_word, usual_words);
    writer->cursor.limit = writer->cursor.out + usual_words;
    writer->cursor.counts = (struct flow_counts){0};
    writer->settled_words = 0;
    writer->cursor.byte = 0;
    writer->findings = (struct flow_findings){0};
    writer->kernel = (struct kernel_check){0};
    trace_time_start(&writer->time, &writer->origin);
    go_stale(writer);
}

void flow_writer_reserve(struct flow_writer *writer, size_t words)
{
    if ((size_t)(writer->cursor.limit - writer->cursor.out) >= words)
        return;
    size_t used = word_count(writer);
    size_t capacity = 2 * used + words;
    writer->cursor.first = writer->flow->words = g_renew(flow_word, writer->flow->words, capacity);
    writer->cursor.out = writer->flow->words + used;
    writer->cursor.limit = writer->flow->words + capacity;
}

uint64_t flow_writer_next_ip(struct flow_writer *writer)
{
    if (writer->settled_words == word_count(writer))
        return writer->next_ip;
    writer->settled_words = word_count(writer);
    flow_word last = writer->cursor.out[-1];
    const struct block *block = flow_last_block(last);
    uint64_t start = block->offset + writer->cursor.code.bias;
    if (!flow_ends_taken(last))
        writer->next_ip = start + block->size;
    else
        writer->next_ip = block->indirect ? 0 : start + (uint64_t)block->target;
    return writer->next_ip;
}

static void add_event(struct flow_writer *writer, const struct flow_event *event)
{
    flow_writer_next_ip(writer);
    struct flow *flow = writer->flow;
    flow_writer_reserve(writer, 1);
    *writer->cursor.out++ = flow_word_of_event(flow->event_count);
    GROW_FOR_ONE(flow->events, flow->event_count, writer->event_capacity);
    flow->events[flow->event_count++] = *event;
    writer->settled_words = word_count(writer);
}

static void add_stamp(struct flow_writer *writer, int64_t time, uint32_t words)
{
    struct flow *flow = writer->flow;
    GROW_FOR_ONE(flow->stamps, flow->stamp_count, writer->stamp_capacity);
    flow->stamps[flow->stamp_count++] =
        (struct flow_stamp){time, (uint32_t)writer->cursor.counts.instructions, words};
}

static struct flow_stamp *last_stamp(const struct flow_writer *writer)
{
    return &writer->flow->stamps[writer->flow->stamp_count - 1];
}

static void date_execution(struct flow_writer *writer)
{
    trace_time_date_slice(&writer->time, &writer->execution);
    writer->execution.execution.last_dated = writer->time.moment.since;
    writer->execution.execution.is_measured = trace_time_is_measured(&writer->time);
    writer->execution_is_undated = !flow_writer_has_timestamp(writer) || writer->time.is_outdated;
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
    if (writer->is_in_missing_code && writer->cursor.byte > writer->missing_from)
        flow_writer_skip(writer, writer->cursor.byte - writer->missing_from);
    writer->is_in_missing_code = false;
}

static void open_execution(struct flow_writer *writer, struct place start)
{
    leave_missing_code(writer);
    writer->in_execution = writer->is_flowing = true;
    writer->execution = (struct flow_slice){
        .view = writer->attribution.view,
        .byte = writer->cursor.byte,
        .execution = {.first = (uint32_t)word_count(writer),
                      .instructions_before = (uint32_t)writer->cursor.counts.instructions,
                      .stamp = (uint32_t)writer->flow->stamp_count,
                      .start = start},
    };
    date_execution(writer);
    add_stamp(writer, writer->execution.time, (uint32_t)word_count(writer));
    writer->cursor.code = (struct flow_code){0};
}

static void check_kernel(struct flow_writer *writer)
{
    kernel_check_words(&writer->kernel, writer->flow, word_count(writer), is_in_kernel(writer));
}

static void close_execution(struct flow_writer *writer)
{
    if (!writer->in_execution)
        return;
    writer->in_execution = false;
    writer->cursor.range.size = 0;
    writer->execution.execution.end = (uint32_t)word_count(writer);
    writer->execution.execution.instructions =
        writer->cursor.counts.instructions - writer->execution.execution.instructions_before;
    add_stamp(writer, last_stamp(writer)->time, FLOW_CLOSING_STAMP);
    writer->execution.execution.next_ip = flow_writer_next_ip(writer);
    g_array_append_val(writer->flow->slices, writer->execution);
}

void flow_writer_end_at(struct flow_writer *writer, uint64_t counter)
{
    if (counter == 0 || !writer->in_execution || writer->execution_is_undated ||
        !writer->origin.clock)
        return;
    close_execution(writer);
    last_stamp(writer)->time = MAX(last_stamp(writer)->time, trace_time_of(&writer->time, counter));
}

struct flow *flow_writer_finish(struct flow_writer *writer)
{
    leave_missing_code(writer);
    close_execution(writer);
    check_kernel(writer);
    writer->flow->word_count = word_count(writer);
    writer->flow->counts = writer->cursor.counts;
    return g_steal_pointer(&writer->flow);
}

struct flow_checkpoint *flow_writer_checkpoint(const struct flow_writer *writer)
{
    struct flow_checkpoint *checkpoint = g_new(struct flow_checkpoint, 1);
    checkpoint->writer = *writer;
    checkpoint->slices = writer->flow->slices->len;
    return checkpoint;
}

void flow_writer_rewind(struct flow_writer *writer, const struct flow_checkpoint *checkpoint)
{
    struct flow *abandoned = flow_writer_finish(writer);
    *writer = checkpoint->writer;
    flow_writer_start(writer, &checkpoint->writer.origin, writer->bytes);
    g_array_append_vals(writer->flow->slices, abandoned->slices->data, checkpoint->slices);
    flow_free(abandoned);
}

bool flow_writer_doubts_kernel(struct flow_writer *writer)
{
    check_kernel(writer);
    return writer->kernel.has_met_kernel && writer->kernel.is_in_doubt;
}

void flow_writer_set_thread(struct flow_writer *writer, int32_t tid, struct privilege privilege)
{
    if (attribution_take_tid(&writer->attribution, tid, privilege.kind == PRIVILEGE_USER))
        go_stale(writer);
    writer->cursor.range.size = 0;
    if (privileges_equal(privilege, writer->cursor.privilege))
        return;
    check_kernel(writer);
    writer->generation++;
    writer->cursor.privilege = privilege;
}

void flow_writer_set_privilege(struct flow_writer *writer, struct privilege privilege)
{
    flow_writer_set_thread(writer, writer->attribution.traced_tid, privilege);
}

struct privilege flow_writer_privilege(const struct flow_writer *writer)
{
    return writer->cursor.privilege;
}

void flow_writer_announce_timestamp(struct flow_writer *writer, uint64_t counter)
{
    if (counter == 0) /* some units report this before their clock has started */
        return;
    int64_t changes = MIN(writer->attribution.changes, writer->addresses.changes);
    if (trace_time_move_to(&writer->time, counter, changes))
        go_stale(writer);
}

void flow_writer_add_timestamp(struct flow_writer *writer, uint64_t counter)
{
    if (counter == 0)
        return;
    trace_time_set_outdated(&writer->time, false);
    if (!writer->in_execution)
        return;
    if (writer->execution_is_undated) {
        date_execution(writer);
        last_stamp(writer)->time = writer->execution.time;
    }
    if (!writer->origin.clock)
        return;
    int64_t time = counter == writer->time.counter ? writer->time.moment.at
                                                   : trace_time_of(&writer->time, counter);
    if (time <= last_stamp(writer)->time)
        return;
    writer->execution.execution.last_dated = time;
    add_stamp(writer, time, (uint32_t)word_count(writer));
}

static bool is_plain_timestamp(const struct flow_writer *writer, uint64_t counter)
{
    int64_t time = trace_time_of(&writer->time, counter);
    return time >= writer->time.moment.at &&
           time < MIN(writer->attribution.changes, writer->addresses.changes);
}

size_t flow_writer_count_plain_timestamps(const struct flow_writer *writer,
                                          const uint64_t *counters, size_t count)
{
    if (count == 0 || counters[0] == 0 || !writer->in_execution || writer->execution_is_undated)
        return 0;
    if (!writer->origin.clock)
        return count;
    if (!is_plain_timestamp(writer, counters[0]))
        return 0;
    size_t plain = is_plain_timestamp(writer, counters[count - 1]) ? count : 1;
    while (plain < count) {
        size_t middle = (plain + count) / 2;
        if (is_plain_timestamp(writer, counters[middle]))
            plain = middle + 1;
        else
            count = middle;
    }
    return plain;
}

static void reserve_stamps(struct flow_writer *writer, size_t count)
{
    struct flow *flow = writer->flow;
    if (writer->stamp_capacity - flow->stamp_count >= count)
        return;
    /* Timestamps are likely to come as thickly for the rest of the chunk. */
    size_t expected = MIN(64 * count, writer->bytes / 4);
    writer->stamp_capacity = MAX(2 * flow->stamp_count + count, expected);
    flow->stamps = g_renew(struct flow_stamp, flow->stamps, writer->stamp_capacity);
}

void flow_writer_add_plain_timestamps(struct flow_writer *writer,
                                      const struct placed_timestamps *timestamps)
{
    trace_time_move_to(&writer->time, timestamps->counters[timestamps->count - 1], POSITION_NEVER);
    if (!writer->origin.clock)
        return;
    reserve_stamps(writer, timestamps->count);
    size_t added = trace_time_write_stamps(&writer->time, timestamps, last_stamp(writer));
    writer->flow->stamp_count += added;
    if (added > 0)
        writer->execution.execution.last_dated = last_stamp(writer)->time;
}

static struct known_range *look_up(struct flow_writer *writer, uint64_t address)
{
    struct viewpoint viewpoint = {&writer->origin, writer->attribution.view.thread,
                                  &writer->time.moment, writer->cursor.privilege};
    struct mapped_range range = address_cache_look_up(&writer->addresses, &viewpoint, address);
    if (range.image && is_in_kernel(writer))
        kernel_check_image(&writer->kernel, range.image);
    if (range.is_ambiguous && writer->skips_ambiguous)
        range = (struct mapped_range){range.start, range.size, .budget = range.budget,
                                      .global = range.global};
    writer->findings.has_met_ambiguous |= range.is_ambiguous;
    return address_cache_add(&writer->addresses, &range, viewpoint.privilege,
                             writer->cursor.located);
}

static struct known_range *resolve(struct flow_writer *writer, uint64_t address)
{
    if (writer->is_stale) {
        writer->is_stale = false;
        attribution_look_up(&writer->attribution, &writer->origin, &writer->time.moment);
        address_cache_empty(&writer->addresses);
        writer->cursor.located = NULL;
    }
    struct known_range *known =
        address_cache_find(&writer->addresses, address, writer->cursor.privilege);
    return known ? known : look_up(writer, address);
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
    kernel_check_gap(&writer->kernel, reason, is_in_kernel(writer));
    writer->is_flowing = false;
    writer->gaps++;
    writer->next_ip = 0;
    struct flow_slice gap = {
        .is_gap = true, .byte = writer->cursor.byte, .gap = {.reason = reason}};
    if (address != 0 || reason == GAP_MISSING_IMAGE) {
        gap.gap.place = place_at(writer, address, 0);
        gap.gap.hides_more = writer->origin.elides_returns || reason == GAP_UNKNOWN_PATCH;
        gap.view = writer->attribution.view;
    } else {
        trace_time_set_outdated(&writer->time, true);
    }
    address_cache_expect_kernel_entry(&writer->addresses, false);
    trace_time_date_slice(&writer->time, &gap);
    struct flow_slice *previous = trailing_gap(writer);
    if (previous) /* even if the new gap is merged into it */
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
    writer->missing_from = writer->cursor.byte;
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
    if (range->image && !block_cache_has_room(range->budget)) {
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

/* If the trace and the code disagree on what runs next, the image is not the code that ran. */
static void check_continuity(struct flow_writer *writer, uint64_t address)
{
    uint64_t expected = flow_writer_next_ip(writer);
    if (expected != 0 && expected != address)
        flow_writer_add_gap(writer, GAP_WRONG_IMAGE, expected);
}

const struct mapped_range *flow_writer_locate(struct flow_writer *writer, uint64_t address)
{
    check_continuity(writer, address);
    if (mapped_range_holds(&writer->cursor.range, address))
        return &writer->cursor.range;
    struct known_range *known = resolve(writer, address);
    if (!known->range.image) {
        flow_writer_add_missing(writer, address);
        return NULL;
    }
    writer->cursor.located = known;
    writer->cursor.range = known->range;
    return &writer->cursor.range;
}

/* Replay must put forks and new names in order with other threads, so they end an execution too. */
static bool must_end_execution(const struct flow_writer *writer)
{
    const struct thread_view *then = &writer->execution.view;
    return then->thread != writer->attribution.view.thread ||
           (trace_time_is_measured(&writer->time) && writer->attribution.view.since != then->since);
}

static void continue_execution(struct flow_writer *writer, struct place next)
{
    if (writer->in_execution && must_end_execution(writer)) {
        uint64_t size = writer->cursor.range.size;
        close_execution(writer);
        writer->cursor.range.size = size;
    }
    if (!writer->in_execution)
        open_execution(writer, next);
}

void flow_writer_add(struct flow_writer *writer, const struct block *block, bool taken)
{
    struct known_range *known = writer->cursor.located;
    if (!writer->in_execution || must_end_execution(writer))
        continue_execution(writer, flow_block_start(&known->code, block));
    if (!flow_codes_equal(&known->code, &writer->cursor.code) || !known->is_announced) {
        add_event(writer, &(struct flow_event){.type = FLOW_CODE, .code = known->code});
        known->is_announced = true;
        known->event = writer->cursor.out[-1];
        writer->cursor.code = known->code;
    }
    address_cache_expect_kernel_entry(&writer->addresses, false);
    taken &= block->is_branch;
    flow_writer_reserve(writer, 1);
    *writer->cursor.out++ = flow_word_of_block(block, taken);
    writer->cursor.counts.instructions += block->instructions;
    writer->cursor.counts.branches += taken;
}

bool flow_writer_may_append(const struct flow_writer *writer)
{
    const struct flow_cursor *cursor = &writer->cursor;
    return writer->in_execution && cursor->range.size > 0 && !must_end_execution(writer) &&
           cursor->located->is_announced &&
           flow_codes_equal(&cursor->located->code, &cursor->code) &&
           !flow_writer_is_over_limit(writer);
}

const struct block *flow_writer_find_open_branch(struct flow_writer *writer,
                                                 const struct mapped_range **range)
{
    flow_word word = writer->in_execution ? writer->cursor.out[-1] : 0;
    if (flow_word_is_event(word) || !flow_ends_taken(word) || !flow_last_block(word)->indirect)
        return NULL;
    const struct block *block = flow_last_block(word);
    uint64_t address = block->offset + writer->cursor.code.bias;
    *range = flow_writer_resolve(writer, address);
    bool is_still_there =
        (*range)->image && (*range)->dso == writer->cursor.code.dso &&
        (*range)->bias == writer->cursor.code.bias &&
        mapped_range_holds(*range, address + block->size - 1) &&
        block_cache_find(&(*range)->image->blocks, block->offset, block->variant) == block;
    return is_still_there ? block : NULL;
}

void flow_writer_replace_open_branch(struct flow_writer *writer, const struct mapped_range *range,
                                     const struct block *block)
{
    const struct run *old = flow_run(writer->cursor.out[-1]);
    const struct block *blocks[RUN_MAX_BLOCKS];
    for (unsigned i = 0; i < old->count; i++)
        blocks[i] = i + 1 < old->count ? old->blocks[i] : block;
    struct run_path path = {blocks, old->count, old->taken};
    writer->cursor.out[-1] =
        flow_word_of_run(block_cache_run(&range->image->blocks, path, range->budget), true);
}

void flow_writer_add_exception(struct flow_writer *writer, enum exception_kind kind,
                               uint8_t call_size, const struct place *resume)
{
    check_continuity(writer, resume->ip);
    /* A call that ends its function, or its mapping, still belongs to it. */
    struct place source = place_at(writer, resume->ip - call_size, resume->mode);
    source.after_call = resume->after_call;
    source.after_syscall = resume->after_syscall;
    struct flow_exception exception = {kind, call_size, place_moved(source, call_size)};
    exception.resume.is_return_address = call_size > 0;
    continue_execution(writer, source);
    add_event(writer, &(struct flow_event){.type = FLOW_EXCEPTION, .exception = exception});
    address_cache_expect_kernel_entry(&writer->addresses,
                                      writer->cursor.privilege.kind == PRIVILEGE_USER);
    writer->cursor.counts.exceptions++;
    writer->next_ip = 0;
    writer->cursor.range.size = 0;
}

void flow_writer_count_exception(struct flow_writer *writer)
{
    writer->cursor.counts.exceptions++;
}

bool flow_writer_is_flowing(const struct flow_writer *writer)
{
    return writer->is_flowing;
}

bool flow_writer_has_timestamp(const struct flow_writer *writer)
{
    return writer->time.counter != 0;
}

bool flow_writer_has_clock(const struct flow_writer *writer)
{
    return writer->origin.clock != NULL;
}

uint32_t flow_writer_gap_count(const struct flow_writer *writer)
{
    return writer->gaps;
}

uint32_t flow_writer_generation(const struct flow_writer *writer)
{
    return writer->generation;
}

bool flow_writer_is_over_limit(const struct flow_writer *writer)
{
    return word_count(writer) > (1 << 20) + 32 * (size_t)writer->cursor.byte;
}

void flow_writer_note_patched_kernel(struct flow_writer *writer)
{
    writer->findings.has_met_patched_kernel = true;
}

struct flow_findings flow_writer_findings(const struct flow_writer *writer)
{
    struct flow_findings findings = writer->findings;
    findings.has_met_kernel = writer->kernel.has_met_kernel;
    return findings;
}
