#include "daemon/replay/follow.h"

#include "daemon/replay/fast_path.h"
#include "daemon/replay/follow_branch.h"
#include "daemon/replay/follow_scope.h"
#include "daemon/replay/step_records.h"

static bool is_brief(const struct word_window *window)
{
    return window->sums.nanoseconds <= INT32_MAX;
}

static uint64_t duration_of(const struct word_window *window, uint32_t index)
{
    return is_brief(window) ? window->increments[index] >> 32 : window->sums.nanoseconds;
}

/* The thread and its clock must be just before the word. */
static struct duration_cursor duration_cursor_at(const struct follow_state *follow,
                                                 const struct word_window *window, uint32_t index)
{
    return (struct duration_cursor){window->time.stamp, window->first + index,
                                    (uint32_t)(follow->state.instructions - window->time.base)};
}

static uint32_t count_instructions(const struct word_window *window, uint32_t index, uint32_t end)
{
    if (end - index == window->count)
        return window->sums.instructions;
    uint32_t instructions = 0;
    for (; index < end; index++)
        instructions += flow_word_instructions(window->words[index]);
    return instructions;
}

/* Whether each block must be taken by itself, since a stack or the scope's edge may be at any. */
static bool is_near_awaited_time(const struct follow_state *follow)
{
    const struct clock_span *span = &follow->state.clock.time_span;
    return follow->pending_samples.is_near || follow->scope.next_time <= span->time + span->span;
}

/* The first word from `index` on that has an instruction sample; at most `end`. */
static uint32_t find_sample(const struct follow_state *follow, const struct word_window *window,
                            uint32_t index, uint32_t end)
{
    for (uint64_t instructions = follow->state.instructions; index < end; index++) {
        instructions += flow_word_instructions(window->words[index]);
        if (instructions >= follow->sampler.next_sample)
            break;
    }
    return index;
}

/*
 * Whether the call log must see calls that both begin and end within the window. Past the limit on
 * depth, a return can lead to any node, so it must see those too.
 */
static bool wants_brief_calls(const struct follow_state *follow, const struct word_window *window)
{
    const struct graph *graph = &follow->graph;
    if (graph->overflows > 0 ||
        graph->tree.nodes[follow->node].depth + window->count >= graph->max_depth)
        return true;
    /* Each end of a call may be rounded by a nanosecond. */
    return follow->sampler.wants_new_calls &&
           (int64_t)window->sums.nanoseconds + 2 >= follow->sampler.shortest_call;
}

/* Takes as many words from `index` on as need no closer look. Returns the index of the next. */
static uint32_t take_many(struct follow_state *follow, struct word_window *window, uint32_t index)
{
    struct sampler *sampler = &follow->sampler;
    if (sampler->wants_each_branch || !is_brief(window) || !fast_path_may_begin(follow) ||
        is_near_awaited_time(follow))
        return index;
    uint32_t end = window->count;
    if (sampler->next_sample <= follow->state.instructions + window->sums.instructions)
        end = find_sample(follow, window, index, end);
    end = follow_time_find_awaited(follow, &window->time, window->first + end) - window->first;
    struct step_origin from = {follow->last_word, follow->node};
    bool logs_calls = call_log_is_on(&follow->call_log);
    bool logs_brief_calls = logs_calls && wants_brief_calls(follow, window);
    bool notes_branches = sampler->last_branches && !sampler->is_before_scope;
    struct fast_words words = {
        .flow = window->flow,
        .words = window->words + index,
        .increments = window->increments + index,
        .steps = notes_branches || logs_brief_calls ? window->steps + index : NULL,
        .count = end - index,
        .lasting = logs_calls && !logs_brief_calls ? &window->lasting : NULL,
    };
    end = index + fast_path_follow(follow, &words);

    struct taken_words taken = {from, index, end};
    if (notes_branches)
        step_records_note_branches(follow, window, taken);
    if (logs_brief_calls)
        step_records_log_calls(follow, window, taken);
    else if (logs_calls)
        step_records_log_lasting_calls(follow, window, taken);
    else
        follow->state.instructions += count_instructions(window, index, end);
    return end;
}

/* Brings the stack and the graph to the start of the run, and counts it there. */
static void arrive(struct follow_state *follow, const struct word_window *window, flow_word word,
                   uint64_t duration)
{
    if (follow->sampler.wants_branches) {
        struct place start =
            flow_block_start(&follow->code->linked.code, flow_run(word)->blocks[0]);
        follow_sample_pending(follow, &start);
    }
    struct step_origin from = {follow->last_word, follow->node};
    struct cell_step step;
    struct fast_words input = {window->flow, &word, &(uint64_t){durations_increment(duration)},
                               &step, .count = 1};
    if (!is_brief(window) || !fast_path_may_begin(follow) || follow->pending_samples.is_near ||
        fast_path_follow(follow, &input) == 0)
        follow_arrive_at_run(follow, word, duration);
    else if (call_log_is_on(&follow->call_log))
        step_records_log_call(follow, from, word, step);
}

