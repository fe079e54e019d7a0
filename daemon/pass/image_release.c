#include "daemon/pass/image_release.h"

#include "daemon/image/registry.h"
#include "daemon/names/resolvers.h"

static void add_dsos_of_flow(const struct flow *flow, GHashTable *dsos)
{
    for (size_t i = 0; i < flow->event_count; i++) {
        const struct flow_event *event = &flow->events[i];
        const struct dso *dso =
            event->type == FLOW_CODE ? event->code.dso : event->exception.resume.dso;
        g_hash_table_add(dsos, (void *)dso);
    }
}

/* The dsos whose blocks have been decoded and not yet replayed, or that a thread has stopped in. */
static GHashTable *list_needed(const struct release_setup *setup)
{
    GHashTable *dsos = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) flows = g_hash_table_new(NULL, NULL);
    thread_queues_list_needs(setup->threads, flows, dsos);
    for (guint i = 0; i < stream_queues_count(setup->streams); i++) {
        const struct stream_queue *queue = stream_queues_at(setup->streams, i);
        for (const GList *link = queue->chunks.head; link != queue->first_raw; link = link->next)
            g_hash_table_add(flows, ((const struct queued_chunk *)link->data)->flow);
    }
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, flows);
    for (void *flow = NULL; g_hash_table_iter_next(&iterator, &flow, NULL);)
        add_dsos_of_flow(flow, dsos);
    return dsos;
}

GPtrArray *image_release_run(const struct release_setup *setup)
{
    g_autoptr(GHashTable) needed = list_needed(setup);
    g_autoptr(GPtrArray) chosen = machine_choose_releases(setup->machine, needed, setup->for_image);
    g_autoptr(GHashTable) reached = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) images = g_ptr_array_new();
    for (guint i = 0; i < chosen->len; i++) {
        struct dso *dso = chosen->pdata[i];
        if (dso_was_reached(dso))
            resolvers_keep(dso->image);
        struct released_image released;
        if (!machine_release_image(setup->machine, dso, &released))
            continue;
        g_ptr_array_add(images, released.image);
        if (released.dso)
            g_hash_table_add(reached, dso);
    }
    if (g_hash_table_size(reached) > 0)
        thread_queues_forget_code(setup->threads, reached);
    return images->len > 0 ? g_steal_pointer(&images) : NULL;
}

void image_release_finish(GPtrArray *images, struct budget *budget)
{
    if (!images)
        return;
    for (guint i = 0; i < images->len; i++)
        registry_discard(images->pdata[i], budget);
    g_ptr_array_unref(images);
}
