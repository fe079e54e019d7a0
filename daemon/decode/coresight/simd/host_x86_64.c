/* Every x86-64 processor has SSE2. AVX2 is used where the processor has it. */
#include "daemon/decode/coresight/simd/internal.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

/* The flag of each even byte, in the lane that the byte starts. */
#define FLAG_BITS _mm_setr_epi16(1, 2, 4, 8, 16, 32, 64, 128)

/* Returns which of its bytes are IDs. */
static inline unsigned restore_one(const uint8_t *bytes, uint8_t *data)
{
    __m128i packed = _mm_loadu_si128((const void *)bytes);
    __m128i flags = _mm_and_si128(_mm_set1_epi16(bytes[FORMATTER_FRAME_SIZE - 1]), FLAG_BITS);
    _mm_storeu_si128((void *)data, _mm_or_si128(packed, _mm_min_epi16(flags, _mm_set1_epi16(1))));
    return (unsigned)_mm_movemask_epi8(_mm_slli_epi16(packed, 7)) & FORMATTER_EVEN_BYTES;
}

static size_t restore_sse2(const uint8_t *bytes, size_t count, uint8_t *data,
                           struct frame_with_ids *found)
{
    size_t length = 0;
    for (size_t i = 0; i < count;
         i++, bytes += FORMATTER_FRAME_SIZE, data += FORMATTER_FRAME_DATA_SIZE)
        length = list_if_ids(found, length, i, restore_one(bytes, data));
    return length;
}

AVX2 static size_t restore_avx2(const uint8_t *bytes, size_t count, uint8_t *data,
                                struct frame_with_ids *found)
{
    const __m256i ones = _mm256_set1_epi16(1);
    size_t length = 0;
    size_t i = 0;
    for (; count - i >= 2;
         i += 2, bytes += 2 * FORMATTER_FRAME_SIZE, data += 2 * FORMATTER_FRAME_DATA_SIZE) {
        __m256i packed = _mm256_loadu_si256((const void *)bytes);
        __m256i flags = _mm256_and_si256(
            _mm256_shuffle_epi8(packed, _mm256_set1_epi8(FORMATTER_FRAME_SIZE - 1)),
            _mm256_broadcastsi128_si256(FLAG_BITS));
        __m256i restored = _mm256_or_si256(packed, _mm256_min_epi16(flags, ones));
        _mm_storeu_si128((void *)data, _mm256_castsi256_si128(restored));
        _mm_storeu_si128((void *)(data + FORMATTER_FRAME_DATA_SIZE),
                         _mm256_extracti128_si256(restored, 1));
        unsigned low_bits = (unsigned)_mm256_movemask_epi8(_mm256_slli_epi16(packed, 7));
        length = list_if_ids(found, length, i, low_bits & FORMATTER_EVEN_BYTES);
        length = list_if_ids(found, length, i + 1,
                             low_bits >> FORMATTER_FRAME_SIZE & FORMATTER_EVEN_BYTES);
    }
    return i < count ? list_if_ids(found, length, i, restore_one(bytes, data)) : length;
}

/*
 * `candidates` has a bit for each place where a sync could start: a zero, with 0x80 eleven later.
 */
static const uint8_t *check_candidates(const uint8_t *at, unsigned candidates)
{
    for (; candidates; candidates &= candidates - 1) {
        if (is_sync(at + __builtin_ctz(candidates)))
            return at + __builtin_ctz(candidates);
    }
    return NULL;
}

static const uint8_t *find_sync_sse2(const uint8_t *at, const uint8_t *end)
{
    for (; end - at >= SYNC_SIZE - 1 + 16; at += 16) {
        __m128i last = _mm_loadu_si128((const void *)(at + SYNC_SIZE - 1));
        __m128i both = _mm_or_si128(_mm_loadu_si128((const void *)at),
                                    _mm_xor_si128(last, _mm_set1_epi8((char)0x80)));
        const uint8_t *sync = check_candidates(
            at, (unsigned)_mm_movemask_epi8(_mm_cmpeq_epi8(both, _mm_setzero_si128())));
        if (sync)
            return sync;
    }
    return simd_plain.find_sync(at, end);
}

AVX2 static const uint8_t *find_sync_avx2(const uint8_t *at, const uint8_t *end)
{
    for (; end - at >= SYNC_SIZE - 1 + 32; at += 32) {
        __m256i last = _mm256_loadu_si256((const void *)(at + SYNC_SIZE - 1));
        __m256i both = _mm256_or_si256(_mm256_loadu_si256((const void *)at),
                                       _mm256_xor_si256(last, _mm256_set1_epi8((char)0x80)));
        const uint8_t *sync = check_candidates(
            at, (unsigned)_mm256_movemask_epi8(_mm256_cmpeq_epi8(both, _mm256_setzero_si256())));
        if (sync)
            return sync;
    }
    return find_sync_sse2(at, end);
}

const struct simd_routines *const *simd_choices(void)
{
    static const struct simd_routines avx2 = {"avx2", restore_avx2, find_sync_avx2};
    static const struct simd_routines sse2 = {"sse2", restore_sse2, find_sync_sse2};
    static const struct simd_routines *const choices[] = {&avx2, &sse2, &simd_plain, NULL};
    return __builtin_cpu_supports("avx2") ? choices : choices + 1;
}
#endif
