#include "daemon/decode/engine/timestamp_places.h"

#include <string.h>

typedef uint16_t eight_indexes __attribute__((vector_size(16)));

/* What had run by the end of each decision. Entry 0 is for the origin itself. */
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
static void find_places(struct places *places, const struct timestamp_origin *origin,
                        uint32_t decisions)
{
    uint32_t instructions = origin->instructions;
    places->words[0] = places->ends[0] = 0;
    places->instructions[0] = instructions;
    uint16_t begun = 0;
    for (uint32_t next = 1; next <= decisions;) {
        flow_word word = origin->word[begun++];
        if (flow_word_is_event(word))
            continue;
        const struct run *run = flow_run(word);
        eight_indexes words = (eight_indexes){0} + begun;
        for (unsigned i = 0; i < RUN_MAX_BLOCKS; i += 8)
            memcpy(places->words + next + i, &words, sizeof words);
        memcpy(places->ends + next, run->ends, sizeof run->ends);
        places->instructions[begun] = instructions;
        instructions += flow_word_instructions(word);
        next += run->reported;
    }
}

uint32_t timestamp_places_find_all(const struct flow_cursor *cursor,
                                   const struct timestamp_origin *origin, uint32_t end,
                                   struct timestamp_list list)
{
    uint32_t count = list.decisions[list.count - 1] <= end ? list.count : 0;
    while (count < list.count && list.decisions[count] <= end)
        count++;
    if (count == 0)
        return 0;
    struct places *places = own_places();
    uint32_t first_decision = origin->decisions;
    find_places(places, origin, list.decisions[count - 1] - first_decision);
    uint32_t first_word = (uint32_t)(origin->word - cursor->first);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t decision = list.decisions[i] - first_decision;
        uint32_t begun = places->words[decision];
        list.stamps[i].instructions = places->instructions[begun] + places->ends[decision];
        list.stamps[i].words = first_word + begun;
    }
    return count;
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
                                  const struct timestamp_pause *pauses, struct flow_stamp *stamps,
                                  uint32_t count)
{
    /* Nothing else reads these runs, so each is a cache miss. */
    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t back = 1; back <= MIN(2, pauses[i].words); back++) {
            flow_word word = cursor->first[pauses[i].words - back];
            if (!flow_word_is_event(word))
                __builtin_prefetch(flow_run(word));
        }
    }
    for (uint32_t i = 0; i < count; i++)
        find_paused(cursor->first, pauses[i], &stamps[i]);
}
