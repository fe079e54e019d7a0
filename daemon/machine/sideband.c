/* How sideband records are admitted, wait for the watermark, and change the machine. */
#include "daemon/base/lock.h"
#include "daemon/machine/itineraries.h"
#include "daemon/machine/moved_text.h"
#include "daemon/machine/tasks.h"

#include <string.h>

enum {
    BYTES_PER_UNIT = 128,
    RECORDS_PER_LOCK = 1024, /* after which others get the lock */
};

/* A record with its strings interned. */
struct waiting {
    struct sideband record;
    uint64_t serial;
    struct dso *dso;
    struct comm *comm;
    uint8_t data[];
};

void machine_map(struct machine *machine, struct space *space, const struct mapping *mapping)
{
    size_t before = space_size(space);
    space_map(space, mapping);
    machine_count_space(machine, space, before);
}

static int32_t tid_of(const struct sideband *record)
{
    return record->tid == NO_ID ? record->pid : record->tid;
}

static struct mapping mapping_of(const struct sideband *record, struct dso *dso)
{
    uint64_t end = record->address + record->length;
    bool anchored = record->anchor != ANCHOR_NONE;
    return (struct mapping){
        .start = record->address,
        .end = end < record->address ? UINT64_MAX : end,
        .from = record->position,
        .dso = dso,
        .base = anchored ? record->anchor_address : record->address - record->offset,
        .anchor = record->anchor,
    };
}

static void apply_mmap(struct machine *machine, const struct sideband *record, struct dso *dso)
{
    struct mapping mapping = mapping_of(record, dso);
    struct space *space = &machine->global;
    if (record->pid != NO_ID) {
        tasks_mention(machine, record->pid, tid_of(record), record->position);
        struct process *process = tasks_process(machine, record->pid);
        tasks_add_expiry(machine, record->position, NULL, process);
        if (moved_text_note_mapping(process, &mapping))
            return;
        space = &process->space;
    } else if (record->cpu != NO_ID) {
        space = &machine_cpu(machine, record->cpu)->space;
    } else if (record->domain != NO_DOMAIN) {
        space = &machine->domains[record->domain];
    }
    machine_map(machine, space, &mapping);
}

static void apply(struct machine *machine, const struct waiting *waiting)
{
    const struct sideband *record = &waiting->record;
    switch (record->type) {
    case SIDEBAND_MMAP:
        apply_mmap(machine, record, waiting->dso);
        break;
    case SIDEBAND_COMM:
        tasks_apply_comm(machine, record, waiting->comm);
        break;
    case SIDEBAND_SERVICE:
        tasks_apply_service(machine, record, waiting->comm);
        break;
    case SIDEBAND_FORK:
        tasks_apply_fork(machine, record);
        break;
    case SIDEBAND_EXIT:
        tasks_apply_exit(machine, record);
        break;
    case SIDEBAND_SWITCH_IN:
    case SIDEBAND_SWITCH_OUT:
        itineraries_apply_switch(machine, record);
        break;
    case SIDEBAND_UNTRACED:
        itineraries_apply_untraced(machine, record);
        break;
    case SIDEBAND_POKE:
        machine_apply_poke(machine, record);
        break;
    }
}

static int64_t cost_of_waiting(const struct sideband *record)
{
    return 2 + (int64_t)(record->data_size / BYTES_PER_UNIT);
}

static void withdraw(struct machine *machine, int32_t tid)
{
    if (g_hash_table_remove(machine->announced, GINT_TO_POINTER(tid)))
        machine_count(machine, RESOURCE_THREADS, -1);
}

/* Returns whether it has taken all up to the position. */
static bool take_waiting(struct machine *machine, int64_t until, size_t most, bool applies)
{
    for (GTreeNode *node = NULL;
         machine->waiting && (node = g_tree_node_first(machine->waiting));) {
        struct waiting *waiting = g_tree_node_key(node);
        if (waiting->record.position > until)
            break;
        if (most-- == 0)
            return false;
        g_tree_remove(machine->waiting, waiting);
        withdraw(machine, tid_of(&waiting->record));
        withdraw(machine, waiting->record.parent_tid);
        machine_count(machine, RESOURCE_MAPPINGS, -cost_of_waiting(&waiting->record));
        if (applies)
            apply(machine, waiting);
        if (waiting->dso)
            waiting->dso->interned.uses--;
        if (waiting->comm)
            waiting->comm->interned.uses--;
        g_free(waiting);
    }
    return true;
}

