/*
 * Scans 64 bytes at a time with AVX-512. Each byte is first taken for a header, which says where
 * the next packet would begin. Following those steps from the true first header then gives all the
 * true ones, and that takes only six rounds, since each round doubles the steps. A second loop then
 * takes the headers 64 at a time. Each step here waits several cycles for the one before, so the
 * loops are kept short enough for the processor to work on a few rounds at once.
 */
#include "daemon/decode/coresight/etm4/batch_scan.h"
#include "daemon/decode/coresight/etm4/packet.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <pthread.h>

#define VECTORS                                                                                    \
    __attribute__((target("avx512f,avx512bw,avx512vl,avx512vbmi,avx512vbmi2,bmi2,popcnt")))
#define VECTOR_STEP static inline VECTORS __attribute__((always_inline))

enum {
    WINDOW = 64,
    READ_AHEAD = WINDOW + 1 + 16,
    NOWHERE = 127, /* where a packet that ends the batch leads */
};

static struct {
    uint8_t positions[2 * WINDOW]; /* 0, 1, 2 and so on */
    uint8_t sizes[256];            /* by header; NOWHERE for one that ends the batch */
    /* By the low bits of a header. A packet's atoms that are not taken are a few bits, shifted. */
    uint8_t atom_counts[64];
    uint8_t not_taken[64];
    uint8_t not_taken_shifts[64];
    uint8_t lane_offsets[64];  /* 8 bits for each byte before it in its 64-bit lane */
    uint16_t lane_indexes[64]; /* of its lane, among 16-bit lanes */
    uint8_t quarters[64];      /* 0, 0, 0, 0, 1, 1, 1, 1 and so on */
} tables __attribute__((aligned(64)));

static void make_tables(void)
{
    for (unsigned i = 0; i < 2 * WINDOW; i++)
        tables.positions[i] = (uint8_t)i;
    for (unsigned byte = 0; byte < 256; byte++)
        tables.sizes[byte] = (uint8_t)(batch_header_of(byte).size ?: NOWHERE);
    for (unsigned i = 0; i < 64; i++) {
        unsigned count = g_bit_storage(etm4_atoms[0xc0 + i]) - 1;
        unsigned not_taken = ~etm4_atoms[0xc0 + i] & ((1U << count) - 1);
        unsigned shift = not_taken ? (unsigned)__builtin_ctz(not_taken) : 0;
        tables.atom_counts[i] = (uint8_t)count;
        tables.not_taken[i] = (uint8_t)(not_taken >> shift);
        tables.not_taken_shifts[i] = (uint8_t)shift;
        tables.lane_offsets[i] = (uint8_t)(8 * (i % 8));
        tables.lane_indexes[i] = (uint16_t)(4 * (i / 8));
        tables.quarters[i] = (uint8_t)(i / 4);
    }
}

VECTOR_STEP __m512i load(const uint8_t *bytes)
{
    return _mm512_loadu_si512(bytes);
}

VECTOR_STEP __m512i all_bytes(int value)
{
    return _mm512_set1_epi8((char)value);
}

/* For each byte of the window, where the next packet begins if that byte is a header. */
VECTOR_STEP __m512i find_steps(const uint8_t *window)
{
    __m512i bytes = load(window);
    __m512i sizes = _mm512_mask_blend_epi8(
        _mm512_movepi8_mask(bytes),
        _mm512_permutex2var_epi8(load(tables.sizes), bytes, load(tables.sizes + 64)),
        _mm512_permutex2var_epi8(load(tables.sizes + 128), bytes, load(tables.sizes + 192)));
    __m512i one = all_bytes(1);
    __m512i top_bit = all_bytes(0x80);
    __mmask64 is_short = _mm512_cmple_epu8_mask(_mm512_sub_epi8(bytes, all_bytes(0x95)), one);
    sizes = _mm512_mask_add_epi8(
        sizes, _mm512_mask_test_epi8_mask(is_short, load(window + 1), top_bit), sizes, one);
    __mmask64 goes_on = _mm512_cmpeq_epi8_mask(bytes, all_bytes(0x02));
#pragma GCC unroll 8
    for (unsigned i = 1; i <= 8; i++) {
        goes_on = _mm512_mask_test_epi8_mask(goes_on, load(window + i), top_bit);
        if (i == 4 && G_LIKELY(goes_on == 0))
            break;
        sizes = _mm512_mask_add_epi8(sizes, goes_on, sizes, one);
    }
    return _mm512_min_epu8(_mm512_add_epi8(sizes, load(tables.positions)), all_bytes(NOWHERE));
}

