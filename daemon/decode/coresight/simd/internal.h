/* What the files of this folder share. */
#pragma once

#include "daemon/decode/coresight/simd/simd.h"

#include <stdbool.h>
#include <string.h>

/* An A-Sync packet is eleven zeros and 0x80. */
enum {
    SYNC_SIZE = 12
};

/* Returns the list's new length. It has no branch, since nothing predicts where IDs come. */
static inline size_t list_if_ids(struct frame_with_ids *found, size_t length, size_t index,
                                 unsigned id_bytes)
{
    found[length] = (struct frame_with_ids){(uint16_t)id_bytes, (uint16_t)index};
    return length + (id_bytes != 0);
}

static inline bool is_sync(const uint8_t *at)
{
    static const uint8_t sync[SYNC_SIZE] = {[SYNC_SIZE - 1] = 0x80};
    return memcmp(at, sync, SYNC_SIZE) == 0;
}
