#include "daemon/decode/coresight/simd/internal.h"

static size_t restore_frames(const uint8_t *bytes, size_t count, uint8_t *data,
                             struct frame_with_ids *found)
{
    size_t length = 0;
    for (size_t i = 0; i < count;
         i++, bytes += FORMATTER_FRAME_SIZE, data += FORMATTER_FRAME_DATA_SIZE) {
        unsigned id_bytes = 0;
        memcpy(data, bytes, FORMATTER_FRAME_DATA_SIZE);
        for (unsigned at = 0; at < FORMATTER_FRAME_SIZE; at += 2) {
            id_bytes |= (bytes[at] & 1U) << at;
            data[at] |= (uint8_t)(bytes[FORMATTER_FRAME_SIZE - 1] >> at / 2 & 1);
        }
        length = list_if_ids(found, length, i, id_bytes);
    }
    return length;
}

static const uint8_t *find_sync(const uint8_t *at, const uint8_t *end)
{
    for (; end - at >= SYNC_SIZE; at++) {
        if (is_sync(at))
            return at;
    }
    return NULL;
}

const struct simd_routines simd_plain = {"plain", restore_frames, find_sync};

#if !defined(__x86_64__) && !(defined(__aarch64__) && defined(__AARCH64EL__))
const struct simd_routines *const *simd_choices(void)
{
    static const struct simd_routines *const choices[] = {&simd_plain, NULL};
    return choices;
}
#endif
