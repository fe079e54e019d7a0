/*
 * The method of batch_scan_avx512.c, for processors that have only AVX2. Those can look bytes up
 * only within 16, so a window has two halves, and a table has a row for each upper digit.
 *
 * A lookup gives 0 for an index whose top bit is set. Positions in a half therefore count from
 * INSIDE, which sets that bit in all that lie past its end.
 */
#include "daemon/decode/coresight/etm4/batch_scan.h"
#include "daemon/decode/coresight/etm4/packet.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <pthread.h>
#include <string.h>

#define VECTORS __attribute__((target("avx2,bmi2,popcnt")))
#define VECTOR_STEP static inline VECTORS __attribute__((always_inline))

enum {
    HALF = 16,
    WINDOW = 2 * HALF,
    READ_AHEAD = WINDOW + BATCH_SCAN_LOOKAHEAD,
    INSIDE = 0x80 - HALF,
    LANES = 8, /* of 32 bits */
};

static struct {
    uint8_t positions[HALF];
    /* These three are by header. */
    uint8_t payload_sizes[256];
    uint8_t atom_counts[256];
    uint8_t not_taken[256]; /* a bit for each of its last eight atoms, the newest at the top */
    /* A batch takes a header if the entries for its two digits have a bit in common. */
    uint8_t kinds_by_upper[HALF];
    uint8_t kinds_by_lower[HALF];
    uint8_t nth_bytes[BATCH_GROUP][HALF]; /* picks one byte of each 64-bit lane */
    uint8_t chosen[256][HALF];            /* picks the 16-bit lanes whose bits are set */
} tables __attribute__((aligned(64)));

/* Rows whose headers are all taken share bit 0, and the few mixed ones have a bit each. */
static void make_kinds(void)
{
    unsigned mixed_rows = 0;
    for (unsigned upper = 0; upper < HALF; upper++) {
        unsigned row = 0;
        for (unsigned lower = 0; lower < HALF; lower++)
            row |= (unsigned)(batch_header_of(HALF * upper + lower).kind != PACKET_OTHER) << lower;
        uint8_t kind = row == 0 ? 0 : row == UINT16_MAX ? 1 : (uint8_t)(2 << mixed_rows++);
        tables.kinds_by_upper[upper] = kind;
        for (unsigned lower = 0; lower < HALF; lower++)
            tables.kinds_by_lower[lower] |= row >> lower & 1 ? kind : 0;
    }
}

static void make_tables(void)
{
    make_kinds();
    for (unsigned i = 0; i < HALF; i++) {
        tables.positions[i] = (uint8_t)(INSIDE + i);
        for (unsigned nth = 0; nth < BATCH_GROUP; nth++)
            tables.nth_bytes[nth][i] = (uint8_t)(i % 8 == 0 ? i + nth : 0x80);
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        tables.payload_sizes[byte] = (uint8_t)((batch_header_of(byte).size ?: 1) - 1);
        unsigned count = g_bit_storage(etm4_atoms[byte]) - 1;
        tables.atom_counts[byte] = (uint8_t)count;
        tables.not_taken[byte] = (uint8_t)(~(uint64_t)etm4_atoms[byte] << 8 >> count);
        uint8_t *next = tables.chosen[byte];
        for (unsigned i = 0; i < HALF; i++) {
            if (byte >> i / 2 & 1)
                *next++ = (uint8_t)i;
        }
    }
}

VECTOR_STEP __m256i load(const void *bytes)
{
    return _mm256_loadu_si256(bytes);
}

VECTOR_STEP __m256i load_twice(const uint8_t *half)
{
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)half));
}

VECTOR_STEP __m256i all_bytes(int value)
{
    return _mm256_set1_epi8((char)value);
}

VECTOR_STEP __m128i half_of(__m256i bytes, int half)
{
    return half ? _mm256_extracti128_si256(bytes, 1) : _mm256_castsi256_si128(bytes);
}

VECTOR_STEP uint32_t top_bits(__m256i bytes)
{
    return (uint32_t)_mm256_movemask_epi8(bytes);
}

/* The entry for each byte that is in the row which begins with `first`, and 0 for the others. */
VECTOR_STEP __m256i look_up_row(const uint8_t table[256], int first, __m256i bytes)
{
    return _mm256_shuffle_epi8(load_twice(table + first),
                               _mm256_adds_epu8(bytes ^ all_bytes(first), all_bytes(INSIDE)));
}

VECTOR_STEP __m256i has_top_bit(const uint8_t *bytes)
{
    return _mm256_cmpgt_epi8(_mm256_setzero_si256(), load(bytes));
}

