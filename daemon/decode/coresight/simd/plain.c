#include "daemon/decode/coresight/simd/internal.h"

#include <glib.h>

static bool unpack_one(const uint8_t *bytes, uint8_t *data)
{
    const uint64_t even_low_bits = 0x0001000100010001;
    const uint64_t spread = 0x0000200040008001; /* moves bit n of a nibble to bit 16n */
    uint8_t flags = bytes[FORMATTER_FRAME_SIZE - 1];
    uint64_t halves[2];
    memcpy(halves, bytes, sizeof halves);
    if ((halves[0] | halves[1]) & GUINT64_TO_LE(even_low_bits))
        return false;
    halves[0] |= GUINT64_TO_LE((flags & 0xf) * spread & even_low_bits);
    halves[1] |= GUINT64_TO_LE((flags >> 4) * spread & even_low_bits);
    memcpy(data, halves, sizeof halves);
    return true;
}

static size_t unpack_plain(const uint8_t *bytes, size_t count, uint8_t *data)
{
    size_t done = 0;
    while (done < count &&
           unpack_one(bytes + done * FORMATTER_FRAME_SIZE, data + done * FORMATTER_FRAME_DATA_SIZE))
        done++;
    return done;
}

static const uint8_t *find_sync(const uint8_t *at, const uint8_t *end)
{
    for (; end - at >= SYNC_SIZE; at++) {
        if (is_sync(at))
            return at;
    }
    return NULL;
}

const struct simd_routines simd_plain = {"plain", unpack_plain, find_sync};

#if !defined(__x86_64__) && !(defined(__aarch64__) && defined(__AARCH64EL__))
const struct simd_routines *const *simd_choices(void)
{
    static const struct simd_routines *const choices[] = {&simd_plain, NULL};
    return choices;
}
#endif
