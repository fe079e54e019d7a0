#include "daemon/replay/fast_path.h"

#include "daemon/base/hot_loop.h"
#include "daemon/replay/follow_branch.h"

enum {
    MAX_QUICK_FRAMES = 256,
    MAX_EVICTED = 64,
    PREFETCHED_WORDS = 5,
    NEW_CONTEXT_INSTRUCTIONS = 256,
};

/*
 * Nearly every call returns while the loop is still running. So the loop keeps its calls in these
 * small frames, above the real stack, and makes real frames only of those that are left at its end.
 */
struct quick_frame {
    uint32_t context;
    uint32_t return_tag;
    uint64_t returned; /* see struct stack_frame */
    flow_word call;    /* its exit is the block that made the call; see call_of() */
};

struct loop {
    struct follow_state *follow;
    const struct fast_words *input;
    struct quick_frame *top;  /* frames[0] stands for the real top, and has no context */
    struct quick_frame *last; /* that the real stack has room for */
    uint32_t index;           /* of the next word */
    struct quick_frame frames[MAX_QUICK_FRAMES + 2];

    /* Cells that were pushed out. Their contexts' counts are slow to load, unless many at once. */
    size_t evicted_count;
    struct cell evicted[MAX_EVICTED];

    /* Every jump out of a function, and every return from a real frame. */
    struct lasting_step *next_exit;
    struct lasting_step exits[DURATIONS_MAX_WORDS];
};

/* A word's offset is its index less the number of words, since that is what the loop counts. */
ALWAYS_INLINE flow_word call_of(flow_word exit, ptrdiff_t offset)
{
    return exit | (uint16_t)offset;
}

static inline ptrdiff_t offset_of(const struct loop *loop, size_t index)
{
    return (ptrdiff_t)index - loop->input->count;
}

/* Until list_lasting_steps(), its `index` is the offset. */
ALWAYS_INLINE void note_exit(struct loop *loop, struct lasting_step exit,
                             const struct quick_frame *top)
{
    exit.depth = (uint16_t)((const char *)top - (const char *)loop->frames);
    *loop->next_exit++ = exit;
}

static void count_evicted(struct loop *loop)
{
    struct graph *graph = &loop->follow->graph;
    for (size_t i = 0; graph->counts.nodes && i < loop->evicted_count; i++)
        __builtin_prefetch(graph->counts.nodes + loop->evicted[i].step.to, 1);
    for (size_t i = 0; i < loop->evicted_count; i++)
        graph_empty_cell(graph, &loop->evicted[i]);
    loop->evicted_count = 0;
}

static void find_room(struct loop *loop)
{
    const struct stack *stack = &loop->follow->state.stack;
    loop->last = loop->frames + MIN(stack->last - stack->top, MAX_QUICK_FRAMES);
}

/* The frame that a plain return would pop. It has no context if there is none. */
static inline struct quick_frame top_call(const struct loop *loop)
{
    const struct stack_frame *real = loop->follow->state.stack.top;
    if (loop->top > loop->frames || real->kind != FRAME_CALL)
        return *loop->top;
    return (struct quick_frame){real->context, stack_return_tag(real->resume.ip, real->resume.mode),
                                0, 0};
}

static bool is_in_function(const struct tree *tree, uint32_t node, const struct link *link,
                           const struct tree_code *code)
{
    return tree->nodes[node].function == link->label.function &&
           tree->nodes[node].code == code->index;
}

/* `code` is where the link's return address is. */
static inline uint32_t return_tag_of(const struct link *link, const struct tree_code *code)
{
    return stack_tag_of(link->return_offset + code->linked.code.bias, link->ignored_bits);
}