/* For each byte, where the next packet begins if that byte is a header. It is 0xff at a stop. */
VECTOR_STEP __m256i find_steps(const uint8_t *window)
{
    __m256i bytes = load(window);
    __m256i one = all_bytes(1);
    __m256i address_sizes = look_up_row(tables.payload_sizes, 0x90, bytes);
    __m256i sizes = address_sizes | look_up_row(tables.payload_sizes, 0x00, bytes);
    __m256i second_goes_on = has_top_bit(window + 1);
    __m256i goes_on = _mm256_cmpeq_epi8(bytes, all_bytes(0x02)) & second_goes_on;
    sizes =
        _mm256_sub_epi8(sizes, goes_on | (_mm256_cmpeq_epi8(address_sizes, one) & second_goes_on));
#pragma GCC unroll 8
    for (unsigned i = 2; i <= 8; i++) {
        goes_on &= has_top_bit(window + i);
        if (i == 4 && G_LIKELY(top_bits(goes_on) == 0))
            break;
        sizes = _mm256_sub_epi8(sizes, goes_on);
    }
    __m256i digit = all_bytes(0x0f);
    __m256i kinds =
        _mm256_shuffle_epi8(load_twice(tables.kinds_by_lower), bytes & digit) &
        _mm256_shuffle_epi8(load_twice(tables.kinds_by_upper), _mm256_srli_epi16(bytes, 4) & digit);
    return _mm256_add_epi8(sizes, _mm256_add_epi8(load_twice(tables.positions), one)) |
           _mm256_cmpeq_epi8(kinds, _mm256_setzero_si256());
}

/* Moves each position on by its step, unless it is past its half or `stays` has its top bit. */
VECTOR_STEP __m256i advance(__m256i positions, __m256i steps, __m256i stays)
{
    return _mm256_max_epu8(positions, _mm256_shuffle_epi8(steps, positions | stays));
}

/*
 * Where each half's packets begin, in order, and then positions past it. `first` has the first
 * one's in every byte, and becomes that of the next window. It is past its half after a stop.
 */
VECTOR_STEP __m256i find_packets(__m256i steps, __m128i *first)
{
    __m256i leaps[5] = {steps}; /* over one packet, two, four and so on */
#pragma GCC unroll 4
    for (unsigned i = 0; i < 4; i++)
        leaps[i + 1] = advance(leaps[i], leaps[i], _mm256_setzero_si256());
    __m128i back = _mm_set1_epi8(HALF);
    __m128i second = _mm_sub_epi8(_mm_shuffle_epi8(half_of(leaps[4], 0), *first), back);
    __m256i starts = _mm256_set_m128i(second, *first);
    *first = _mm_sub_epi8(_mm_shuffle_epi8(half_of(leaps[4], 1), second), back);
#pragma GCC unroll 4
    for (int bit = 0; bit < 4; bit++) {
        __m256i lacks_bit = _mm256_slli_epi16(~load_twice(tables.positions), 7 - bit);
        starts = advance(starts, leaps[bit], lacks_bit & all_bytes(0x80));
    }
    return starts;
}

/* A batch's packets, in order. */
struct packets {
    size_t count;
    size_t size; /* in bytes */
    uint8_t headers[BATCH_MAX_BYTES + 2 * WINDOW];
    uint16_t starts[BATCH_MAX_BYTES + 2 * WINDOW];
};

static VECTORS void list_packets(struct packets *packets, const uint8_t *trace, size_t last_window)
{
    size_t count = 0;
    __m128i first = _mm_set1_epi8(INSIDE);
    __m256i origin = _mm256_set1_epi16(-INSIDE);
    __m256i steps = find_steps(trace);
    for (size_t window = 0;; window += WINDOW) {
        const uint8_t *bytes = trace + window;
        __builtin_prefetch(bytes + 32 * WINDOW);
        bool is_last = window + WINDOW > last_window;
        __m256i next_steps = find_steps(is_last ? bytes : bytes + WINDOW);
        __m256i starts = find_packets(steps, &first);
        __m256i headers = _mm256_shuffle_epi8(load(bytes), starts);
        uint32_t is_there = ~top_bits(starts);
#pragma GCC unroll 2
        for (int half = 0; half < 2; half++) {
            _mm_storeu_si128((void *)(packets->headers + count), half_of(headers, half));
            _mm256_storeu_si256(
                (void *)(packets->starts + count),
                _mm256_add_epi16(_mm256_cvtepu8_epi16(half_of(starts, half)), origin));
            count += (size_t)__builtin_popcount((uint16_t)(is_there >> HALF * half));
            origin = _mm256_add_epi16(origin, _mm256_set1_epi16(HALF));
        }
        size_t next = (uint8_t)_mm_cvtsi128_si32(first) - (size_t)INSIDE;
        if (G_UNLIKELY(is_last || next >= HALF)) {
            packets->size = next >= HALF ? packets->starts[--count] : window + WINDOW + next;
            break;
        }
        steps = next_steps;
    }
    packets->count = count;
    memset(packets->headers + count, 0, WINDOW);
}