/* Takes a run, which is the flow's word `index` or a part of it, and makes its samples. */
static void take_run(struct follow_state *follow, struct word_window *window, uint32_t index,
                     flow_word word, uint64_t duration)
{
    arrive(follow, window, word, duration);
    struct thread_state *state = &follow->state;
    struct sampler *sampler = &follow->sampler;
    const struct flow_code *code = &follow->code->linked.code;
    const struct run *run = flow_run(word);
    for (unsigned i = 0; i < run->count; i++) {
        if (i > 0)
            follow_time_catch_up(follow, &window->time, window->first + index + 1);
        if (i > 0 && sampler->wants_branches && flow_run_is_taken(word, run, i - 1))
            sampler_block_branch(sampler, code, run->blocks[i - 1], run->blocks[i]);
        state->instructions += run->blocks[i]->instructions;
        state->taken_branches += flow_run_is_taken(word, run, i);
        if (state->instructions >= sampler->next_sample)
            sampler_block(sampler, code, run->blocks[i]);
    }
}

static void take_blocks(struct follow_state *follow, struct word_window *window, uint32_t index)
{
    flow_word word = window->words[index];
    const struct run *run = flow_run(word);
    struct duration_cursor start = duration_cursor_at(follow, window, index);
    uint64_t shared_out = 0;
    for (unsigned i = 0; i < run->count; i++) {
        if (i > 0)
            follow_time_catch_up(follow, &window->time, window->first + index + 1);
        uint64_t by_end = durations_of_part(start, run->ends[i]);
        if (follow->scope.filter)
            follow_scope_before(follow, run->blocks[i]->instructions);
        if (follow->scope.has_ended)
            return;
        take_run(follow, window, index,
                 flow_word_of_block(run->blocks[i], flow_run_is_taken(word, run, i)),
                 by_end - shared_out);
        if (follow->scope.filter)
            follow_scope_after(follow, run->blocks[i]);
        if (follow->scope.has_ended)
            return;
        shared_out = by_end;
    }
}

static void take_event(struct follow_state *follow, const struct flow_event *event,
                       uint64_t duration)
{
    if (event->type == FLOW_CODE) {
        follow->code = tree_intern_code(&follow->graph.tree, &event->code);
    } else {
        if (follow->scope.filter)
            follow_scope_before(follow, 0);
        if (follow->scope.has_ended)
            return;
        follow_take_exception(follow, &event->exception);
    }
    if (duration > 0)
        graph_count(&follow->graph, (struct link_count){.node = follow->node},
                    (struct node_counts){.nanoseconds = duration});
}

static void take_one(struct follow_state *follow, struct word_window *window, uint32_t index)
{
    flow_word word = window->words[index];
    uint32_t in_flow = window->first + index;
    bool is_watched = follow->scope.filter ||
                      pending_samples_next_time(&follow->pending_samples) != POSITION_NEVER;
    if (flow_word_is_event(word))
        take_event(follow, flow_event_of(window->flow, word), duration_of(window, index));
    else if (is_watched &&
             (is_near_awaited_time(follow) ||
              follow_time_find_awaited(follow, &window->time, in_flow + 1) == in_flow))
        take_blocks(follow, window, index);
    else
        take_run(follow, window, index, word, duration_of(window, index));
}

/* Returns how many words it has taken. */
static uint32_t take_window(struct follow_state *follow, struct word_window *window)
{
    uint32_t index = 0;
    while (index < window->count && !follow->sampler.must_pause) {
        index = take_many(follow, window, index);
        follow_time_catch_up(follow, &window->time, window->first + index);
        if (index < window->count) {
            take_one(follow, window, index++);
            if (follow->scope.has_ended)
                break;
            follow_time_catch_up(follow, &window->time, window->first + index);
        }
    }
    return index;
}

static void open_window(struct follow_state *follow, struct word_window *window, uint32_t count)
{
    struct duration_cursor start = duration_cursor_at(follow, window, 0);
    window->words = window->flow->words + window->first;
    do {
        window->count = count;
        window->sums = durations_find(start, window->words, count, window->increments);
    } while (!is_brief(window) && (count /= 2) > 0);
    window->time.ahead = window->sums.stamp;
    /* Neither half of a cell's counts may overflow. */
    uint64_t more = MIN(window->sums.nanoseconds, INT32_MAX) + window->sums.instructions;
    if (follow->unflushed + more > UINT32_MAX) {
        graph_flush(&follow->graph);
        follow->unflushed = 0;
    }
    follow->unflushed += more;
}

void follow_merge_cold(struct follow_state *follow)
{
    g_autoptr(GPtrArray) held = follow_list_contexts(follow);
    graph_merge_cold(&follow->graph, held);
    sampler_forget_contexts(&follow->sampler);
}

bool follow_execution(struct follow_state *follow, const struct flow *flow,
                      struct flow_execution *execution)
{
    struct thread_state *state = &follow->state;
    struct word_window window;
    window.flow = flow;
    window.time =
        (struct time_cursor){.stamp = flow->stamps + execution->stamp,
                             .base = state->instructions - execution->instructions_before};
    window.first = execution->first;
    while (window.first < execution->end && !follow->sampler.must_pause) {
        open_window(follow, &window, MIN(execution->end - window.first, DURATIONS_MAX_WORDS));
        window.first += take_window(follow, &window);
        if (follow->scope.has_ended)
            return true;
        if (graph_tidy(&follow->graph))
            follow_merge_cold(follow);
    }
    execution->first = window.first;
    execution->stamp = (uint32_t)(window.time.stamp - flow->stamps);
    execution->instructions_before = (uint32_t)(state->instructions - window.time.base);
    return execution->first == execution->end;
}
