#include "daemon/base/lock.h"

#include <stdint.h>

G_STATIC_ASSERT(LOCK_POOL < 32);

static _Thread_local uint32_t held_ranks;

void lock_rank_enter(enum lock_rank rank)
{
    if (G_UNLIKELY(held_ranks >> rank))
        g_critical("a lock of rank %u is taken while one of rank %d is held", rank,
                   g_bit_nth_msf(held_ranks, -1));
    held_ranks |= 1U << rank;
}

void lock_rank_leave(enum lock_rank rank)
{
    held_ranks &= ~(1U << rank);
}
