#include "daemon/decode/engine/run_loop.h"

#include "daemon/base/hot_loop.h"
#include "daemon/decode/engine/run_cache.h"
#include "daemon/decode/engine/timestamp_places.h"

#include <string.h>

enum {
    /*
     * With a return stack, decisions go on past each return. Those are of no use to the lookup, and
     * only multiply its keys, so it is given fewer.
     */
    MAX_DECISIONS_WITH_RETURNS = 14,
    /* With a timestamp for more decisions than this, the loop pauses at each. */
    SPARSE_DECISIONS = 32,
    LOOP_RANGES = 4,
    RETURN_SLOTS = 2 * RETURN_STACK_MAX_SIZE,
    ROUND_WORDS = RUN_CACHE_MAX_WORDS + 1,
    RESERVED_WORDS = 4096,
};

/* One move, where memcpy() would make two. */
typedef flow_word entry_words
    __attribute__((vector_size(8 * RUN_CACHE_MAX_WORDS), aligned(8), may_alias));

/* As much of a range as a round needs. */
struct loop_range {
    uint64_t start;
    uint64_t size; /* 0 if it is unused */
    uint64_t key;  /* its part of one */
    struct known_range *known;
};

/* All that the loop keeps, apart from what it has in registers. */
struct loop {
    struct follower *follower;
    const struct batch *batch;
    struct run_cache *cache;
    uint32_t end; /* of the decisions that it may take */
    flow_word *out_end;

    /* Code goes back and forth between a few libraries. */
    struct loop_range ranges[LOOP_RANGES];
    const struct loop_range *range;
    unsigned oldest_range;

    /* These are up to date whenever the loop stops. */
    struct batch_progress done;
    enum run_ending ending; /* of the last run */
    uint64_t next;          /* as in struct cached_runs, but not relative */

    /* The timestamps at which it pauses, by their decisions. */
    const uint16_t *places;
    uint32_t place_count;
    uint32_t pause_count;
    struct timestamp_pause pauses[BATCH_MAX_DECISIONS / SPARSE_DECISIONS];

    /* The return stack, with its addresses as targets of the batch. */
    size_t top;
    size_t depth;
    uint64_t returns[RETURN_SLOTS];
};

/* What the rounds that are being taken have done. */
struct rounds {
    const struct batch *batch;
    struct cached_runs *entries;
    size_t mask;
    const struct loop_range *range;
    flow_word *out;
    size_t at;       /* the next decision */
    size_t target;   /* the next target */
    uint64_t counts; /* as in struct cached_runs */
};

ALWAYS_INLINE struct rounds begin_rounds(const struct loop *loop)
{
    return (struct rounds){loop->batch,
                           loop->cache->entries,
                           loop->cache->mask,
                           loop->range,
                           loop->follower->cursor->out,
                           loop->done.decisions,
                           loop->done.targets,
                           0};
}

ALWAYS_INLINE void end_rounds(struct loop *loop, const struct rounds *rounds)
{
    struct flow_cursor *cursor = loop->follower->cursor;
    cursor->out = rounds->out;
    cursor->counts.instructions += (uint32_t)rounds->counts;
    cursor->counts.branches += rounds->counts >> 32;
    loop->range = rounds->range;
    loop->done.decisions = (uint32_t)rounds->at;
    loop->done.targets = (uint32_t)rounds->target;
}

/* Notes each timestamp that the rounds have reached. Returns the next one's decision, or `end`. */
ALWAYS_INLINE size_t note_pauses(struct loop *loop, const struct rounds *rounds, size_t end)
{
    const struct flow_cursor *cursor = loop->follower->cursor;
    for (; loop->pause_count < loop->place_count; loop->pause_count++) {
        size_t place = loop->places[loop->pause_count];
        if (place > rounds->at)
            return MIN(place, end);
        loop->pauses[loop->pause_count] =
            (struct timestamp_pause){{(uint32_t)(cursor->counts.instructions + rounds->counts),
                                      (uint32_t)(rounds->out - cursor->first)},
                                     (uint32_t)(rounds->at - place)};
    }
    return end;
}