/*
 * Where each of the window's packets begins, in order, and then positions past the window. `first`
 * has the first one's in every byte, and becomes that of the first packet past the window.
 */
VECTOR_STEP __m512i find_packets(__m512i steps, __m512i *first)
{
    static const __mmask64 has_bit[] = {0xaaaaaaaaaaaaaaaa, 0xcccccccccccccccc, 0xf0f0f0f0f0f0f0f0,
                                        0xff00ff00ff00ff00, 0xffff0000ffff0000, 0xffffffff00000000};
    __m512i stay = load(tables.positions + WINDOW);
    __m512i starts = *first;
#pragma GCC unroll 6
    for (unsigned bit = 0; bit < G_N_ELEMENTS(has_bit); bit++) {
        starts = _mm512_mask2_permutex2var_epi8(steps, starts, has_bit[bit], stay);
        steps = _mm512_permutex2var_epi8(steps, steps, stay);
    }
    *first = _mm512_permutexvar_epi8(*first, steps);
    return starts;
}

/* A batch's packets, in order. */
struct packets {
    size_t count;
    size_t size; /* in bytes */
    uint8_t headers[BATCH_MAX_BYTES + 2 * WINDOW];
    uint16_t starts[BATCH_MAX_BYTES + 2 * WINDOW];
    uint32_t payloads[BATCH_MAX_BYTES / 2 + WINDOW]; /* four bytes after each timestamp header */
};

/* Half of the bytes, in 16 bits each. */
VECTOR_STEP __m512i widen(__m512i bytes, int half)
{
    return _mm512_cvtepu8_epi16(half ? _mm512_extracti64x4_epi64(bytes, 1)
                                     : _mm512_castsi512_si256(bytes));
}

/* Copies the four bytes after each chosen header, of which there can be 32. */
VECTOR_STEP void copy_payloads(uint32_t *payloads, const uint8_t *window, __m512i starts,
                               __mmask64 chosen)
{
    __m512i after = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(window + 1 + WINDOW)));
    starts = _mm512_maskz_compress_epi8(chosen, starts);
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
        __m512i which = _mm512_add_epi8(load(tables.quarters), all_bytes(16 * half));
        __m512i indexes =
            _mm512_add_epi8(_mm512_permutexvar_epi8(which, starts), _mm512_set1_epi32(0x03020100));
        _mm512_storeu_si512(payloads + 16 * half,
                            _mm512_permutex2var_epi8(load(window + 1), indexes, after));
    }
}

static VECTORS void list_packets(struct packets *packets, const uint8_t *trace, size_t last_window)
{
    size_t count = 0;
    uint32_t *payloads = packets->payloads;
    __m512i first = _mm512_setzero_si512();
    __m512i steps = find_steps(trace);
    for (size_t window = 0;; window += WINDOW) {
        const uint8_t *bytes = trace + window;
        __builtin_prefetch(bytes + 16 * WINDOW);
        bool is_last = window + WINDOW > last_window;
        __m512i next_steps = find_steps(is_last ? bytes : bytes + WINDOW);
        __m512i starts = find_packets(steps, &first);
        __mmask64 is_there = _mm512_cmplt_epu8_mask(starts, all_bytes(WINDOW));
        __m512i headers = _mm512_permutexvar_epi8(starts, load(bytes));
        _mm512_storeu_si512(packets->headers + count, headers);
#pragma GCC unroll 2
        for (int half = 0; half < 2; half++)
            _mm512_storeu_si512(
                packets->starts + count + 32 * half,
                _mm512_add_epi16(widen(starts, half), _mm512_set1_epi16((short)window)));
        count += (size_t)__builtin_popcountll(is_there);
        __mmask64 is_timestamp = _mm512_mask_cmpeq_epi8_mask(is_there, headers, all_bytes(0x02));
        copy_payloads(payloads, bytes, starts, is_timestamp);
        payloads += __builtin_popcountll(is_timestamp);
        size_t end = (uint8_t)_mm_cvtsi128_si32(_mm512_castsi512_si128(first));
        if (G_UNLIKELY(is_last || end == NOWHERE)) {
            packets->size = end == NOWHERE ? packets->starts[--count] : window + end;
            break;
        }
        first = _mm512_sub_epi8(first, all_bytes(WINDOW));
        steps = next_steps;
    }
    packets->count = count;
    _mm512_storeu_si512(packets->headers + count, _mm512_setzero_si512());
}