/* Where the link leads from the node. That is NO_CONTEXT if the step is not a plain one. */
ALWAYS_INLINE struct cell_step find_step(const struct loop *loop, uint32_t from,
                                         const struct link *link, const struct tree_code *code,
                                         uint32_t return_tag)
{
    struct graph *graph = &loop->follow->graph;
    struct child child = {from, code->index, link->label};
    if (link->effect == EFFECT_RETURN) {
        struct quick_frame call = top_call(loop);
        bool fits =
            call.return_tag == return_tag && is_in_function(&graph->tree, call.context, link, code);
        return (struct cell_step){fits ? call.context : NO_CONTEXT,
                                  link->number | (uint32_t)-1 << CELL_DEPTH_SHIFT};
    }
    /* No cell is made for the way into a watched function, so all other code costs nothing. */
    if (link->label.number != 0 && follow_watches_entries(loop->follow, link->label.function))
        return (struct cell_step){NO_CONTEXT, 0};
    if (link->effect == EFFECT_CALL && loop->top < loop->last)
        return (struct cell_step){paths_call(graph, child),
                                  link->number | 1U << CELL_DEPTH_SHIFT | CELL_ENTERS};
    if (link->effect != EFFECT_NONE)
        return (struct cell_step){NO_CONTEXT, 0};
    if (link->label.number == 0)
        return (struct cell_step){from, link->number};
    struct path path = paths_jump_out(graph, child);
    return (struct cell_step){path.node,
                              link->number | CELL_LEAVES | (path.is_entered ? CELL_ENTERS : 0)};
}

/* Returns false, and leaves the cell as it was, if the step is not a plain one. */
ALWAYS_INLINE bool fill_cell(struct loop *loop, struct cell *cell, flow_word words,
                             const struct tree_code *code)
{
    struct follow_state *follow = loop->follow;
    struct graph *graph = &follow->graph;
    const struct link *link =
        links_between(graph->links, words, &follow->last_code->linked, &code->linked);
    if (G_UNLIKELY(!link || tree_is_nearly_full(&graph->tree)))
        return false;
    uint32_t return_tag =
        return_tag_of(link, link->effect == EFFECT_CALL ? follow->last_code : code);
    struct cell_step step = find_step(loop, follow->node, link, code, return_tag);
    if (G_UNLIKELY(step.to == NO_CONTEXT))
        return false;
    graph->cache.fills++;
    loop->evicted[loop->evicted_count] = *cell;
    loop->evicted_count += cell->counts != 0;
    if (G_UNLIKELY(loop->evicted_count == MAX_EVICTED))
        count_evicted(loop);
    *cell = (struct cell){words, follow->node, return_tag, step, 0};
    return true;
}

static inline bool is_usable(const struct loop *loop, const struct cell *cell,
                             const struct tree_code *code)
{
    if (loop->follow->graph.tree.nodes[cell->step.to].code != code->index)
        return false;
    if (cell_depth_change(cell->step) >= 0)
        return loop->top + cell_depth_change(cell->step) <= loop->last;
    struct quick_frame call = top_call(loop);
    return call.return_tag == cell->return_tag && call.context == cell->step.to;
}

ALWAYS_INLINE void prefetch_links(const struct links *links, const flow_word *words)
{
    links_prefetch_slot(links, link_words(words[PREFETCHED_WORDS - 1], words[PREFETCHED_WORDS]));
    links_prefetch_link(links, link_words(words[1], words[2]));
}

/*
 * Misses come in long rows, when a thread meets new code. The context of a later word is not known
 * yet, but it is likely to be near the present one or the newest, and so is its cell.
 */
ALWAYS_INLINE void prefetch_ahead(const struct loop *loop, uint32_t index)
{
    const flow_word *words = loop->input->words + index;
    if (index + PREFETCHED_WORDS >= loop->input->count)
        return;
    const struct graph *graph = &loop->follow->graph;
    prefetch_links(graph->links, words);
    flow_word key = link_words(words[1], words[2]);
    const struct cell_cache *cache = &graph->cache;
    __builtin_prefetch(&cache->cells[cell_cache_index(loop->follow->node, key, cache->mask)]);
    __builtin_prefetch(&cache->cells[cell_cache_index(graph->tree.end, key, cache->mask)]);
}

/*
 * Makes a cell and the frames ready for the next run, and passes any change of code before it.
 * Returns NULL if the loop must stop instead.
 */
