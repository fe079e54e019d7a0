/* What the files of this folder share. */
#pragma once

#include "daemon/decode/coresight/simd/simd.h"

#include <stdbool.h>
#include <string.h>

/* An A-Sync packet is eleven zeros and 0x80. */
enum {
    SYNC_SIZE = 12
};

static inline bool is_sync(const uint8_t *at)
{
    static const uint8_t sync[SYNC_SIZE] = {[SYNC_SIZE - 1] = 0x80};
    return memcmp(at, sync, SYNC_SIZE) == 0;
}
