/*
 * A thread that runs the made-up program at random. Its history says what it did, block by block.
 * The same history can be written as flow in many ways, which differ only in their runs.
 */
#pragma once

#include "daemon/replay/step.h"
#include "tests/unit/made_up_program.h"

enum {
    HISTORY_START = 1000000, /* its time */
    HISTORY_MAX_DEPTH = 700,
    KERNEL_CODE = 3,
};

static const struct thread history_thread = {.pid = 7, .tid = 7, .cpu = NO_ID};
static const struct name history_comm = {"test", "test", 4};
static struct dso library = {.path = {"/library", "/library", sizeof "/library" - 1}};

/* The program is mapped twice, and two more files have the same image. */
static const struct flow_code history_codes[] = {
    {&program, LOAD_ADDRESS, false},
    {&program, 2 * LOAD_ADDRESS, false},
    {&library, 3 * LOAD_ADDRESS, false},
    [KERNEL_CODE] = {&library, UINT64_C(0xffff800000000000), true},
};

struct happening {
    enum happening_type {
        RAN_BLOCK,
        TOOK_EXCEPTION,
        READ_CLOCK,
        SAMPLED_STACK,
        /* Each of the rest ends an execution. */
        ENDED_CHUNK,
        SWITCHED_OUT,
        PAUSED,
        LOST_TRACE,
        RAN_MISSING_CODE,
    } type;
    int64_t time;
    const struct flow_code *code;
    const struct block *block; /* that ran, or else that is next */
    bool taken;
    struct unwound *sample;
};

/* Each `odds` is one block in how many has that, or 0 for never. */
struct history_shape {
    int blocks;
    int stamp_odds;
    int stall_odds; /* but this is one timestamp in how many is seconds late */
    int upset_odds; /* of exceptions, gaps, stray returns and so on */
    int depth;      /* that its calls tend towards, and then back from */
};

struct spot {
    int code;
    char function;
    int slot;
    bool is_interrupted;
};

struct historian {
    struct history_shape shape;
    GRand *random;
    GArray *history;
    int64_t time;
    struct spot at;
    struct spot callers[HISTORY_MAX_DEPTH + 1];
    int depth;
    bool is_returning;
    struct spot setjmp; /* where some call has returned to, while its caller still runs */
    int setjmp_depth;   /* -1 if there is none */
    struct spot fiber[HISTORY_MAX_DEPTH + 1]; /* the callers on the thread's other stack */
    int fiber_depth;
    uint8_t habits[FUNCTIONS][SLOTS]; /* so that the same paths come again */
};

static inline int pick(const struct historian *historian, int end)
{
    return g_rand_int_range(historian->random, 0, end);
}

static inline bool happens(const struct historian *historian, int odds)
{
    return odds > 0 && pick(historian, odds) == 0;
}

static inline struct happening *note(struct historian *historian, enum happening_type type,
                                     enum ending ending)
{
    struct spot at = historian->at;
    struct happening happening = {type, historian->time, &history_codes[at.code],
                                  .block = block_at(at.function, at.slot, ending)};
    g_array_append_val(historian->history, happening);
    return &g_array_index(historian->history, struct happening, historian->history->len - 1);
}

static inline struct spot spot_after(struct spot spot)
{
    return spot.slot + 1 < SLOTS ? (struct spot){spot.code, spot.function, spot.slot + 1, false}
                                 : (struct spot){spot.code, (char)(spot.function + 1), 0, false};
}

static inline struct spot callee_for(const struct historian *historian, int habit)
{
    int code = historian->at.code == KERNEL_CODE ? KERNEL_CODE
               : habit % 3 == 0                  ? pick(historian, KERNEL_CODE)
                                                 : historian->at.code;
    return (struct spot){code, (char)('a' + habit / 8 % FUNCTIONS), 0, false};
}

