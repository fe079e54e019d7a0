/* Every AArch64 processor that runs Linux has NEON. */
#include "daemon/decode/coresight/simd/internal.h"

#if defined(__aarch64__) && defined(__AARCH64EL__)
#include <arm_neon.h>

static size_t restore_neon(const uint8_t *bytes, size_t count, uint8_t *data,
                           struct frame_with_ids *found)
{
    /* Each lane starts with an even byte. These are that byte's flag, and its bit in `id_bytes`. */
    const uint16x8_t flag_bits = {1, 2, 4, 8, 16, 32, 64, 128};
    const uint16x8_t id_bits = vmulq_u16(flag_bits, flag_bits);
    const uint16x8_t ones = vdupq_n_u16(1);
    size_t length = 0;
    for (size_t i = 0; i < count;
         i++, bytes += FORMATTER_FRAME_SIZE, data += FORMATTER_FRAME_DATA_SIZE) {
        uint16x8_t packed = vreinterpretq_u16_u8(vld1q_u8(bytes));
        uint16x8_t flags = vtstq_u16(vdupq_n_u16(bytes[FORMATTER_FRAME_SIZE - 1]), flag_bits);
        vst1q_u8(data, vreinterpretq_u8_u16(vorrq_u16(packed, vandq_u16(flags, ones))));
        length =
            list_if_ids(found, length, i, vaddvq_u16(vandq_u16(vtstq_u16(packed, ones), id_bits)));
    }
    return length;
}

static const uint8_t *find_sync_neon(const uint8_t *at, const uint8_t *end)
{
    for (; end - at >= SYNC_SIZE - 1 + 16; at += 16) {
        /* A byte is zero where a sync could start: a zero, with 0x80 eleven bytes later. */
        uint8x16_t both =
            vorrq_u8(vld1q_u8(at), veorq_u8(vld1q_u8(at + SYNC_SIZE - 1), vdupq_n_u8(0x80)));
        const uint8_t *sync =
            vminvq_u8(both) == 0 ? simd_plain.find_sync(at, at + SYNC_SIZE - 1 + 16) : NULL;
        if (sync)
            return sync;
    }
    return simd_plain.find_sync(at, end);
}

const struct simd_routines *const *simd_choices(void)
{
    static const struct simd_routines neon = {"neon", restore_neon, find_sync_neon};
    static const struct simd_routines *const choices[] = {&neon, &simd_plain, NULL};
    return choices;
}
#endif
