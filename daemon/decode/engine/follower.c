#include "daemon/decode/engine/follower.h"

#include "daemon/decode/engine/block_scanner.h"
#include "daemon/decode/engine/straight_code.h"

/* No real code goes this far without a branch: the image has data or padding here. */
enum {
    MAX_PLAIN_BLOCKS = 256
};

void follower_init(struct follower *follower, struct flow_writer *writer,
                   const struct follower_setup *setup)
{
    g_assert(setup->return_stack_size <= RETURN_STACK_MAX_SIZE);
    *follower = (struct follower){
        .setup = *setup,
        .writer = writer,
        .cursor = flow_writer_cursor(writer),
        .returns.size = setup->return_stack_size,
    };
}

void follower_forget_address(struct follower *follower)
{
    follower->where = WHERE_UNKNOWN;
    follower->call_is_pending = false;
}

static void reject_image(struct follower *follower, uint64_t address)
{
    struct follower_setup setup = follower->setup;
    flow_writer_add_gap(follower->writer, GAP_WRONG_IMAGE, address);
    follower_init(follower, follower->writer, &setup);
    follower->has_lost_sync = true;
    setup.lose_sync(follower);
}

void follower_lose_track(struct follower *follower)
{
    follower_forget_address(follower);
    return_stack_keep(&follower->returns, 0);
    follower->returns_are_partial = true;
}

static void push_return(struct follower *follower, struct code_address address)
{
    if (!follower->returns_are_paused)
        return_stack_push(&follower->returns, address);
}

static void go_to(struct follower *follower, struct code_address address)
{
    if (follower->setup.arrive)
        follower->setup.arrive(follower, address.address);
    if (follower->call_is_pending)
        push_return(follower, follower->after_branch);
    follower_forget_address(follower);
    follower->where = WHERE_KNOWN;
    follower->next = address;
}

void follower_settle(struct follower *follower)
{
    if (follower->where != WHERE_AFTER_BLOCK)
        return;
    flow_word word = follower->cursor->out[-1];
    const struct block *block = flow_last_block(word);
    uint64_t start = block->offset + follower->cursor->range.bias;
    struct code_address after = {start + block->size, block->mode};
    if (!flow_ends_taken(word)) {
        if (!block->may_fall_through) {
            reject_image(follower, after.address - block->last_size);
            return;
        }
        go_to(follower, after);
    } else if (block->indirect) {
        follower->where = WHERE_AFTER_BRANCH;
        follower->call_is_pending = block->kind == BLOCK_CALL;
        follower->after_branch = after;
    } else {
        go_to(follower, (struct code_address){start + (uint64_t)block->target, block->target_mode});
    }
}

bool follower_know_address(struct follower *follower)
{
    follower_settle(follower);
    struct code_address popped;
    if (follower->where == WHERE_AFTER_BRANCH && return_stack_pop(&follower->returns, &popped))
        go_to(follower, popped);
    /* No address came for the handler, so it was not traced, and has now returned. */
    if (follower->where == WHERE_AFTER_EXCEPTION) {
        flow_writer_add_gap(follower->writer, GAP_ELIDED, 0);
        go_to(follower, follower->next);
    }
    if (follower->where == WHERE_KNOWN && follower->has_thread)
        return true;
    if (flow_writer_is_flowing(follower->writer)) {
        bool excused = follower->setup.may_omit_addresses ||
                       (follower->returns.size > 0 && follower->returns_are_partial);
        flow_writer_add_gap(follower->writer, excused ? GAP_ELIDED : GAP_DAMAGED, 0);
    }
    follower_lose_track(follower);
    return false;
}

const struct block *follower_find_block(struct follower *follower)
{
    const struct mapped_range *range = flow_writer_locate(follower->writer, follower->next.address);
    const struct block *block = NULL;
    if (range && follower->pick_block) {
        block = follower->pick_block(follower, range);
    } else if (range) {
        block = block_scanner_natural(range, follower->next.address, follower->next.mode,
                                      follower->setup.waits_are_traced);
        if (!block)
            flow_writer_add_missing(follower->writer, follower->next.address);
    }
    if (!block)
        follower_lose_track(follower);
    return block;
}

