#include "daemon/capture/listing.h"

json_t *listing_id(int64_t id)
{
    return id < 0 ? json_null() : json_integer(id);
}

const char *listing_text(const struct name *name)
{
    return name ? name->text : NULL;
}

static int compare_queues(const void *left, const void *right)
{
    const struct thread *a = (*(const struct thread_queue *const *)left)->thread;
    const struct thread *b = (*(const struct thread_queue *const *)right)->thread;
    if (a->tid != b->tid)
        return a->tid < b->tid ? -1 : 1;
    if (a->cpu != b->cpu)
        return a->cpu < b->cpu ? -1 : 1;
    return (a->born > b->born) - (a->born < b->born);
}

GPtrArray *listing_queues(const struct capture *capture)
{
    GPtrArray *queues = g_ptr_array_new();
    for (guint i = 0; i < capture->queues->len; i++) {
        struct thread_queue *queue = capture->queues->pdata[i];
        if (queue && (queue->instructions > 0 || queue->last_sample))
            g_ptr_array_add(queues, queue);
    }
    g_ptr_array_sort(queues, compare_queues);
    g_ptr_array_extend(queues, capture->merged_queues, NULL, NULL);
    return queues;
}

struct thread_names listing_names(const struct capture *capture, const struct thread_queue *queue)
{
    return queue->is_merged ? queue->merged_names
                            : machine_last_names(capture->machine, queue->thread);
}

json_t *listing_thread(const struct thread *thread, struct thread_names names)
{
    return json_pack("{so so ss? ss? so}", "pid", listing_id(thread->pid), "tid",
                     listing_id(thread->tid), "comm", listing_text(names.comm), "service",
                     listing_text(names.service), "cpu", listing_id(thread->cpu));
}