ALWAYS_INLINE struct cell *prepare(struct loop *loop)
{
    struct follow_state *follow = loop->follow;
    const struct fast_words *input = loop->input;
    struct graph *graph = &follow->graph;
    const struct tree_code *code = follow->code;
    uint32_t index = loop->index;
    uint32_t from = follow->node;
    if (flow_word_is_event(input->words[index])) {
        const struct flow_event *event = flow_event_of(input->flow, input->words[index]);
        if (event->type != FLOW_CODE || ++index == input->count)
            return NULL;
        code = tree_intern_code(&graph->tree, &event->code);
    }
    flow_word words = link_words(follow->last_word, input->words[index]) |
                      (code != follow->last_code ? LINK_CHANGES_CODE : 0);
    struct cell *cell = &graph->cache.cells[cell_cache_index(from, words, graph->cache.mask)];
    if (cell->words != words || cell->from != from || !is_usable(loop, cell, code)) {
        prefetch_ahead(loop, index);
        if (!fill_cell(loop, cell, words, code))
            return NULL;
    }
    if (G_UNLIKELY(loop->top == loop->frames) && cell_depth_change(cell->step) < 0) {
        note_exit(loop,
                  (struct lasting_step){follow->last_word, from, (uint16_t)offset_of(loop, index),
                                        .step = cell->step},
                  loop->top);
        loop->frames[1] = top_call(loop);
        loop->top++;
        loop->frames[0].returned = (--follow->state.stack.top)->returned;
        find_room(loop);
    }
    loop->index = index;
    follow->code = follow->last_code = code;
    return cell;
}

static void make_frames_real(const struct loop *loop)
{
    struct stack *stack = &loop->follow->state.stack;
    const struct tree *tree = &loop->follow->graph.tree;
    stack->top->returned = loop->frames[0].returned;
    for (const struct quick_frame *frame = loop->frames + 1; frame <= loop->top; frame++) {
        stack->top = stack_push_call(stack->top, &tree_code_of(tree, frame->context)->linked.code,
                                     flow_last_block(frame->call), frame->context);
        stack->top->returned = frame->returned;
    }
}

static inline bool fits(const struct loop *loop, const struct quick_frame *top,
                        const struct cell *cell)
{
    return cell_depth_change(cell->step) < 0
               ? top->return_tag == cell->return_tag && top->context == cell->step.to
               : top + cell_depth_change(cell->step) <= loop->last;
}

/*
 * The cell for the run after a change of code, if it is ready; else NULL. Calls between libraries
 * are common enough to deserve this short cut through prepare().
 */
static inline struct cell *find_across_code(struct loop *loop, const flow_word *words,
                                            flow_word before, uint32_t from)
{
    struct follow_state *follow = loop->follow;
    const struct flow_event *event = flow_event_of(loop->input->flow, words[0]);
    flow_word key = link_words(before, words[1]) | LINK_CHANGES_CODE;
    struct graph *graph = &follow->graph;
    struct cell *cell = &graph->cache.cells[cell_cache_index(from, key, graph->cache.mask)];
    if (cell->words != key || cell->from != from || event->type != FLOW_CODE)
        return NULL;
    return flow_codes_equal(&tree_code_of(&graph->tree, cell->step.to)->linked.code, &event->code)
               ? cell
               : NULL;
}

/* Where the thread is, between two runs. */
struct position {
    struct quick_frame *top;
    uint32_t node;
    flow_word before; /* the exit of the last run */
};

/*
 * Moves to the cell's context, unless its frame does not fit. A cell is slow to load, and the next
 * lookup needs the context. So that is taken from the cell only where nothing else has it, and
 * `volatile` keeps the compiler from merging those cases.
 */
ALWAYS_INLINE bool enter(struct loop *loop, struct position *at, const struct cell *cell,
                         ptrdiff_t offset)
{
    /* The word mostly tells what the cell will, and it is at hand much sooner. */
    enum block_effect effect = flow_effect(at->before);
    bool pops = effect >= BLOCK_POPS;
    if (effect == BLOCK_STAYS) {
        if (G_LIKELY(cell->step.details < CELL_LEAVES))
            return true;
        pops = cell_depth_change(cell->step) < 0;
        if (cell_depth_change(cell->step) == 0) {
            note_exit(
                loop,
                (struct lasting_step){at->before, cell->from, (uint16_t)offset, .step = cell->step},
                at->top);
            at->node = *(const volatile uint32_t *)&cell->step.to;
            return true;
        }
    }
    if (pops) {
        if (G_UNLIKELY(at->top->return_tag != cell->return_tag ||
                       at->top->context != cell->step.to))
            return false;
        at->node = *(volatile uint32_t *)&at->top->context;
        (--at->top)->returned |= stack_bit_of_tag(cell->return_tag);
    } else {
        if (G_UNLIKELY(at->top == loop->last))
            return false;
        *++at->top =
            (struct quick_frame){cell->from, cell->return_tag, 0, call_of(at->before, offset)};
        at->node = cell->step.to;
    }
    return true;
}