static inline enum ending choose_ending(struct historian *historian, int habit)
{
    static const enum ending endings[] = {CALLS,    RETURNS,  JUMPS,    GOES_ON,
                                          MAY_JUMP, MAY_JUMP, MAY_JUMP, MAY_JUMP};
    if (historian->depth == 0 || historian->depth >= historian->shape.depth)
        historian->is_returning = historian->depth > 0;
    enum ending ending = endings[habit % G_N_ELEMENTS(endings)];
    if (ending <= RETURNS && !happens(historian, 4))
        ending = historian->is_returning ? RETURNS : CALLS;
    bool is_last = historian->at.function == 'a' + FUNCTIONS - 1 && historian->at.slot == SLOTS - 1;
    if (is_last || (ending == RETURNS && historian->depth == 0) ||
        (ending == CALLS && historian->depth >= HISTORY_MAX_DEPTH))
        return JUMPS;
    return ending == RETURNS && historian->callers[historian->depth - 1].is_interrupted
               ? RETURNS_FROM_EXCEPTION
               : ending;
}

static inline void run_block(struct historian *historian)
{
    struct spot at = historian->at;
    int habit = happens(historian, 5) ? pick(historian, 256)
                                      : historian->habits[at.function - 'a'][at.slot];
    enum ending ending = choose_ending(historian, habit);
    bool taken = ending == MAY_JUMP ? (habit & 8) != 0 : ending != GOES_ON;
    note(historian, RAN_BLOCK, ending)->taken = taken;
    if (ending == CALLS)
        historian->callers[historian->depth++] = spot_after(at);
    if (!taken)
        historian->at = spot_after(at);
    else if (ending == MAY_JUMP)
        historian->at.slot = jump_target(at.slot);
    else if (ending == CALLS || ending == JUMPS)
        historian->at = callee_for(historian, habit);
    else
        historian->at = historian->callers[--historian->depth];
    if (historian->depth < historian->setjmp_depth)
        historian->setjmp_depth = -1;
    if (ending == RETURNS && historian->setjmp_depth < 0) {
        historian->setjmp = historian->at;
        historian->setjmp_depth = historian->depth;
    }
}

static inline void long_jump(struct historian *historian)
{
    note(historian, RAN_BLOCK, LONG_JUMPS)->taken = true;
    historian->at = historian->setjmp;
    historian->depth = MIN(historian->depth, historian->setjmp_depth);
    historian->setjmp_depth = -1;
}

/* It calls g, which returns to its caller on the other stack. */
static inline void switch_fibers(struct historian *historian)
{
    note(historian, RAN_BLOCK, CALLS)->taken = true;
    historian->callers[historian->depth++] = spot_after(historian->at);
    historian->at = (struct spot){historian->at.code, 'g', 0, false};
    note(historian, RAN_BLOCK, LONG_JUMPS)->taken = true;
    int depth = historian->fiber_depth;
    for (int i = 0; i < MAX(depth, historian->depth); i++) {
        struct spot spot = historian->callers[i];
        historian->callers[i] = historian->fiber[i];
        historian->fiber[i] = spot;
    }
    historian->fiber_depth = historian->depth;
    historian->depth = MAX(depth - 1, 0);
    historian->at = depth > 0 ? historian->callers[depth - 1] : (struct spot){0, 'c', 0, false};
    historian->setjmp_depth = -1;
}

/* A branch that skips frames, or that leads anywhere. */
static inline void stray(struct historian *historian)
{
    static const enum ending endings[] = {CALLS, RETURNS, JUMPS, LONG_JUMPS};
    note(historian, RAN_BLOCK, endings[pick(historian, G_N_ELEMENTS(endings))])->taken = true;
    for (int left = pick(historian, 4); left > 0 && historian->depth > 0; left--)
        historian->at = historian->callers[--historian->depth];
    if (happens(historian, 2))
        historian->at.slot = pick(historian, SLOTS);
    if (happens(historian, 4))
        historian->at.function = (char)('a' + pick(historian, FUNCTIONS));
}

static inline struct place place_of_spot(struct spot spot)
{
    return flow_block_start(&history_codes[spot.code], block_at(spot.function, spot.slot, JUMPS));
}

static inline void sample_stack(struct historian *historian)
{
    struct unwound *sample = g_atomic_rc_box_new0(struct unwound);
    sample->position = historian->time;
    sample->rooted = true;
    sample->frames = g_array_new(false, false, sizeof(struct unwound_frame));
    for (int i = historian->depth; i >= 0; i--) {
        bool is_top = i == historian->depth;
        struct unwound_frame frame = {place_of_spot(is_top ? historian->at : historian->callers[i]),
                                      .call_size = is_top ? 0 : INSTRUCTION_SIZE, true};
        if (!frame.place.privileged || is_top)
            g_array_append_val(sample->frames, frame);
    }
    note(historian, SAMPLED_STACK, JUMPS)->sample = sample;
}