void follower_add_block(struct follower *follower, const struct block *block, bool taken)
{
    flow_writer_add(follower->writer, block, taken);
    follower->where = WHERE_AFTER_BLOCK;
    if (taken && block->kind == BLOCK_CALL && !block->indirect) {
        uint64_t end = block->offset + follower->cursor->range.bias + block->size;
        push_return(follower, (struct code_address){end, block->mode});
    }
}

const struct block *follower_find_branch(struct follower *follower)
{
    for (unsigned passed = 0; follower_know_address(follower); passed++) {
        if (flow_writer_is_over_limit(follower->writer)) {
            reject_image(follower, follower->next.address);
            break;
        }
        const struct block *block = follower_find_block(follower);
        if (block && block->kind != BLOCK_PLAIN)
            return block;
        if (block && (block->is_undefined || passed == MAX_PLAIN_BLOCKS))
            reject_image(follower, follower->next.address);
        else if (block)
            follower_add_block(follower, block, false);
    }
    return NULL;
}

void follower_take_decision(struct follower *follower, bool taken)
{
    const struct block *block = follower_find_branch(follower);
    if (block)
        follower_add_block(follower, block, taken);
}

static bool leads_to(struct follower *follower, uint64_t end)
{
    if (follower->pick_block) /* a branch in the image may have been patched away */
        return end - follower->next.address <= STRAIGHT_CODE_MAX_BYTES;
    return straight_code_leads_to(follower->writer, follower->next.address, &end,
                                  follower->next.mode, follower->setup.waits_are_traced);
}

void follower_walk_to(struct follower *follower, uint64_t end)
{
    for (unsigned passed = 0; follower_know_address(follower) && follower->next.address != end;
         passed++) {
        uint64_t address = follower->next.address;
        const struct block *block = follower_find_block(follower);
        if (!block)
            return;
        if (end - address < block->size)
            block = block_scanner_exact(&follower->cursor->range, address, end, follower->next.mode,
                                        BLOCK_ENDS_PLAIN);
        else if (passed == 0 && !leads_to(follower, end))
            block = NULL;
        if (!block || block->kind != BLOCK_PLAIN || passed == MAX_PLAIN_BLOCKS ||
            flow_writer_is_over_limit(follower->writer)) {
            flow_writer_add_gap(follower->writer, GAP_WRONG_IMAGE, address);
            follower_lose_track(follower);
            return;
        }
        follower_add_block(follower, block, false);
    }
}

void follower_take_branch_at(struct follower *follower, struct code_address source)
{
    if (!follower_know_address(follower))
        go_to(follower, source);
    for (const struct block *block = NULL; (block = follower_find_branch(follower));) {
        uint64_t last = follower->next.address + block->size - block->last_size;
        if (last > source.address) {
            reject_image(follower, follower->next.address);
            return;
        }
        follower_add_block(follower, block, last == source.address);
        if (last == source.address)
            return;
    }
}

void follower_go_to(struct follower *follower, struct code_address address,
                    const struct return_stack *returns)
{
    go_to(follower, address);
    if (returns)
        follower->returns = *returns;
}

void follower_take_address(struct follower *follower, struct code_address address)
{
    go_to(follower, address);
    if (follower->returns_are_paused)
        return_stack_keep(&follower->returns, 0);
    follower->returns_are_paused = false;
}

void follower_set_thread(struct follower *follower, int32_t tid, struct privilege privilege)
{
    if (follower->where == WHERE_AFTER_EXCEPTION)
        follower_forget_address(follower);
    follower->has_thread = true;
    flow_writer_set_thread(follower->writer, tid, privilege);
}

void follower_set_mode(struct follower *follower, enum instruction_set mode)
{
    if (follower->where == WHERE_KNOWN)
        follower->next.mode = mode;
}

void follower_enter_handler(struct follower *follower, struct code_address resume)
{
    follower_forget_address(follower);
    follower->where = WHERE_AFTER_EXCEPTION;
    follower->next = resume;
}

/*
 * If the last branch has no target yet, the unit may have left that out just before it emptied its
 * stack. So the newest entry stays until an address comes.
 */
void follower_take_sync_point(struct follower *follower)
{
    return_stack_keep(&follower->returns, follower->where == WHERE_AFTER_BRANCH);
    follower->returns_are_partial = follower->call_is_pending = false;
    follower->returns_are_paused = true;
}

void follower_empty_returns(struct follower *follower)
{
    return_stack_keep(&follower->returns, 0);
    follower->returns_are_partial = false;
}