/* The atoms of a window of packets, by group. */
struct groups {
    uint8_t before[WINDOW];               /* how many of its group's come before each packet */
    uint64_t taken[WINDOW / BATCH_GROUP]; /* valid for a group that is not too long */
    uint64_t counts[WINDOW / BATCH_GROUP];
};

VECTOR_STEP __m256i look_up_atoms(const uint8_t table[256], __m256i headers)
{
    return look_up_row(table, 0xc0, headers) | look_up_row(table, 0xd0, headers) |
           look_up_row(table, 0xe0, headers) | look_up_row(table, 0xf0, headers);
}

VECTOR_STEP void join_atoms(struct groups *groups, __m256i headers)
{
    __m256i counts = look_up_atoms(tables.atom_counts, headers);
    __m256i sums = _mm256_add_epi8(counts, _mm256_slli_epi64(counts, 8));
    sums = _mm256_add_epi8(sums, _mm256_slli_epi64(sums, 16));
    sums = _mm256_add_epi8(sums, _mm256_slli_epi64(sums, 32));
    __m256i not_taken = look_up_atoms(tables.not_taken, headers);
    __m256i joined = _mm256_setzero_si256();
#pragma GCC unroll 8
    for (unsigned i = 0; i < BATCH_GROUP; i++) {
        __m256i nth = load_twice(tables.nth_bytes[i]);
        joined |=
            _mm256_sllv_epi64(_mm256_shuffle_epi8(not_taken, nth), _mm256_shuffle_epi8(sums, nth));
    }
    __m256i totals = _mm256_srli_epi64(sums, 56);
    __m256i surplus = _mm256_sllv_epi64(all_bytes(0xff), totals);
    _mm256_storeu_si256((void *)groups->before, _mm256_sub_epi8(sums, counts));
    _mm256_storeu_si256((void *)groups->taken, ~(_mm256_srli_epi64(joined, 8) | surplus));
    _mm256_storeu_si256((void *)groups->counts, totals);
}

/* Appends the chosen ones of a group, whose starts are in one half and decisions in the other. */
VECTOR_STEP void add_to_list(struct batch_list *list, size_t *count, uint8_t chosen, __m256i places)
{
    places = _mm256_shuffle_epi8(places, load_twice(tables.chosen[chosen]));
    _mm_storeu_si128((void *)(list->bytes + *count), half_of(places, 0));
    _mm_storeu_si128((void *)(list->decisions + *count), half_of(places, 1));
    *count += (size_t)__builtin_popcount(chosen);
}

static VECTORS void sort_packets(struct batch *batch, const struct packets *packets)
{
    struct groups all_groups[BATCH_MAX_BYTES / WINDOW + 1];
    size_t count = packets->count;
    for (size_t first = 0; first < count; first += WINDOW)
        join_atoms(&all_groups[first / WINDOW], load(packets->headers + first));
    struct decision_writer writer = {0};
    size_t targets = 0;
    size_t timestamps = 0;
    const struct groups *groups = all_groups;
    for (size_t first = 0; first < count; first += WINDOW, groups++) {
        __m256i headers = load(packets->headers + first);
        uint32_t is_target =
            top_bits(_mm256_cmpeq_epi8(headers & all_bytes(0xf0), all_bytes(0x90)));
        uint32_t is_timestamp = top_bits(_mm256_cmpeq_epi8(headers, all_bytes(0x02)));
#pragma GCC unroll 4
        for (unsigned i = 0; i < WINDOW; i += BATCH_GROUP) {
            __m128i decisions = _mm_add_epi16(
                _mm_cvtepu8_epi16(_mm_loadl_epi64((const void *)(groups->before + i))),
                _mm_set1_epi16((short)writer.count));
            __m256i places = _mm256_set_m128i(
                decisions, _mm_loadu_si128((const void *)(packets->starts + first + i)));
            add_to_list(&batch->targets, &targets, (uint8_t)(is_target >> i), places);
            add_to_list(&batch->timestamps, &timestamps, (uint8_t)(is_timestamp >> i), places);
            decision_writer_add_group(&writer, batch, packets->headers + first + i,
                                      groups->taken[i / BATCH_GROUP],
                                      groups->counts[i / BATCH_GROUP]);
        }
    }
    batch->decision_count = writer.count;
    batch->targets.count = (uint32_t)targets;
    batch->timestamps.count = (uint32_t)timestamps;
}