static inline void read_clock(struct historian *historian)
{
    while (happens(historian, historian->shape.stamp_odds)) {
        historian->time += 1 + pick(historian, 8 * historian->shape.stamp_odds);
        if (happens(historian, historian->shape.stall_odds))
            historian->time += (int64_t)g_rand_int(historian->random) << pick(historian, 2);
        note(historian, READ_CLOCK, JUMPS);
    }
}

static inline void upset(struct historian *historian)
{
    int choice = pick(historian, 16);
    bool has_room = historian->depth < HISTORY_MAX_DEPTH;
    if (choice < 2 && has_room) {
        note(historian, TOOK_EXCEPTION, JUMPS);
        read_clock(historian);
        historian->callers[historian->depth] = historian->at;
        historian->callers[historian->depth++].is_interrupted = true;
        historian->at = (struct spot){KERNEL_CODE, 'b', 0, false};
    } else if (choice < 5 && historian->setjmp_depth >= 0) {
        long_jump(historian);
    } else if (choice < 7 && has_room && historian->at.slot < SLOTS - 1) {
        switch_fibers(historian);
    } else if (choice < 9) {
        stray(historian);
    } else if (choice < 11) {
        sample_stack(historian);
    } else {
        /* Another CPU's clock may be a little behind. */
        historian->time += pick(historian, 1000) - 100;
        note(historian, ENDED_CHUNK + choice - 11, JUMPS);
    }
}

static inline void clear_happening(void *happening)
{
    g_clear_pointer(&((struct happening *)happening)->sample, unwound_release);
}

/* An array of struct happening. */
static inline GArray *random_history(guint32 seed, struct history_shape shape)
{
    library.image = program.image;
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct historian historian = {shape,
                                  random,
                                  g_array_new(false, false, sizeof(struct happening)),
                                  HISTORY_START,
                                  .at.function = 'a',
                                  .setjmp_depth = -1};
    g_array_set_clear_func(historian.history, clear_happening);
    for (int i = 0; i < FUNCTIONS * SLOTS; i++)
        historian.habits[i / SLOTS][i % SLOTS] = (uint8_t)pick(&historian, 256);
    for (int i = 0; i < shape.blocks; i++) {
        if (i > 0 && happens(&historian, shape.upset_odds))
            upset(&historian);
        run_block(&historian);
        read_clock(&historian);
    }
    note(&historian, PAUSED, JUMPS);
    return historian.history;
}

/* A history as a replayer takes it. */
struct recording {
    struct flow *flow;
    GArray *steps;

    /* The rest is for writing it. */
    GRand *random; /* for where runs end; NULL if each block is one */
    struct step execution;
    bool is_in_execution;
    const struct flow_code *code;
    const struct block *blocks[RUN_MAX_BLOCKS];
    struct run_path run; /* of the last word, unless that is an event */
};

static inline void record_stamp(struct recording *recording, int64_t time, uint32_t words)
{
    struct flow *flow = recording->flow;
    flow->stamps[flow->stamp_count++] =
        (struct flow_stamp){time, (uint32_t)flow->counts.instructions, words};
}

static inline void record_event(struct recording *recording, struct flow_event event)
{
    struct flow *flow = recording->flow;
    flow->words[flow->word_count++] = flow_word_of_event(flow->event_count);
    flow->events[flow->event_count++] = event;
    recording->run.count = 0;
}

static inline void open_execution(struct recording *recording, const struct happening *first)
{
    struct flow *flow = recording->flow;
    recording->is_in_execution = true;
    recording->code = NULL;
    recording->execution.slice.execution = (struct flow_execution){
        .first = (uint32_t)flow->word_count,
        .instructions_before = (uint32_t)flow->counts.instructions,
        .stamp = (uint32_t)flow->stamp_count,
        .is_measured = true,
        .start = flow_block_start(first->code, first->block),
    };
    record_stamp(recording, first->time, (uint32_t)flow->word_count);
}

static inline bool may_extend_run(const struct recording *recording, const struct block *block)
{
    unsigned count = recording->run.count;
    const struct block *last = count > 0 ? recording->blocks[count - 1] : NULL;
    return recording->random && last && count < RUN_MAX_BLOCKS && last->conditional &&
           last->function == block->function && g_rand_int_range(recording->random, 0, 10) > 0;
}

