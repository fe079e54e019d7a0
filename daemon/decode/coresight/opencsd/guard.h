/*
 * Recognises the series of ETMv4 and ETE packets on which OpenCSD's decoder touches memory that is
 * not its own. It judges packets as the library itself parses them, since a hostile stream can make
 * any other parser see different ones. One worker at a time may use a guard.
 */
#pragma once

#include <opencsd/c_api/opencsd_c_api.h>
#include <stdbool.h>

/* The library counts speculative elements in an int. Real units hold a few hundred at most. */
#define GUARD_MAX_SPECULATION 0xffff

/* Set `max_speculation`, and zero the rest. */
struct guard {
    uint32_t max_speculation;
    bool awaits_address;
    /*
     * Bit N is set if, with the newest N P0 elements cancelled, no address would follow the last
     * atom.
     */
    uint64_t ends_in_atom;
};

/*
 * Whether the library's decoder may safely take this packet next. If not, reset it and the guard.
 */
bool guard_admits(struct guard *guard, const ocsd_etmv4_i_pkt *packet);