/* Whether the rounds are still before `end`. Until `pause`, that needs no closer look. */
ALWAYS_INLINE bool goes_on(struct loop *loop, const struct rounds *rounds, size_t *pause,
                           size_t end)
{
    return !SELDOM(rounds->at >= *pause) || rounds->at < (*pause = note_pauses(loop, rounds, end));
}

static struct loop_range *add_range(struct loop *loop, struct known_range *known)
{
    if (!run_cache_knows_tag(loop->cache, known->tag))
        known->tag = run_cache_tag(loop->cache, &known->range, &loop->follower->setup);
    for (struct loop_range *old = loop->ranges; old < loop->ranges + LOOP_RANGES; old++) {
        if (old->size > 0 && !run_cache_knows_tag(loop->cache, old->known->tag))
            old->size = 0;
    }
    struct loop_range *range = NULL;
    do {
        range = &loop->ranges[loop->oldest_range++ % LOOP_RANGES];
    } while (range == loop->range);
    *range = (struct loop_range){known->range.start, known->range.size,
                                 (uint64_t)known->tag << RUN_KEY_TAG_SHIFT |
                                     (uint64_t)loop->batch->modes[0] << RUN_KEY_MODE_SHIFT,
                                 known};
    return range;
}

/* NULL if the loop has no range with the address. */
ALWAYS_INLINE const struct loop_range *find_range(const struct loop *loop,
                                                  const struct rounds *rounds, uint64_t start)
{
    if (G_LIKELY(start - rounds->range->start < rounds->range->size))
        return rounds->range;
    const struct loop_range *found = NULL;
#pragma GCC unroll 4
    for (const struct loop_range *range = loop->ranges; range < loop->ranges + LOOP_RANGES; range++)
        found = start - range->start < range->size ? range : found;
    return found;
}

/* The key for the next `count` decisions. */
ALWAYS_INLINE uint64_t key_of(const struct rounds *rounds, const struct loop_range *range,
                              uint64_t start, size_t count)
{
    uint32_t bits = 0;
    memcpy(&bits, rounds->batch->decisions + rounds->at / 8, sizeof bits);
    uint32_t wanted = GUINT32_FROM_LE(bits) >> rounds->at % 8 & ((1U << count) - 1);
    uint64_t decisions = wanted | 1U << OPAQUE(count);
    return (range->key + (start - range->start)) | decisions << RUN_KEY_DECISIONS_SHIFT;
}

ALWAYS_INLINE struct cached_runs *slot_of(const struct rounds *rounds, uint64_t key)
{
    return run_cache_slot(rounds->entries, rounds->mask, key);
}

ALWAYS_INLINE void append(struct rounds *rounds, const struct loop_range *range,
                          const struct cached_runs *found)
{
    if (G_UNLIKELY(range != rounds->range)) {
        *rounds->out++ = range->known->event;
        rounds->range = range;
    }
    *(entry_words *)rounds->out = *(const entry_words *)found->words;
    rounds->out += found->word_count;
    rounds->counts += found->counts;
}

/* They are written whether or not they are kept, to spare a branch. */
ALWAYS_INLINE void push_calls(struct loop *loop, size_t top, const struct cached_runs *found,
                              uint64_t start)
{
    for (unsigned i = 0; i < RUN_CACHE_MAX_CALLS; i++)
        loop->returns[(top + 1 + i) % RETURN_SLOTS] = start + found->returns[i];
}

/*
 * Takes one round of any kind, and fills the cache for it. Returns false if the follower is needed.
 */