void machine_drop_waiting(struct machine *machine)
{
    take_waiting(machine, POSITION_NEVER, SIZE_MAX, false);
    g_clear_pointer(&machine->waiting, g_tree_unref);
}

static int compare_waiting(const void *left, const void *right)
{
    const struct waiting *a = left;
    const struct waiting *b = right;
    if (a->record.position != b->record.position)
        return a->record.position < b->record.position ? -1 : 1;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

static void add_waiting(struct machine *machine, const struct sideband *record)
{
    struct waiting *waiting = g_malloc(sizeof *waiting + record->data_size);
    *waiting = (struct waiting){.record = *record, .serial = machine->records++};
    if (record->type == SIDEBAND_MMAP) {
        waiting->dso = machine_intern_dso(machine, record->path, record->build_id);
        waiting->dso->interned.uses++;
    } else if (record->type == SIDEBAND_COMM || record->type == SIDEBAND_SERVICE) {
        waiting->comm = machine_intern_comm(machine, record->comm);
        waiting->comm->interned.uses++;
    }
    if (record->data_size > 0)
        waiting->record.data = memcpy(waiting->data, record->data, record->data_size);
    waiting->record.path = waiting->record.build_id = waiting->record.comm = NULL;
    if (!machine->waiting)
        machine->waiting = g_tree_new(compare_waiting);
    g_tree_insert(machine->waiting, waiting, NULL);
    machine_count(machine, RESOURCE_MAPPINGS, cost_of_waiting(record));
}

static void note_if_new(const struct machine *machine, int32_t tid, GHashTable *new_tids)
{
    void *key = GINT_TO_POINTER(tid);
    if (tid > 0 && !g_hash_table_contains(machine->by_tid, key) &&
        !g_hash_table_contains(machine->announced, key))
        g_hash_table_add(new_tids, key);
}

bool machine_has_room(struct machine *machine, enum resource resource, uint64_t amount,
                      GError **error)
{
    if (!budget_take(machine->budget, resource, amount, error))
        return false;
    budget_give(machine->budget, resource, amount);
    return true;
}

/* What records add as they apply is counted then, so a limit can be passed by one batch's worth. */
static bool admit(struct machine *machine, const struct sideband *records, size_t count,
                  GError **error)
{
    g_autoptr(GHashTable) new_tids = g_hash_table_new(NULL, NULL);
    uint64_t cost = 0;
    for (const struct sideband *record = records; record < records + count; record++) {
        note_if_new(machine, tid_of(record), new_tids);
        note_if_new(machine, record->parent_tid, new_tids);
        cost += (uint64_t)cost_of_waiting(record);
    }
    machine_sweep_names(machine, !machine_has_room(machine, RESOURCE_MAPPINGS, cost, NULL));
    if (!machine_has_room(machine, RESOURCE_MAPPINGS, cost, error) ||
        !machine_has_room(machine, RESOURCE_THREADS, g_hash_table_size(new_tids), error))
        return false;
    machine_count(machine, RESOURCE_THREADS, g_hash_table_size(new_tids));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, new_tids);
    for (void *tid = NULL; g_hash_table_iter_next(&iterator, &tid, NULL);)
        g_hash_table_add(machine->announced, tid);
    return true;
}

bool machine_add_sideband(struct machine *machine, const struct sideband *records, size_t count,
                          GError **error)
{
    int64_t watermark = -1;
    for (size_t next = 0; next < count;) {
        WITH_WRITE_LOCK(&machine->lock);
        if (next == 0 && !admit(machine, records, count, error))
            return false;
        for (size_t end = MIN(count, next + RECORDS_PER_LOCK); next < end; next++)
            add_waiting(machine, &records[next]);
        watermark = machine->watermark;
        if (next == count && take_waiting(machine, watermark, RECORDS_PER_LOCK, true))
            return true;
    }
    if (count > 0)
        machine_advance(machine, watermark);
    return true;
}

void machine_advance(struct machine *machine, int64_t watermark)
{
    for (bool is_done = false; !is_done;) {
        WITH_WRITE_LOCK(&machine->lock);
        is_done = take_waiting(machine, watermark, RECORDS_PER_LOCK, true);
        if (is_done)
            machine->watermark = MAX(machine->watermark, watermark);
    }
}
