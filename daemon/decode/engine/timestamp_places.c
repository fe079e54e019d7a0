#include "daemon/decode/engine/timestamp_places.h"

#include "daemon/base/hot_loop.h"

#include <string.h>

typedef uint16_t run_indexes
    __attribute__((vector_size(2 * RUN_MAX_BLOCKS), aligned(2), may_alias));

/* What had run by the end of each of a batch's decisions, from the origin on. */
struct places {
    uint16_t words[BATCH_MAX_DECISIONS + RUN_MAX_BLOCKS + 1]; /* how many had begun */
    uint8_t ends[BATCH_MAX_DECISIONS + RUN_MAX_BLOCKS + 1]; /* instructions in the last of those */
    uint32_t instructions[TIMESTAMP_PLACES_MAX_WORDS + 1];  /* before that one, by `words` */
};

static struct places *own_places(void)
{
    static GPrivate own = G_PRIVATE_INIT(g_free);
    if (!g_private_get(&own))
        g_private_set(&own, g_new(struct places, 1));
    return g_private_get(&own);
}

/* Each run writes as many entries as any could have, and the next one overwrites the surplus. */
ALWAYS_INLINE void find_places(struct places *places, const struct timestamp_origin *origin,
                               size_t last)
{
    uint32_t instructions = origin->instructions;
    places->words[origin->decisions] = places->ends[origin->decisions] = 0;
    places->instructions[0] = instructions;
    const flow_word *words = origin->word;
    size_t begun = 0;
    for (size_t next = origin->decisions + 1; next <= last;) {
        flow_word word = words[begun++];
        if (flow_word_is_event(word))
            continue;
        const struct run *run = flow_run(word);
        *(run_indexes *)(places->words + next) = (run_indexes){0} + (uint16_t)begun;
        memcpy(places->ends + next, run->ends, sizeof run->ends);
        places->instructions[begun] = instructions;
        instructions += flow_word_instructions(word);
        next += run->reported;
    }
}

HOT_LOOP void timestamp_places_find_all(const struct flow_cursor *cursor,
                                        const struct timestamp_origin *origin,
                                        const uint16_t *decisions, struct new_stamps stamps)
{
    if (stamps.count == 0)
        return;
    struct places *places = own_places();
    struct flow_stamp *end = stamps.first + stamps.count;
    find_places(places, origin, decisions[end[-1].words]);
    uint32_t first_word = (uint32_t)(origin->word - cursor->first);
#pragma GCC unroll 2
    for (struct flow_stamp *stamp = stamps.first; stamp < end; stamp++) {
        size_t decision = decisions[stamp->words];
        uint32_t begun = places->words[decision];
        stamp->instructions = OPAQUE(places->instructions[begun] + places->ends[decision]);
        stamp->words = first_word + begun;
    }
}

/* A timestamp lies straight after a decision, so what comes between two decisions is after it. */
static void find_paused(const flow_word *words, struct timestamp_pause pause,
                        struct flow_stamp *stamp)
{
    for (bool is_found = pause.decisions_after == 0; !is_found;) {
        flow_word word = words[pause.words - 1];
        const struct run *run = flow_word_is_event(word) ? NULL : flow_run(word);
        is_found = run && run->reported > pause.decisions_after;
        pause.instructions -= flow_word_instructions(word);
        if (is_found) {
            pause.instructions += run->ends[run->reported - pause.decisions_after - 1];
        } else {
            pause.words--;
            pause.decisions_after -= run ? run->reported : 0;
        }
    }
    stamp->instructions = pause.instructions;
    stamp->words = pause.words;
}

void timestamp_places_find_paused(const struct flow_cursor *cursor,
                                  const struct timestamp_pause *pauses, struct new_stamps stamps)
{
    struct flow_stamp *end = stamps.first + stamps.count;
    /* Nothing else reads these runs, so each is a cache miss. */
    for (const struct flow_stamp *stamp = stamps.first; stamp < end; stamp++) {
        uint32_t words = pauses[stamp->words].words;
        for (uint32_t back = 1; back <= MIN(2, words); back++) {
            flow_word word = cursor->first[words - back];
            if (!flow_word_is_event(word))
                __builtin_prefetch(flow_run(word));
        }
    }
    for (struct flow_stamp *stamp = stamps.first; stamp < end; stamp++)
        find_paused(cursor->first, pauses[stamp->words], stamp);
}