static bool take_round(struct loop *loop)
{
    struct follower *follower = loop->follower;
    struct rounds rounds = begin_rounds(loop);
    const struct batch_list *targets = &loop->batch->targets;
    bool is_open = loop->ending != ENDS_IN_CODE;
    bool has_target = targets->decisions[rounds.target] == rounds.at;
    bool pops = is_open && !has_target;
    uint64_t start = has_target ? batch_target(loop->batch, rounds.target++)
                     : pops     ? loop->returns[loop->top % RETURN_SLOTS]
                                : loop->next;
    if ((pops && loop->depth == 0) || (!is_open && start != loop->next) ||
        rounds.out >= loop->out_end)
        return false;
    const struct loop_range *range = find_range(loop, &rounds, start);
    struct known_range *known = range ? NULL : flow_cursor_find_used_range(follower->cursor, start);
    if (!range && !known)
        return false;
    range = range ?: add_range(loop, known);
    size_t most = follower->returns.size > 0 ? MAX_DECISIONS_WITH_RETURNS : RUN_CACHE_MAX_DECISIONS;
    uint64_t key = key_of(&rounds, range, start,
                          MIN(MIN(targets->decisions[rounds.target], loop->end) - rounds.at, most));
    struct cached_runs *found = slot_of(&rounds, key);
    if (found->key != key &&
        !run_cache_fill(loop->cache, found, key,
                        &(struct run_source){loop->batch, &range->known->range, &follower->setup}))
        return false;

    append(&rounds, range, found);
    rounds.at += found->decision_count;
    note_pauses(loop, &rounds, 0);
    end_rounds(loop, &rounds);
    /* The unit pops a target that it has left out before it pushes an indirect call. */
    size_t top = loop->top - pops;
    if (loop->ending == ENDS_IN_CALL)
        loop->returns[++top % RETURN_SLOTS] = loop->next;
    push_calls(loop, top, found, start);
    top += found->call_count;
    loop->depth = MIN(loop->depth + top - loop->top, follower->returns.size);
    loop->top = top;
    loop->ending = found->ending & ~ENDS_EARLY;
    loop->next = start + found->next;
    return true;
}

/*
 * The next two take the usual rounds, as take_round() would, until they have reached or passed the
 * decision `end`. They stop at a miss in the cache. Whole keys must fit before the loop's end.
 */

/*
 * Without a return stack, the decisions between two targets usually end just at an indirect branch.
 * So where a round will end is known in advance, and the next need not wait for its lookup.
 */
static HOT_LOOP void take_rounds_by_targets(struct loop *loop, size_t end)
{
    struct rounds rounds = begin_rounds(loop);
    size_t pause = note_pauses(loop, &rounds, end);
    const uint16_t *targets = rounds.batch->targets.decisions;
    bool is_open = loop->ending != ENDS_IN_CODE;
    if (is_open != (targets[rounds.target] == rounds.at))
        return;
    uint64_t start = is_open ? batch_target(rounds.batch, rounds.target++) : loop->next;
    do {
        const struct loop_range *range = find_range(loop, &rounds, start);
        if (G_UNLIKELY(!range))
            break;
        size_t count = targets[rounds.target] - rounds.at;
        const struct cached_runs *found = NULL;
        if (G_UNLIKELY(count > RUN_CACHE_MAX_DECISIONS)) {
            uint64_t key = key_of(&rounds, range, start, RUN_CACHE_MAX_DECISIONS);
            found = slot_of(&rounds, key);
            if (G_UNLIKELY(found->key != key || found->ending != ENDS_IN_CODE))
                break;
            rounds.at += RUN_CACHE_MAX_DECISIONS;
            start += found->next;
        } else {
            uint64_t key = key_of(&rounds, range, start, count);
            found = slot_of(&rounds, key);
            if (G_UNLIKELY(found->key != key || found->ending - 1U >= ENDS_IN_CALL))
                break;
            rounds.at += count;
            start = batch_target(rounds.batch, rounds.target++);
        }
        append(&rounds, range, found);
    } while (goes_on(loop, &rounds, &pause, end));
    if (rounds.at == loop->done.decisions)
        return;
    is_open = rounds.target > 0 && targets[rounds.target - 1] == rounds.at;
    /* Only a return stack cares whether the branch is a call. */
    loop->ending = is_open ? ENDS_IN_BRANCH : ENDS_IN_CODE;
    loop->next = start;
    rounds.target -= is_open;
    end_rounds(loop, &rounds);
}