ALWAYS_INLINE struct position position_of(const struct loop *loop)
{
    return (struct position){loop->top, loop->follow->node,
                             loop->follow->last_word & FLOW_EXIT_BITS};
}

ALWAYS_INLINE void move_to(struct loop *loop, struct position at)
{
    loop->top = at.top;
    loop->follow->node = at.node;
    loop->follow->last_word = at.before;
}

/* Takes words for as long as their cells are ready. `cell` is that of the first. */
ALWAYS_INLINE void take_cells(struct loop *loop, struct cell *cell, bool keeps_steps)
{
    struct follow_state *follow = loop->follow;
    struct cell *cells = follow->graph.cache.cells;
    uint32_t mask = follow->graph.cache.mask;
    /* The index counts up to 0, which spares a register. */
    const flow_word *words = OPAQUE(loop->input->words + loop->input->count);
    const uint64_t *increments = OPAQUE(loop->input->increments + loop->input->count);
    struct cell_step *steps = keeps_steps ? loop->input->steps + loop->input->count : NULL;
    ptrdiff_t index = (ptrdiff_t)loop->index - loop->input->count;
    struct position at = position_of(loop);
    flow_word exit_bits = OPAQUE(FLOW_EXIT_BITS);
    flow_word word = words[index];
    while (enter(loop, &at, cell, index)) {
        cell->counts += increments[index];
        if (keeps_steps)
            steps[index] = cell->step;
        at.before = word & exit_bits;
        if (++index == 0)
            break;
        index = OPAQUE(index);
        word = words[index];
        if (SELDOM(flow_word_is_event(word))) {
            cell = index < -1 ? find_across_code(loop, words + index, at.before, at.node) : NULL;
            if (!cell || !fits(loop, at.top, cell))
                break;
            word = words[++index];
            continue;
        }
        flow_word key = at.before | (word & ~exit_bits);
        cell = &cells[cell_cache_index(at.node, key, mask)];
        /* The compiler would otherwise go on with the cell's copy of the node, and wait for it. */
        if (G_UNLIKELY(cell->words != key || cell->from != OPAQUE(at.node)))
            break;
    }
    loop->index = (uint32_t)(loop->input->count + index);
    move_to(loop, at);
}

/* Each is a function of its own, or the compiler would run out of registers in the loop. */
static HOT_LOOP void take_cells_and_steps(struct loop *loop, struct cell *cell)
{
    take_cells(loop, cell, true);
}

static HOT_LOOP void take_cells_only(struct loop *loop, struct cell *cell)
{
    take_cells(loop, cell, false);
}

/* Takes one word, whose cell prepare() has given. */
ALWAYS_INLINE void take_cell(struct loop *loop, struct cell *cell)
{
    const struct fast_words *input = loop->input;
    struct position at = position_of(loop);
    enter(loop, &at, cell, offset_of(loop, loop->index));
    cell->counts += input->increments[loop->index];
    if (input->steps)
        input->steps[loop->index] = cell->step;
    at.before = input->words[loop->index++] & FLOW_EXIT_BITS;
    move_to(loop, at);
}

/* Most contexts of a real program run once, and briefly. A cell for one would never be found. */
static inline bool is_new(const struct graph *graph, uint32_t node)
{
    struct node_counts counts = counts_read(&graph->counts, node);
    return counts.calls <= 1 && counts.instructions < NEW_CONTEXT_INSTRUCTIONS && !graph->is_paused;
}