VECTOR_STEP __m512i join_not_taken(__m512i not_taken, __m512i shifts)
{
    __m512i turns = _mm512_sub_epi8(shifts, load(tables.lane_offsets));
    __m512i joined = _mm512_setzero_si512();
#pragma GCC unroll 8
    for (unsigned i = 0; i < BATCH_GROUP; i++) {
        __m512i bits = not_taken & _mm512_set1_epi64((long long)(UINT64_C(0xff) << 8 * i));
        joined |= _mm512_rolv_epi64(bits, _mm512_srli_epi64(turns, 8 * i));
    }
    return joined;
}

/* Takes 64 packets, and says how many of the batch's decisions come before each, in two halves. */
VECTOR_STEP void take_atoms(const uint8_t *bytes, struct batch *batch,
                            struct decision_writer *writer, __m512i decisions[2])
{
    __m512i headers = load(bytes);
    __mmask64 is_atoms = _mm512_cmpge_epu8_mask(headers, all_bytes(0xc0));
    __m512i counts = _mm512_maskz_permutexvar_epi8(is_atoms, headers, load(tables.atom_counts));
    __m512i sums = _mm512_add_epi8(counts, _mm512_slli_epi64(counts, 8));
    sums = _mm512_add_epi8(sums, _mm512_slli_epi64(sums, 16));
    sums = _mm512_add_epi8(sums, _mm512_slli_epi64(sums, 32));
    __m512i before = _mm512_sub_epi8(sums, counts);

    __m512i zero = _mm512_setzero_si512();
    __m512i totals = _mm512_srli_epi64(sums, 56);
    __m512i running = totals + _mm512_alignr_epi64(totals, zero, 7);
    running += _mm512_alignr_epi64(running, zero, 6);
    running += _mm512_alignr_epi64(running, zero, 4);
    __m512i groups = running - totals + _mm512_set1_epi64(writer->count);
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
        __m512i lanes = _mm512_loadu_si512(tables.lane_indexes + 32 * half);
        decisions[half] =
            _mm512_add_epi16(widen(before, half), _mm512_permutexvar_epi16(lanes, groups));
    }

    __m512i not_taken = join_not_taken(
        _mm512_maskz_permutexvar_epi8(is_atoms, headers, load(tables.not_taken)),
        _mm512_add_epi8(before, _mm512_permutexvar_epi8(headers, load(tables.not_taken_shifts))));
    uint64_t taken[8];
    uint64_t lengths[8];
    _mm512_storeu_si512(taken, ~(not_taken | _mm512_sllv_epi64(~zero, totals)));
    _mm512_storeu_si512(lengths, totals);
    /* Loading them back is cheaper than extracting them. */
    __asm__("" : "+m"(taken), "+m"(lengths));
#pragma GCC unroll 8
    for (unsigned i = 0; i < 8; i++)
        decision_writer_add_group(writer, batch, bytes + BATCH_GROUP * i, taken[i], lengths[i]);
}

/* Appends the chosen ones of 64 packets to the list. */
VECTOR_STEP void add_to_list(struct batch_list *list, size_t *count, __mmask64 chosen,
                             const uint16_t *starts, const __m512i decisions[2])
{
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
        __mmask32 some = (__mmask32)(chosen >> 32 * half);
        _mm512_storeu_si512(
            list->bytes + *count,
            _mm512_maskz_compress_epi16(some, _mm512_loadu_si512(starts + 32 * half)));
        _mm512_storeu_si512(list->decisions + *count,
                            _mm512_maskz_compress_epi16(some, decisions[half]));
        *count += (size_t)__builtin_popcount(some);
    }
}

