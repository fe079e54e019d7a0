#include "daemon/decode/engine/timestamp_places.h"

#include "daemon/base/hot_loop.h"

#include <string.h>

typedef uint32_t four_places
    __attribute__((vector_size(4 * sizeof(struct stamp_place)), aligned(4), may_alias));

#define FOUR_TIMES(a, b) ((four_places){a, b, a, b, a, b, a, b})

static struct stamp_place *own_places(void)
{
    static GPrivate own = G_PRIVATE_INIT(g_free);
    if (!g_private_get(&own))
        g_private_set(&own, g_new(struct stamp_place, BATCH_MAX_DECISIONS + RUN_MAX_BLOCKS + 1));
    return g_private_get(&own);
}

/* Writes the places after eight blocks of a run. `start` counts its word, but no instruction. */
ALWAYS_INLINE void write_eight(struct stamp_place *places, const four_places *start,
                               const uint8_t *ends)
{
#pragma GCC unroll 2
    for (size_t i = 0; i < 8; i += 4) {
        uint32_t four = 0;
        memcpy(&four, ends + i, sizeof four);
        four_places spread =
            ((four_places){0} + GUINT32_FROM_LE(four)) >> (four_places){0, 0, 8, 0, 16, 0, 24, 0};
        *(four_places *)(places + i) = *start + (spread & FOUR_TIMES(0xff, 0));
    }
}

/* A run writes more places than it has blocks, and the next one overwrites the surplus. */
HOT_LOOP const struct stamp_place *timestamp_places_find_all(const struct flow_cursor *cursor,
                                                             struct timestamp_origin origin,
                                                             size_t last)
{
    struct stamp_place *places = own_places();
    places[origin.decisions] = origin.place;
    const flow_word *words = cursor->first + origin.place.words;
    four_places start = FOUR_TIMES(origin.place.instructions, origin.place.words);
    for (struct stamp_place *next = places + origin.decisions + 1; next <= places + last;) {
        flow_word word = *words++;
        start += FOUR_TIMES(0, 1);
        if (flow_word_is_event(word))
            continue;
        const struct run *run = flow_run(word);
        size_t reported = run->reported;
        write_eight(next, &start, run->ends);
        if (reported > 8)
            write_eight(next + 8, &start, run->ends + 8);
        start += (uint32_t)word & FOUR_TIMES(0xff, 0);
        next += reported;
    }
    return places;
}

/* A timestamp lies straight after a decision, so what comes between two decisions is after it. */
static struct stamp_place find_paused(const flow_word *words, struct timestamp_pause pause)
{
    struct stamp_place place = pause.place;
    for (bool is_found = pause.decisions_after == 0; !is_found;) {
        flow_word word = words[place.words - 1];
        const struct run *run = flow_word_is_event(word) ? NULL : flow_run(word);
        is_found = run && run->reported > pause.decisions_after;
        place.instructions -= flow_word_instructions(word);
        if (is_found) {
            place.instructions += run->ends[run->reported - pause.decisions_after - 1];
        } else {
            place.words--;
            pause.decisions_after -= run ? run->reported : 0;
        }
    }
    return place;
}

const struct stamp_place *timestamp_places_find_paused(const struct flow_cursor *cursor,
                                                       const struct timestamp_pause *pauses,
                                                       const uint16_t *decisions, size_t count)
{
    /* Nothing else reads these runs, so each is a cache miss. */
    for (size_t i = 0; i < count; i++) {
        uint32_t words = pauses[i].place.words;
        for (uint32_t back = 1; back <= MIN(2, words); back++) {
            flow_word word = cursor->first[words - back];
            if (!flow_word_is_event(word))
                __builtin_prefetch(flow_run(word));
        }
    }
    struct stamp_place *places = own_places();
    for (size_t i = 0; i < count; i++)
        places[decisions[i]] = find_paused(cursor->first, pauses[i]);
    return places;
}
