#include "daemon/decode/engine/batch_follower.h"

#include "daemon/decode/engine/run_loop.h"

struct batch *batch_follower_own_batch(void)
{
    static GPrivate own = G_PRIVATE_INIT(g_free);
    if (!g_private_get(&own))
        g_private_set(&own, g_new0(struct batch, 1));
    return g_private_get(&own);
}

static struct batch_position position_of(const struct batch_list *list, uint32_t index)
{
    return (struct batch_position){list->bytes[index], list->decisions[index]};
}

/* `known` is a position that is no later than the start of the decision's packet. */
static void take_decision(struct follower *follower, const struct batch *batch,
                          struct batch_progress *done, struct batch_position *known)
{
    if (done->targets > 0 && batch->targets.bytes[done->targets - 1] > known->byte)
        *known = position_of(&batch->targets, done->targets - 1);
    if (done->timestamps > 0 && batch->timestamps.bytes[done->timestamps - 1] > known->byte)
        *known = position_of(&batch->timestamps, done->timestamps - 1);
    uint32_t index = done->decisions++;
    batch->find_decision(batch, known, index);
    follower->cursor->byte = batch->first_byte + known->byte;
    follower_take_decision(follower, batch->decisions[index / 8] >> index % 8 & 1);
}

/* Returns false if the follower has lost its sync. */
static bool settle_at(struct follower *follower, const struct batch *batch, uint32_t byte)
{
    follower->cursor->byte = batch->first_byte + byte;
    follower_settle(follower);
    return !follower->has_lost_sync;
}

static void take_target(struct follower *follower, const struct batch *batch, uint32_t index)
{
    struct code_address code = batch_address_of(batch, batch_target(batch, index));
    if (settle_at(follower, batch, batch->targets.bytes[index]) &&
        !(follower->setup.is_marker && follower->setup.is_marker(follower, code.address)))
        follower_take_address(follower, code);
}

static void take_timestamp(struct follower *follower, const struct batch *batch, uint32_t index)
{
    flow_writer_announce_timestamp(follower->writer, batch->counters[index]);
    if (settle_at(follower, batch, batch->timestamps.bytes[index]))
        flow_writer_add_timestamp(follower->writer, batch->counters[index]);
}

/* Gives the follower whatever is next. Returns false at the end of the batch. */
static bool take_one(struct follower *follower, const struct batch *batch,
                     struct batch_progress *done, struct batch_position *known)
{
    struct batch_position target = position_of(&batch->targets, done->targets);
    struct batch_position timestamp = position_of(&batch->timestamps, done->timestamps);
    uint32_t decisions_end = MIN(MIN(target.decisions, timestamp.decisions), batch->decision_count);
    if (done->decisions < decisions_end) {
        if (follower->where == WHERE_UNKNOWN && !flow_writer_is_flowing(follower->writer)) {
            follower_lose_track(follower);
            done->decisions = decisions_end; /* only an address can say where the code is */
        } else {
            take_decision(follower, batch, done, known);
        }
    } else if (target.byte < timestamp.byte) {
        take_target(follower, batch, done->targets++);
    } else if (timestamp.byte < target.byte) {
        take_timestamp(follower, batch, done->timestamps++);
    } else {
        return false;
    }
    return true;
}

static void end_list(struct batch_list *list)
{
    list->bytes[list->count] = list->decisions[list->count] = UINT16_MAX;
}

void batch_follower_follow(struct follower *follower, struct batch *batch)
{
    end_list(&batch->targets);
    end_list(&batch->timestamps);
    struct batch_progress done = {0};
    struct batch_position known = {0};
    do {
        run_loop_follow(follower, batch, &done);
    } while (take_one(follower, batch, &done, &known) && !follower->has_lost_sync);
}
