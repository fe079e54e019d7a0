/*
 * Lets the site solver read the packets that the interpreter has yet to get, as far as the chunk's
 * end or a loss of sync. It does not change the reader. One worker at a time may use it.
 */
#pragma once

#include "daemon/decode/coresight/etm4/reader.h"
#include "daemon/decode/coresight/etm4/speculation.h"

typedef struct lookahead {
    const struct etm4_config *config;
    struct etm4_packet_state packet_state;
    const uint8_t *at;
    const uint8_t *end;
    struct speculation speculation;
    int64_t *steps_left; /* a limit on work: it counts this down, and stops at 0 */
} Lookahead;

void lookahead_start(struct lookahead *lookahead, const struct etm4_reader *reader,
                     const struct speculation *speculation, int64_t *steps_left);
void lookahead_clear(struct lookahead *lookahead);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Lookahead, lookahead_clear)

/* False at the end. */
bool lookahead_next(struct lookahead *lookahead, struct etm4_packet *packet);
