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

void timestamp_places_find_one(const struct flow_cursor *cursor, uint32_t decisions_after,
                               struct flow_stamp *stamp)
{
    const flow_word *end = cursor->out;
    uint32_t instructions = (uint32_t)cursor->counts.instructions;
    /* It lies straight after a decision, so what comes between two decisions is after it. */
    for (bool is_found = decisions_after == 0; !is_found;) {
        flow_word word = end[-1];
        const struct run *run = flow_word_is_event(word) ? NULL : flow_run(word);
        is_found = run && run->reported > decisions_after;
        instructions -= flow_word_instructions(word);
        if (is_found)
            instructions += run->ends[run->reported - decisions_after - 1];
        else
            end--, decisions_after -= run ? run->reported : 0;
    }
    stamp->instructions = instructions;
    stamp->words = (uint32_t)(end - cursor->first);
}