static HOT_LOOP void take_rounds_with_returns(struct loop *loop, size_t end)
{
    struct rounds rounds = begin_rounds(loop);
    size_t pause = note_pauses(loop, &rounds, end);
    const uint16_t *targets = rounds.batch->targets.decisions;
    size_t most_depth = loop->follower->returns.size;
    size_t top = loop->top;
    size_t depth = loop->depth;
    enum run_ending ending = loop->ending;
    uint64_t next = loop->next;
    do {
        uint64_t start = next;
        size_t target = rounds.target;
        size_t pops = 0;
        if (targets[target] == rounds.at) {
            start = batch_target(rounds.batch, target++);
            if (G_UNLIKELY(ending == ENDS_IN_CODE))
                break;
        } else if (ending != ENDS_IN_CODE) {
            start = loop->returns[top % RETURN_SLOTS];
            pops = 1;
            if (G_UNLIKELY(depth == 0))
                break;
        }
        const struct loop_range *range = find_range(loop, &rounds, start);
        if (G_UNLIKELY(!range))
            break;
        uint64_t key = key_of(&rounds, range, start,
                              MIN(targets[target] - rounds.at, MAX_DECISIONS_WITH_RETURNS));
        const struct cached_runs *found = slot_of(&rounds, key);
        if (G_UNLIKELY(found->key != key))
            break;
        append(&rounds, range, found);
        rounds.at += found->decision_count;
        rounds.target = target;
        top -= pops;
        depth -= pops;
        if (G_UNLIKELY(ending == ENDS_IN_CALL)) {
            loop->returns[++top % RETURN_SLOTS] = next;
            depth++;
        }
        push_calls(loop, top, found, start);
        top += found->call_count;
        depth = MIN(depth + found->call_count, most_depth);
        ending = found->ending & ~ENDS_EARLY;
        next = start + found->next;
    } while (goes_on(loop, &rounds, &pause, end));
    loop->top = top;
    loop->depth = depth;
    loop->ending = ending;
    loop->next = next;
    end_rounds(loop, &rounds);
}

/* Takes rounds until it has reached its end, or needs the follower. */
static void take_rounds(struct loop *loop)
{
    struct rounds none = begin_rounds(loop);
    note_pauses(loop, &none, 0);
    size_t last_whole = loop->end - MIN(loop->end, RUN_CACHE_MAX_DECISIONS);
    do {
        /* A round takes at least one decision. */
        size_t room = (size_t)MAX(loop->out_end - loop->follower->cursor->out, 0) / ROUND_WORDS;
        size_t usual_end = MIN(last_whole, loop->done.decisions + room);
        if (loop->done.decisions < usual_end && loop->follower->returns.size > 0)
            take_rounds_with_returns(loop, usual_end);
        else if (loop->done.decisions < usual_end)
            take_rounds_by_targets(loop, usual_end);
    } while (loop->done.decisions < loop->end && take_round(loop));
}

static uint32_t count_up_to(const uint16_t *places, uint32_t count, uint32_t decision)
{
    uint32_t passed = count > 0 && places[count - 1] <= decision ? count : 0;
    while (passed < count && places[passed] <= decision)
        passed++;
    return passed;
}

/*
 * Takes all the rounds that it can, and as many of the next `count` timestamps as are among them.
 */
