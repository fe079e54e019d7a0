#include "client/export/call_order.h"

enum {
    /* How many calls in a row may have been entered by branches that were not recorded. */
    MAX_UNSEEN_ENTRIES = 8
};

struct call_entry {
    struct logged_sample record;
    size_t earliest; /* the first record that it may precede */
};

static bool holds(const struct logged_sample *outer, const struct logged_sample *inner)
{
    return outer->depth < inner->depth &&
           outer->call.first_instruction <= inner->call.first_instruction;
}

/*
 * When the records are read backwards, a call comes before its callees. It began after the first
 * call that is then found not to be one of its callees.
 */
static void find_entries(struct call_order *order)
{
    g_autoptr(GArray) open = g_array_new(FALSE, FALSE, sizeof(struct call_entry));
    for (size_t after = order->records->count;; after--) {
        const struct logged_sample *record =
            after > 0 ? spool_row(order->records, after - 1) : NULL;
        if (record && record->kind != LOGGED_CALL)
            continue;
        for (; open->len > 0; g_array_set_size(open, open->len - 1)) {
            struct call_entry *innermost = &g_array_index(open, struct call_entry, open->len - 1);
            if (record && holds(&innermost->record, record))
                break;
            innermost->earliest = after;
            spool_append(&order->entries, innermost);
        }
        if (!record)
            return;
        g_array_append_vals(open, &(struct call_entry){.record = *record}, 1);
    }
}

void call_order_init(struct call_order *order, struct logged_thread *thread)
{
    *order = (struct call_order){.records = &thread->records};
    spool_init(&order->entries, thread->records.file, sizeof(struct call_entry));
    find_entries(order);
    order->entries_left = order->entries.count;
}

void call_order_clear(struct call_order *order)
{
    spool_clear(&order->entries);
}

/*
 * Several calls may begin before the next record. This returns the one at index `place`, counting
 * from the outermost, or NULL if there are fewer.
 */
static const struct logged_sample *waiting_call(struct call_order *order, size_t place)
{
    if (place >= order->entries_left)
        return NULL;
    const struct call_entry *entry = spool_row(&order->entries, order->entries_left - 1 - place);
    return entry->earliest <= order->next_record ? &entry->record : NULL;
}

static bool leads_to(const struct logged_sample *branch, const struct logged_sample *call)
{
    return branch->kind == LOGGED_BRANCH && branch->branch.addr == call->ip &&
           branch->time >= call->call.entry_time &&
           (branch->ip == call->call.site || (branch->branch.flags & BRANCH_TRACE_BEGIN));
}

static int64_t end_of_gap(struct call_order *order, size_t gap)
{
    for (size_t i = gap + 1; i < order->records->count; i++) {
        const struct logged_sample *record = spool_row(order->records, i);
        if (record->kind == LOGGED_BRANCH)
            return record->branch.flags & BRANCH_TRACE_BEGIN ? record->time : -1;
        if (record->kind == LOGGED_GAP)
            break;
    }
    return -1;
}

/* Whether the first waiting call began before this record. */
static bool entry_precedes(struct call_order *order, const struct logged_sample *record)
{
    const struct logged_sample *call = waiting_call(order, 0);
    if (!call)
        return false;
    if (record->kind == LOGGED_CALL)
        return true;
    order->entry_is_due = leads_to(record, call);
    if (order->entry_is_due)
        return false;
    if (call->call.entry_time < record->time)
        return true;
    /* A call that a jump entered just as trace stopped began before the gap. */
    if (record->kind == LOGGED_GAP)
        return call->call.entry_time == record->time &&
               record->time < end_of_gap(order, order->next_record);
    for (size_t place = 1; place <= MAX_UNSEEN_ENTRIES && (call = waiting_call(order, place));
         place++) {
        if (leads_to(record, call))
            return true;
    }
    return false;
}

int64_t call_order_end_of_gap(struct call_order *order)
{
    return end_of_gap(order, order->next_record - 1);
}

bool call_order_next(struct call_order *order, struct call_order_step *step)
{
    if (order->next_record == order->records->count)
        return false;
    /* A copy, since looking ahead may reuse the spool's row. */
    struct logged_sample record =
        *(const struct logged_sample *)spool_row(order->records, order->next_record);
    step->follows_branch = order->entry_is_due;
    order->entry_is_due = false;
    step->enters = step->follows_branch || entry_precedes(order, &record);
    if (step->enters) {
        step->record =
            ((const struct call_entry *)spool_row(&order->entries, --order->entries_left))->record;
        step->time = step->record.call.entry_time;
    } else {
        step->record = record;
        step->time = record.time;
        order->next_record++;
    }
    return !order->records->file->failure;
}