/* Takes plain steps from new contexts within one mapping, and counts them without cells. */
static HOT_LOOP void take_new_contexts(struct loop *loop)
{
    struct graph *graph = &loop->follow->graph;
    const struct fast_words input = *loop->input;
    const struct tree_code *code = loop->follow->code;
    struct position at = position_of(loop);
    size_t index = loop->index;
    for (; index < input.count && is_new(graph, at.node); index++) {
        flow_word word = input.words[index];
        if (flow_word_is_event(word))
            break;
        if (index + PREFETCHED_WORDS < input.count)
            prefetch_links(graph->links, input.words + index);
        const struct link *link =
            links_between(graph->links, link_words(at.before, word), &code->linked, &code->linked);
        if (G_UNLIKELY(!link || tree_is_nearly_full(&graph->tree)) ||
            (link->effect == EFFECT_RETURN && loop->top == loop->frames))
            break;
        uint32_t return_tag = return_tag_of(link, code);
        struct cell_step step = find_step(loop, at.node, link, code, return_tag);
        if (G_UNLIKELY(step.to == NO_CONTEXT))
            break;
        if (link->effect == EFFECT_RETURN)
            (--loop->top)->returned |= stack_bit_of_tag(return_tag);
        else if (link->effect == EFFECT_CALL)
            *++loop->top = (struct quick_frame){at.node, return_tag, 0,
                                                call_of(at.before, offset_of(loop, index))};
        else if (step.details & CELL_LEAVES)
            note_exit(loop,
                      (struct lasting_step){at.before, at.node, (uint16_t)offset_of(loop, index),
                                            .step = step},
                      loop->top);
        graph_count(graph, (struct link_count){step.to, link->number, 1},
                    (struct node_counts){(step.details & CELL_ENTERS) != 0,
                                         flow_word_instructions(word),
                                         input.increments[index] >> 32});
        if (input.steps)
            input.steps[index] = step;
        at = (struct position){loop->top, step.to, word & FLOW_EXIT_BITS};
    }
    loop->index = (uint32_t)index;
    move_to(loop, at);
}

/* Goes back from the last word, through the frames that are left and the exits within them. */
static void list_lasting_steps(const struct loop *loop, struct lasting_steps *lasting)
{
    struct lasting_step *out = lasting->list + G_N_ELEMENTS(lasting->list);
    const struct quick_frame *frame = loop->top;
    const struct lasting_step *exit = loop->next_exit;
    uint32_t node = loop->follow->node;
    while (frame > loop->frames || exit > loop->exits) {
        if (exit == loop->exits ||
            (frame > loop->frames && (uint16_t)frame->call > exit[-1].index)) {
            *--out = (struct lasting_step){frame->call, frame->context, (uint16_t)frame->call,
                                           .step = {node, 1U << CELL_DEPTH_SHIFT | CELL_ENTERS}};
            frame--;
        } else if ((--exit)->depth == (const char *)frame - (const char *)loop->frames) {
            *--out = *exit;
        } else {
            continue;
        }
        out->index = (uint16_t)(out->index + loop->input->count);
        node = out->from;
    }
    lasting->first = (uint32_t)(out - lasting->list);
}

HOT_LOOP uint32_t fast_path_follow(struct follow_state *follow, const struct fast_words *input)
{
    struct loop loop;
    loop.follow = follow;
    loop.input = input;
    loop.index = 0;
    loop.evicted_count = 0;
    loop.next_exit = loop.exits;
    loop.top = loop.frames;
    loop.frames[0] = (struct quick_frame){.returned = follow->state.stack.top->returned};
    find_room(&loop);
    for (struct cell *cell = NULL; loop.index < input->count && (cell = prepare(&loop));) {
        /* New cells come in long rows, when a thread meets new code. */
        if (cell->counts == 0) {
            take_cell(&loop, cell);
            if (is_new(&follow->graph, follow->node))
                take_new_contexts(&loop);
            continue;
        }
        if (input->steps)
            take_cells_and_steps(&loop, cell);
        else
            take_cells_only(&loop, cell);
        follow->code = follow->last_code = tree_code_of(&follow->graph.tree, follow->node);
    }
    count_evicted(&loop);
    follow->graph.has_unflushed_cells = true;
    if (input->lasting)
        list_lasting_steps(&loop, input->lasting);
    make_frames_real(&loop);
    follow->state.stack.context = follow->node;
    return loop.index;
}