static inline void record_block(struct recording *recording, const struct happening *ran)
{
    struct flow *flow = recording->flow;
    struct run_path *run = &recording->run;
    /* A decoder sometimes names the code again although it has not changed. */
    if (ran->code != recording->code ||
        (recording->random && g_rand_int_range(recording->random, 0, 100) == 0))
        record_event(recording, (struct flow_event){FLOW_CODE, .code = *ran->code});
    recording->code = ran->code;
    if (may_extend_run(recording, ran->block))
        run->taken |= (unsigned)flow_ends_taken(flow->words[--flow->word_count])
                      << (run->count - 1);
    else
        *run = (struct run_path){recording->blocks, 0, 0};
    recording->blocks[run->count++] = ran->block;
    flow->words[flow->word_count++] =
        flow_word_of_run(block_cache_run(&program.image->blocks, *run, &block_budget), ran->taken);
    flow->counts.instructions += ran->block->instructions;
}

static inline void end_execution(struct recording *recording, const struct happening *end)
{
    struct flow *flow = recording->flow;
    struct step *execution = &recording->execution;
    record_stamp(recording, flow->stamps[flow->stamp_count - 1].time, FLOW_CLOSING_STAMP);
    execution->slice.execution.end = (uint32_t)flow->word_count;
    g_array_append_vals(recording->steps, execution, 1);
    recording->is_in_execution = false;
    execution->begins_trace = end->type >= PAUSED;

    struct step step = {STEP_GAP, execution->cpu, .slice.view = execution->slice.view};
    struct place next = flow_block_start(end->code, end->block);
    if (end->type == SWITCHED_OUT) {
        step.type = STEP_SWITCH_OUT;
        step.slice.execution.start = next;
        execution->cpu = !execution->cpu;
    } else if (end->type == RAN_MISSING_CODE) {
        step.slice.gap = (struct flow_gap){GAP_MISSING_IMAGE, .place.ip = 0x9000};
    } else {
        step.slice.gap.reason = end->type == PAUSED ? GAP_FILTER : GAP_OVERFLOW;
    }
    if (end->type != ENDED_CHUNK)
        g_array_append_val(recording->steps, step);
}

static inline void record_happening(struct recording *recording, const struct happening *happening)
{
    if (happening->type <= TOOK_EXCEPTION && !recording->is_in_execution)
        open_execution(recording, happening);
    struct place place = flow_block_start(happening->code, happening->block);
    if (happening->type == RAN_BLOCK)
        record_block(recording, happening);
    else if (happening->type == TOOK_EXCEPTION)
        record_event(
            recording,
            (struct flow_event){FLOW_EXCEPTION, .exception = {EXCEPTION_ASYNCHRONOUS, 0, place}});
    else if (happening->type == READ_CLOCK)
        record_stamp(recording, happening->time, (uint32_t)recording->flow->word_count);
    else if (happening->type == SAMPLED_STACK)
        g_array_append_vals(recording->steps,
                            &(struct step){STEP_STACK_SAMPLE, .sample = happening->sample}, 1);
    else
        end_execution(recording, happening);
}

/* With no `random`, each block is a run by itself. It borrows the history's samples. */
static inline struct recording recording_of(const GArray *history, GRand *random)
{
    struct flow *flow = flow_new();
    flow->words = g_new0(flow_word, 2 * (size_t)history->len);
    flow->events = g_new0(struct flow_event, history->len);
    flow->stamps = g_new0(struct flow_stamp, history->len);
    struct recording recording = {
        flow, g_array_new(false, false, sizeof(struct step)), random,
        .execution = {STEP_EXECUTION, .begins_trace = true, .flow = flow,
                      .slice.view = {.thread = &history_thread, .comm = &history_comm}}};
    for (guint i = 0; i < history->len; i++)
        record_happening(&recording, &g_array_index(history, struct happening, i));
    return recording;
}

/* A copy, for a replayer to use up. */
static inline struct step recorded_step(const struct recording *recording, guint index)
{
    struct step step = g_array_index(recording->steps, struct step, index);
    if (step.sample)
        g_atomic_rc_box_acquire(step.sample);
    return step;
}

static inline void recording_clear(struct recording *recording)
{
    flow_free(recording->flow);
    g_array_unref(recording->steps);
}
