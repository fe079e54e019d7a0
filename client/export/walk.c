#include "client/export/walk.h"

enum {
    /* How many calls in a row may have been entered by branches that were not recorded. */
    MAX_UNSEEN_ENTRIES = 8
};

struct entry {
    struct history_record record;
    size_t earliest; /* the first record that it may precede */
};

static bool holds(const struct history_record *outer, const struct history_record *inner)
{
    return outer->depth < inner->depth &&
           outer->call.first_instruction <= inner->call.first_instruction;
}

/* Backwards, a call comes before its callees, and is over at the first that it does not hold. */
static void find_entries(Walk *walk)
{
    g_autoptr(GArray) open = g_array_new(FALSE, FALSE, sizeof(struct entry));
    for (size_t after = walk->records->count;; after--) {
        const struct history_record *record =
            after > 0 ? spool_row(walk->records, after - 1) : NULL;
        if (record && record->kind != HISTORY_CALL)
            continue;
        for (; open->len > 0; g_array_set_size(open, open->len - 1)) {
            struct entry *innermost = &g_array_index(open, struct entry, open->len - 1);
            if (record && holds(&innermost->record, record))
                break;
            innermost->earliest = after;
            spool_append(&walk->entries, innermost);
        }
        if (!record)
            return;
        g_array_append_vals(open, &(struct entry){.record = *record}, 1);
    }
}

Walk walk_start(struct history_thread *thread)
{
    Walk walk = {.records = &thread->records,
                 .entries = spool_make(thread->records.file, sizeof(struct entry))};
    find_entries(&walk);
    walk.entries_left = walk.entries.count;
    return walk;
}

void walk_clear(Walk *walk)
{
    spool_clear(&walk->entries);
}

/* The calls that may begin before the next record, outermost first; then NULL. */
static const struct history_record *waiting_call(Walk *walk, size_t place)
{
    if (place >= walk->entries_left)
        return NULL;
    const struct entry *entry = spool_row(&walk->entries, walk->entries_left - 1 - place);
    return entry->earliest <= walk->next_record ? &entry->record : NULL;
}

static bool leads_to(const struct history_record *branch, const struct history_record *call)
{
    return branch->kind == HISTORY_BRANCH && branch->branch.addr == call->ip &&
           branch->time >= call->call.entry_time &&
           (branch->ip == call->call.site || (branch->branch.flags & BRANCH_TRACE_BEGIN));
}

/* Whether the first waiting call began before this record. */
static bool entry_precedes(Walk *walk, const struct history_record *record)
{
    const struct history_record *call = waiting_call(walk, 0);
    if (!call)
        return false;
    if (record->kind == HISTORY_CALL)
        return true;
    walk->entry_is_due = leads_to(record, call);
    if (walk->entry_is_due)
        return false;
    if (call->call.entry_time < record->time)
        return true;
    for (size_t place = 1; place <= MAX_UNSEEN_ENTRIES && (call = waiting_call(walk, place));
         place++) {
        if (leads_to(record, call))
            return true;
    }
    return false;
}

bool walk_next(Walk *walk, struct walk_step *step)
{
    if (walk->next_record == walk->records->count)
        return false;
    const struct history_record *record = spool_row(walk->records, walk->next_record);
    step->follows_branch = walk->entry_is_due;
    walk->entry_is_due = false;
    step->enters = step->follows_branch || entry_precedes(walk, record);
    if (step->enters) {
        step->record =
            ((const struct entry *)spool_row(&walk->entries, --walk->entries_left))->record;
        step->time = step->record.call.entry_time;
    } else {
        step->record = *record;
        step->time = record->time;
        walk->next_record++;
    }
    return !walk->records->file->failure;
}