static void take_all(struct loop *loop, uint32_t count)
{
    struct flow_cursor *cursor = loop->follower->cursor;
    struct timestamp_origin origin = {
        {(uint32_t)cursor->counts.instructions, (uint32_t)(cursor->out - cursor->first)},
        loop->done.decisions};
    bool is_sparse = count * SPARSE_DECISIONS < loop->end - loop->done.decisions;
    loop->places = loop->batch->timestamps.decisions + loop->done.timestamps;
    loop->place_count = is_sparse ? count : 0;
    loop->pause_count = 0;
    take_rounds(loop);
    uint32_t passed = count_up_to(loop->places, count, loop->done.decisions);
    if (passed == 0)
        return;
    struct placed_timestamps timestamps = {passed, loop->batch->counters + loop->done.timestamps,
                                           loop->places, NULL};
    if (flow_writer_has_clock(loop->follower->writer))
        timestamps.places =
            is_sparse ? timestamp_places_find_paused(cursor, loop->pauses, loop->places, passed)
                      : timestamp_places_find_all(cursor, origin, loop->places[passed - 1]);
    flow_writer_add_plain_timestamps(loop->follower->writer, &timestamps);
    loop->done.timestamps += passed;
}

static bool may_begin(struct follower *follower)
{
    if (follower->where == WHERE_AFTER_BLOCK) {
        flow_word last = follower->cursor->out[-1];
        if (!flow_ends_taken(last) && !flow_last_block(last)->may_fall_through)
            return false;
        follower_settle(follower);
    } else if (follower->setup.arrive) {
        return false; /* some packet has come since the last block, and the hook may be waiting */
    }
    if (!flow_writer_may_append(follower->writer) ||
        (follower->returns.size > 0 && follower->returns_are_paused))
        return false;
    uint64_t expected = flow_writer_next_ip(follower->writer);
    return follower->where == WHERE_AFTER_BRANCH
               ? expected == 0
               : follower->where == WHERE_KNOWN &&
                     (expected == 0 || expected == follower->next.address);
}

/* Returns false if some address is of a mode that the batch does not have. */
static bool load(struct loop *loop, const struct follower *follower)
{
    bool is_open = follower->where == WHERE_AFTER_BRANCH;
    loop->ending = !is_open                    ? ENDS_IN_CODE
                   : follower->call_is_pending ? ENDS_IN_CALL
                                               : ENDS_IN_BRANCH;
    bool fits = batch_target_of(loop->batch, is_open ? follower->after_branch : follower->next,
                                &loop->next);
    loop->top = loop->depth = follower->returns.depth;
    loop->returns[0] = 0;
    struct code_address entry;
    for (unsigned i = 0; return_stack_peek(&follower->returns, i, &entry); i++)
        fits &= batch_target_of(loop->batch, entry, &loop->returns[loop->top - i]);
    return fits;
}

static void store(const struct loop *loop, struct follower *follower)
{
    flow_cursor_enter_range(follower->cursor, loop->range->known);
    follower->where = WHERE_AFTER_BLOCK;
    follower->call_is_pending = false;
    return_stack_keep(&follower->returns, 0);
    for (size_t i = loop->depth; i-- > 0;)
        return_stack_push(
            &follower->returns,
            batch_address_of(loop->batch, loop->returns[(loop->top - i) % RETURN_SLOTS]));
}

void run_loop_follow(struct follower *follower, const struct batch *batch,
                     struct batch_progress *done)
{
    struct loop loop;
    loop.batch = batch;
    if (done->decisions == batch->decision_count || !may_begin(follower) || !load(&loop, follower))
        return;
    uint32_t plain_end = done->timestamps;
    if (!batch->timestamps_go_back)
        plain_end += (uint32_t)flow_writer_count_plain_timestamps(
            follower->writer, batch->counters + plain_end, batch->timestamps.count - plain_end);
    loop.end = MIN(batch->timestamps.decisions[plain_end], batch->decision_count);
    flow_writer_reserve(follower->writer, RESERVED_WORDS);
    struct flow_cursor *cursor = follower->cursor;
    loop.out_end = cursor->out + RESERVED_WORDS - ROUND_WORDS;
    loop.follower = follower;
    loop.cache = run_cache_get();
    loop.done = *done;
    memset(loop.ranges, 0, sizeof loop.ranges);
    loop.range = NULL;
    loop.oldest_range = 0;
    loop.range = add_range(&loop, cursor->located);
    take_all(&loop, plain_end - done->timestamps);
    if (loop.done.decisions > done->decisions)
        store(&loop, follower);
    *done = loop.done;
}
