#include "daemon/machine/sideband_queue.h"

#include <string.h>

static int64_t cost_of_waiting(const struct sideband *record)
{
    return 2 + (int64_t)(record->data_size / BYTES_PER_MAPPING);
}

static void withdraw(struct sideband_queue *queue, int32_t tid)
{
    if (g_hash_table_remove(queue->new_tids, GINT_TO_POINTER(tid)))
        usage_count(queue->usage, RESOURCE_THREADS, -1);
}

struct queued_record *sideband_queue_pop(struct sideband_queue *queue, int64_t position)
{
    GTreeNode *node = g_tree_node_first(queue->records);
    struct queued_record *queued = node ? g_tree_node_key(node) : NULL;
    if (!queued || queued->record.position > position)
        return NULL;
    g_tree_remove(queue->records, queued);
    withdraw(queue, sideband_tid(&queued->record));
    withdraw(queue, queued->record.parent_tid);
    usage_count(queue->usage, RESOURCE_MAPPINGS, -cost_of_waiting(&queued->record));
    return queued;
}

void queued_record_free(struct queued_record *queued)
{
    if (queued->dso)
        dso_drop_use(queued->dso);
    if (queued->comm)
        queued->comm->interned.uses--;
    g_free(queued);
}

static int compare_waiting(const void *left, const void *right)
{
    const struct queued_record *a = left;
    const struct queued_record *b = right;
    if (a->record.position != b->record.position)
        return a->record.position < b->record.position ? -1 : 1;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

void sideband_queue_add(struct sideband_queue *queue, const struct sideband *record)
{
    struct queued_record *queued = g_malloc(sizeof *queued + record->data_size);
    *queued = (struct queued_record){.record = *record, .serial = queue->serials++};
    if (record->type == SIDEBAND_MMAP) {
        queued->dso = name_table_intern_dso(queue->names, record->path, record->build_id);
        dso_add_use(queued->dso);
    } else if (record->type == SIDEBAND_COMM || record->type == SIDEBAND_SERVICE) {
        queued->comm = name_table_intern_comm(queue->names, record->comm);
        queued->comm->interned.uses++;
    }
    if (record->data_size > 0)
        queued->record.data = memcpy(queued->data, record->data, record->data_size);
    queued->record.path = queued->record.build_id = queued->record.comm = NULL;

    g_tree_insert(queue->records, queued, NULL);
    usage_count(queue->usage, RESOURCE_MAPPINGS, cost_of_waiting(record));
}

static void note_if_new(const struct sideband_queue *queue, const struct tasks *tasks, int32_t tid,
                        GHashTable *new_tids)
{
    void *key = GINT_TO_POINTER(tid);
    if (tid > 0 && !tasks_know_tid(tasks, tid) && !g_hash_table_contains(queue->new_tids, key))
        g_hash_table_add(new_tids, key);
}

/* What a record adds is counted only when it is applied, so one batch can exceed a limit. */
bool sideband_queue_admit(struct sideband_queue *queue, const struct tasks *tasks,
                          const struct sideband *records, size_t count, GError **error)
{
    g_autoptr(GHashTable) new_tids = g_hash_table_new(NULL, NULL);
    uint64_t cost = 0;
    for (const struct sideband *record = records; record < records + count; record++) {
        note_if_new(queue, tasks, sideband_tid(record), new_tids);
        note_if_new(queue, tasks, record->parent_tid, new_tids);
        cost += (uint64_t)cost_of_waiting(record);
    }
    name_table_sweep(queue->names, !usage_has_room(queue->usage, RESOURCE_MAPPINGS, cost, NULL));
    if (!usage_has_room(queue->usage, RESOURCE_MAPPINGS, cost, error) ||
        !usage_has_room(queue->usage, RESOURCE_THREADS, g_hash_table_size(new_tids), error))
        return false;
    usage_count(queue->usage, RESOURCE_THREADS, g_hash_table_size(new_tids));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, new_tids);
    for (void *tid = NULL; g_hash_table_iter_next(&iterator, &tid, NULL);)
        g_hash_table_add(queue->new_tids, tid);
    return true;
}

void sideband_queue_init(struct sideband_queue *queue, struct usage *usage,
                         struct name_table *names)
{
    *queue = (struct sideband_queue){usage, names, g_tree_new(compare_waiting),
                                     g_hash_table_new(NULL, NULL), 0};
}

void sideband_queue_clear(struct sideband_queue *queue)
{
    for (struct queued_record *queued = NULL; (queued = sideband_queue_pop(queue, POSITION_NEVER));)
        queued_record_free(queued);
    g_tree_unref(queue->records);
    g_hash_table_unref(queue->new_tids);
}
