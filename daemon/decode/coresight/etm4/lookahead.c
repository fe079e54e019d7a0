#include "daemon/decode/coresight/etm4/lookahead.h"

void lookahead_start(struct lookahead *lookahead, const struct etm4_reader *reader,
                     const struct speculation *speculation, int64_t *steps_left)
{
    *lookahead = (struct lookahead){
        .config = &reader->config,
        .packet_state = reader->packet_state,
        .at = reader->at,
        .end = reader->end,
        .steps_left = steps_left,
    };
    *steps_left -= speculation->count;
    if (*steps_left > 0 && reader->config.max_speculation > 0)
        speculation_copy(&lookahead->speculation, speculation);
}

void lookahead_clear(struct lookahead *lookahead)
{
    speculation_clear(&lookahead->speculation);
}

static bool parse(struct lookahead *lookahead, struct etm4_packet *packet)
{
    if (lookahead->at == lookahead->end || --*lookahead->steps_left <= 0)
        return false;
    int size = etm4_parse(lookahead->config, &lookahead->packet_state, lookahead->at,
                          lookahead->end, packet);
    if (size <= 0 || packet->type == ETM4_OVERFLOW)
        return false;
    lookahead->at += size;
    return true;
}

bool lookahead_next(struct lookahead *lookahead, struct etm4_packet *packet)
{
    if (lookahead->config->max_speculation == 0)
        return parse(lookahead, packet);
    while (!speculation_release(&lookahead->speculation, lookahead->config, packet)) {
        if (!parse(lookahead, packet) ||
            !speculation_add(&lookahead->speculation, lookahead->config, packet))
            return false;
    }
    return true;
}