/* Packs the low seven bits of each byte, in each 32-bit lane. */
VECTOR_STEP __m256i pack_sevens(__m256i bytes)
{
    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), bytes & all_bytes(0x7f));
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32(0x40000001));
}

/* Eight timestamps, each of which replaces the `given` bits of the one before it. */
struct updates {
    __m256i bits;
    __m256i given;
};

VECTOR_STEP struct updates after(struct updates earlier, struct updates later)
{
    return (struct updates){later.bits | _mm256_andnot_si256(later.given, earlier.bits),
                            later.given | earlier.given};
}

/* The lower half's last lane, in each lane of the upper half. */
VECTOR_STEP __m256i carry_up(__m256i lanes)
{
    return _mm256_shuffle_epi32(_mm256_permute2x128_si256(lanes, lanes, 0x08), 0xff);
}

/* Makes each stand for itself and all before it. */
VECTOR_STEP struct updates accumulate(struct updates all)
{
    all = after((struct updates){_mm256_slli_si256(all.bits, 4), _mm256_slli_si256(all.given, 4)},
                all);
    all = after((struct updates){_mm256_slli_si256(all.bits, 8), _mm256_slli_si256(all.given, 8)},
                all);
    return after((struct updates){carry_up(all.bits), carry_up(all.given)}, all);
}

/*
 * Reads timestamps from `first` on, eight at a time, for as long as none has more than four bytes.
 * Returns the index of the next. `payloads` has the four bytes after each header.
 */
VECTOR_STEP size_t read_short_timestamps(struct batch *batch, const uint32_t *payloads,
                                         size_t first, uint64_t counter)
{
    __m256i high = _mm256_set1_epi64x((long long)(counter & ~(uint64_t)UINT32_MAX));
    __m256i before = _mm256_set1_epi32((int)counter);
    __m256i goes_back = _mm256_setzero_si256();
    for (size_t count = batch->timestamps.count; first + LANES <= count; first += LANES) {
        __m256i bytes = load(payloads + first);
        __m256i last_bytes = _mm256_andnot_si256(bytes, all_bytes(0x80));
        if (G_UNLIKELY(top_bits(_mm256_cmpeq_epi32(last_bytes, _mm256_setzero_si256()))))
            break;
        __m256i used = last_bytes ^ _mm256_sub_epi32(last_bytes, _mm256_set1_epi32(1));
        struct updates all = {pack_sevens(bytes & used), pack_sevens(used)};
        __m256i low = after((struct updates){.bits = before}, accumulate(all)).bits;
        __m256i previous = _mm256_alignr_epi8(low, _mm256_permute2x128_si256(low, before, 2), 12);
        goes_back |= _mm256_cmpgt_epi32(previous, low);
#pragma GCC unroll 2
        for (int half = 0; half < 2; half++)
            _mm256_storeu_si256((void *)(batch->counters + first + LANES / 2 * half),
                                high | _mm256_cvtepu32_epi64(half_of(low, half)));
        before = _mm256_permutevar8x32_epi32(low, _mm256_set1_epi32(LANES - 1));
    }
    batch->timestamps_go_back |= top_bits(goes_back) != 0;
    return first;
}

static VECTORS void read_timestamps(struct batch *batch, uint64_t counter)
{
    size_t count = batch->timestamps.count;
    const uint8_t *trace = batch->trace;
    uint32_t payloads[BATCH_MAX_BYTES / 2];
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++)
        memcpy(&payloads[i], trace + batch->timestamps.bytes[i] + 1, sizeof *payloads);
    batch->timestamps_go_back = false;
    for (size_t first = 0; first < count; first += LANES) {
        first = read_short_timestamps(batch, payloads, first, counter);
        counter = first > 0 ? batch->counters[first - 1] : counter;
        batch->timestamps_go_back |=
            batch_read_timestamps(batch, first, MIN(first + LANES, count), &counter);
    }
}

static size_t scan(struct batch *batch, size_t available, uint64_t counter)
{
    if (available < READ_AHEAD)
        return 0;
    struct packets packets;
    list_packets(&packets, batch->trace, MIN(available - READ_AHEAD, BATCH_MAX_BYTES - WINDOW));
    sort_packets(batch, &packets);
    read_timestamps(batch, counter);
    return packets.size;
}

batch_scanner *batch_scan_by_avx2(void)
{
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2"))
        return NULL;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_tables);
    return scan;
}
#else
batch_scanner *batch_scan_by_avx2(void)
{
    return NULL;
}
#endif
