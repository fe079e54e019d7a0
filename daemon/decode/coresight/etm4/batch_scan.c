#include "daemon/decode/coresight/etm4/batch_scan.h"

#include "daemon/decode/coresight/etm4/packet.h"

struct decision_writer decision_writer_add_packets(struct decision_writer writer,
                                                   struct batch *batch, const uint8_t *headers)
{
    for (unsigned i = 0; i < BATCH_GROUP; i++) {
        uint32_t atoms = etm4_atoms[headers[i]] | (headers[i] < 0xc0);
        unsigned count = 31 - (unsigned)__builtin_clz(atoms);
        decision_writer_add(&writer, batch, atoms ^ 1U << count, count);
    }
    return writer;
}

bool batch_read_timestamps(struct batch *batch, size_t first, size_t end, uint64_t *counter)
{
    bool goes_back = false;
    for (size_t i = first; i < end; *counter = batch->counters[i++]) {
        batch->counters[i] =
            batch_read_timestamp(batch->trace + batch->timestamps.bytes[i], *counter);
        goes_back |= batch->counters[i] < *counter;
    }
    return goes_back;
}