static VECTORS void sort_packets(struct batch *batch, const struct packets *packets)
{
    struct decision_writer writer = {0};
    size_t targets = 0;
    size_t timestamps = 0;
    for (size_t first = 0; first < packets->count; first += WINDOW) {
        __m512i headers = load(packets->headers + first);
        __m512i decisions[2];
        take_atoms(packets->headers + first, batch, &writer, decisions);
        add_to_list(&batch->targets, &targets,
                    _mm512_cmpeq_epi8_mask(headers & all_bytes(0xf0), all_bytes(0x90)),
                    packets->starts + first, decisions);
        add_to_list(&batch->timestamps, &timestamps,
                    _mm512_cmpeq_epi8_mask(headers, all_bytes(0x02)), packets->starts + first,
                    decisions);
    }
    batch->decision_count = writer.count;
    batch->targets.count = (uint32_t)targets;
    batch->timestamps.count = (uint32_t)timestamps;
}

/* Packs the low seven bits of each byte, in each 32-bit lane. */
VECTOR_STEP __m512i pack_sevens(__m512i bytes)
{
    __m512i pairs = _mm512_maddubs_epi16(_mm512_set1_epi16((short)0x8001), bytes & all_bytes(0x7f));
    return _mm512_madd_epi16(pairs, _mm512_set1_epi32(0x40000001));
}

/* Gives each lane the bits that it lacks from the lane this many before it. */
#define INHERIT(bits, given, distance)                                                             \
    do {                                                                                           \
        (bits) |= _mm512_alignr_epi32(bits, _mm512_setzero_si512(), 16 - (distance)) & ~(given);   \
        (given) |= _mm512_alignr_epi32(given, _mm512_setzero_si512(), 16 - (distance));            \
    } while (0)

/* Each timestamp replaces some low bits of the one before it. */
static VECTORS void read_timestamps(struct batch *batch, const uint32_t *payloads, uint64_t counter)
{
    bool goes_back = false;
    for (uint32_t first = 0; first < batch->timestamps.count; first += 16) {
        uint32_t count = MIN(batch->timestamps.count - first, 16);
        __mmask16 is_there = (__mmask16)((1U << count) - 1);
        uint64_t *counters = batch->counters + first;
        __m512i bytes = _mm512_maskz_loadu_epi32(is_there, payloads + first);
        __m512i last_bytes = ~bytes & all_bytes(0x80);
        if (G_UNLIKELY(_mm512_testn_epi32_mask(last_bytes, last_bytes))) {
            goes_back |= batch_read_timestamps(batch, first, first + count, &counter);
            continue;
        }
        __m512i used = _mm512_maskz_xor_epi32(is_there, last_bytes,
                                              _mm512_sub_epi32(last_bytes, _mm512_set1_epi32(1)));
        __m512i bits = pack_sevens(bytes & used);
        __m512i given = pack_sevens(used);
        INHERIT(bits, given, 1);
        INHERIT(bits, given, 2);
        INHERIT(bits, given, 4);
        INHERIT(bits, given, 8);
        __m512i before = _mm512_set1_epi32((int)counter);
        bits |= before & ~given;
        goes_back |= _mm512_cmplt_epu32_mask(bits, _mm512_alignr_epi32(bits, before, 15)) != 0;
        __m512i high = _mm512_set1_epi64((long long)(counter & ~(uint64_t)UINT32_MAX));
        _mm512_storeu_si512(counters, high | _mm512_cvtepu32_epi64(_mm512_castsi512_si256(bits)));
        _mm512_storeu_si512(counters + 8,
                            high | _mm512_cvtepu32_epi64(_mm512_extracti64x4_epi64(bits, 1)));
        counter = counters[15];
    }
    batch->timestamps_go_back = goes_back;
}

static size_t scan(struct batch *batch, size_t available, uint64_t counter)
{
    if (available < READ_AHEAD)
        return 0;
    struct packets packets;
    list_packets(&packets, batch->trace, MIN(available - READ_AHEAD, BATCH_MAX_BYTES - WINDOW));
    sort_packets(batch, &packets);
    read_timestamps(batch, packets.payloads, counter);
    return packets.size;
}

batch_scanner *batch_scan_by_avx512(void)
{
    if (!__builtin_cpu_supports("avx512vbmi2") || !__builtin_cpu_supports("avx512vbmi") ||
        !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("bmi2"))
        return NULL;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_tables);
    return scan;
}
#else
batch_scanner *batch_scan_by_avx512(void)
{
    return NULL;
}
#endif
