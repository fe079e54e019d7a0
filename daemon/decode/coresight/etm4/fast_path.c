#include "daemon/decode/coresight/etm4/fast_path.h"

#include "daemon/decode/coresight/etm4/batch_reader.h"
#include "daemon/decode/engine/batch_follower.h"

#include <string.h>

void etm4_fast_path_decode(struct etm4_interpreter *etm4)
{
    struct etm4_reader *reader = etm4->reader;
    struct batch *batch = batch_follower_own_batch();
    for (size_t size = 0;
         (size = etm4_batch_read(batch, &reader->packet_state, reader->at, reader->end)) > 0;) {
        batch->first_byte = (uint32_t)(reader->at - reader->start);
        batch_follower_follow(&etm4->follower, batch);
        if (etm4->follower.has_lost_sync) {
            reader->at = reader->start + etm4->follower.cursor->byte;
            reader->at += etm4_batch_packet_size(reader->at);
            return;
        }
        if (batch->targets.count > 0)
            etm4->thumb = reader->packet_state.addresses[0].thumb;
        reader->at += size;
    }
}

static void stay_at_packet(const struct batch *batch G_GNUC_UNUSED,
                           struct batch_position *at G_GNUC_UNUSED, uint32_t decision G_GNUC_UNUSED)
{
}

void etm4_fast_path_take_atoms(struct etm4_interpreter *etm4, uint32_t atoms)
{
    struct batch *batch = batch_follower_own_batch();
    batch->first_byte = (uint32_t)(etm4->reader->packet_start - etm4->reader->start);
    batch->decision_count = g_bit_storage(atoms) - 1;
    batch->find_decision = stay_at_packet;
    etm4_batch_set_modes(batch, etm4->aarch64);
    batch->targets.count = batch->timestamps.count = 0;
    batch->timestamps_go_back = false;
    uint64_t bits = GUINT64_TO_LE(atoms);
    memcpy(batch->decisions, &bits, sizeof bits);
    batch_follower_follow(&etm4->follower, batch);
}
