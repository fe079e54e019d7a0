#include "daemon/replay/durations.h"

#include "daemon/base/hot_loop.h"

#include <string.h>

enum {
    /* A pace is nanoseconds for each instruction, with this many bits after the point. */
    PACE_BITS = 32,
    /* In a span with no more instructions, a pace gives the same times as exact division. */
    EXACT_INSTRUCTIONS = 1 << PACE_BITS / 2,
    GROUP = 8, /* words that fill a vector */
};

/* From a span's start, whose length fits in 31 bits, times are exact to a nanosecond like this. */
static inline uint64_t pace_of(uint64_t span, uint32_t instructions)
{
    instructions += instructions == 0;
    return ((span << PACE_BITS) + instructions - 1) / instructions;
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

/* The span in which each word ends. A time has only its low bits. */
struct word_spans {
    uint32_t start_times[DURATIONS_MAX_WORDS];
    uint32_t end_times[DURATIONS_MAX_WORDS];
    uint32_t starts[DURATIONS_MAX_WORDS]; /* these three count instructions */
    uint32_t ends[DURATIONS_MAX_WORDS];
    uint32_t word_ends[DURATIONS_MAX_WORDS];
};

/* The same as time_at(), in a form that the compiler can vectorize. */
ALWAYS_INLINE uint32_t time_after(const struct word_spans *spans, size_t index)
{
    double span = (int32_t)(spans->end_times[index] - spans->start_times[index]);
    int32_t all = (int32_t)(spans->ends[index] - spans->starts[index]);
    double since = (int32_t)(spans->word_ends[index] - spans->starts[index]);
    return spans->start_times[index] + (uint32_t)(int32_t)(span * since / (all + (all == 0)));
}

/*
 * The same for a few stamps in each run, with no branch that depends on how many there are. It
 * takes whole groups of words, or none if their spans are long. Returns how many it has taken.
 */
static HOT_LOOP size_t find_by_word(struct duration_cursor cursor, const flow_word *words,
                                    size_t groups, struct progress *at, uint64_t *increments)
{
    size_t count = groups * GROUP;
    const struct flow_stamp *stamp = cursor.stamp;
    const struct flow_stamp *last = stamp;
    const struct flow_stamp *last_stamps[DURATIONS_MAX_WORDS];
    memset(last_stamps, 0, count * sizeof(void *));
    for (uint32_t index = 0; (index = last[1].words - (cursor.word + 1)) < count;)
        last_stamps[index] = ++last;
    if (is_long((uint64_t)(last[1].time - stamp->time)) ||
        last[1].instructions - stamp->instructions > EXACT_INSTRUCTIONS)
        return 0;
    struct word_spans spans;
    uint32_t instructions = at->instructions;
#pragma GCC unroll 2
    for (size_t i = 0; i < count; i++) {
        stamp = (uintptr_t)last_stamps[i] > (uintptr_t)stamp ? last_stamps[i] : stamp;
        spans.word_ends[i] = instructions += flow_word_instructions(words[i]);
        spans.start_times[i] = (uint32_t)stamp->time;
        spans.end_times[i] = (uint32_t)stamp[1].time;
        spans.starts[i] = stamp->instructions;
        spans.ends[i] = stamp[1].instructions;
    }
    uint32_t times[1 + DURATIONS_MAX_WORDS];
    times[0] = (uint32_t)at->time;
    for (size_t i = 0; i < count; i++)
        times[i + 1] = time_after(&spans, i);
    for (size_t i = 0; i < count; i++)
        increments[i] = durations_increment(times[i + 1] - times[i]);
    *at = (struct progress){at->time + (times[count] - times[0]), instructions, last};
    return count;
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
    struct progress end = start;
    uint32_t done = has_many_stamps(cursor, count)
                        ? (uint32_t)find_by_word(cursor, words, count / GROUP, &end, increments)
                        : 0;
    struct duration_cursor rest = {end.stamp, cursor.word + done, end.instructions};
    end = find_by_span(rest, words + done, count - done, end, increments + done);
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
