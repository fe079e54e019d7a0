#include "daemon/replay/durations.h"

#include <string.h>

/* A pace is nanoseconds for each instruction, with this many bits after the point. */
enum {
    PACE_BITS = 32
};

/* From a span's start, whose length fits in 31 bits, times are exact to a nanosecond like this. */
static inline uint64_t pace_of(uint64_t span, uint32_t instructions)
{
    return (uint64_t)(int64_t)((double)(int64_t)(span << PACE_BITS) /
                               (instructions + (instructions == 0)));
}

static inline bool is_long(uint64_t span)
{
    return span >> (63 - PACE_BITS);
}

static inline int64_t time_at(const struct flow_stamp *stamp, uint32_t instructions)
{
    uint64_t span = (uint64_t)(stamp[1].time - stamp->time);
    uint32_t all = stamp[1].instructions - stamp->instructions;
    uint32_t since = instructions - stamp->instructions;
    if (G_UNLIKELY(is_long(span)))
        return stamp->time + (int64_t)((__uint128_t)span * since / MAX(all, 1));
    return stamp->time + (int64_t)(pace_of(span, all) * since >> PACE_BITS);
}

struct progress {
    int64_t time;
    uint32_t instructions;
    const struct flow_stamp *stamp;
};

/* Most spans are far longer than a run. */
static struct progress find_by_span(struct duration_cursor cursor, const flow_word *words,
                                    uint32_t count, struct progress at, uint64_t *increments)
{
    const struct flow_stamp *stamp = cursor.stamp;
    for (size_t i = 0; i < count;) {
        while (stamp[1].words <= cursor.word + i + 1)
            stamp++;
        at.instructions += flow_word_instructions(words[i]);
        int64_t time = time_at(stamp, at.instructions);
        increments[i++] = durations_increment((uint64_t)(time - at.time));
        at.time = time;
        uint64_t span = (uint64_t)(stamp[1].time - stamp->time);
        if (G_UNLIKELY(is_long(span)))
            continue;
        uint64_t pace = pace_of(span, stamp[1].instructions - stamp->instructions);
        uint64_t since = at.instructions - stamp->instructions;
        uint64_t fraction = (uint32_t)(pace * since);
        size_t end = MIN(count, stamp[1].words - cursor.word - 1);
#pragma GCC unroll 2
        for (; i < end; i++) {
            uint64_t instructions = flow_word_instructions(words[i]);
            uint64_t duration = fraction + pace * instructions;
            since += instructions;
            fraction = (uint32_t)duration;
            increments[i] = duration - fraction + 1;
        }
        at = (struct progress){stamp->time + (int64_t)(pace * since >> PACE_BITS),
                               stamp->instructions + (uint32_t)since, at.stamp};
    }
    return at;
}

/* The same for a few stamps in each run, with no branch that depends on how many there are. */
static struct progress find_by_word(struct duration_cursor cursor, const flow_word *words,
                                    uint32_t count, struct progress at, uint64_t *increments)
{
    const struct flow_stamp *stamps = cursor.stamp;
    uint32_t first = cursor.word + 1;
    uint32_t last_stamps[DURATIONS_MAX_WORDS];
    memset(last_stamps, 0, count * sizeof *last_stamps);
    for (size_t index = 1; stamps[index].words - first < count; index++)
        last_stamps[stamps[index].words - first] = (uint32_t)index;
    uint32_t index = 0;
    for (size_t i = 0; i < count; i++) {
        index = MAX(index, last_stamps[i]);
        at.instructions += flow_word_instructions(words[i]);
        int64_t time = time_at(&stamps[index], at.instructions);
        increments[i] = durations_increment((uint64_t)(time - at.time));
        at.time = time;
    }
    at.stamp = &stamps[index];
    return at;
}

static bool has_many_stamps(struct duration_cursor cursor, uint32_t count)
{
    for (uint32_t index = 1; index <= 8; index++) {
        if (cursor.stamp[index].words > cursor.word + MIN(count, 48))
            return false;
    }
    return true;
}

struct duration_sums durations_find(struct duration_cursor cursor, const flow_word *words,
                                    uint32_t count, uint64_t *increments)
{
    struct progress start = {time_at(cursor.stamp, cursor.instructions), cursor.instructions,
                             cursor.stamp};
    struct progress end = has_many_stamps(cursor, count)
                              ? find_by_word(cursor, words, count, start, increments)
                              : find_by_span(cursor, words, count, start, increments);
    return (struct duration_sums){(uint64_t)(end.time - start.time),
                                  end.instructions - start.instructions, end.stamp};
}

uint64_t durations_of_part(struct duration_cursor cursor, uint32_t instructions)
{
    const struct flow_stamp *last = cursor.stamp;
    uint32_t end = cursor.instructions + instructions;
    while (last[1].words <= cursor.word + 1 && last[1].instructions <= end)
        last++;
    return (uint64_t)(time_at(last, end) - time_at(cursor.stamp, cursor.instructions));
}
