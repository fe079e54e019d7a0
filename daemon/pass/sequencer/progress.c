#include "daemon/pass/sequencer/progress.h"

#include "daemon/flow/unwound.h"
#include "daemon/pass/queues/thread_table.h"

static void free_thread_progress(void *pointer)
{
    struct thread_progress *thread = pointer;
    while (thread && thread->samples.length > 0)
        unwound_release(g_queue_pop_head(&thread->samples));
    g_free(thread);
}

void progress_init(struct progress *progress, const struct stream_queues *streams,
                   struct machine *machine)
{
    *progress = (struct progress){
        .streams = streams,
        .machine = machine,
        .by_stream = g_array_new(false, false, sizeof(struct stream_progress)),
        .by_thread = g_ptr_array_new_with_free_func(free_thread_progress),
        .changed = g_hash_table_new(NULL, NULL),
    };
}

void progress_clear(struct progress *progress)
{
    g_array_unref(progress->by_stream);
    g_ptr_array_unref(progress->by_thread);
    g_hash_table_unref(progress->changed);
}

void progress_add_streams(struct progress *progress)
{
    while (progress->by_stream->len < stream_queues_count(progress->streams)) {
        struct stream_progress stream = {.order.stream = progress->by_stream->len};
        g_array_append_val(progress->by_stream, stream);
    }
}

struct thread_progress progress_of_thread(const struct progress *progress,
                                          const struct thread *thread)
{
    const struct thread_progress *found = thread_table_find(progress->by_thread, thread);
    return found ? *found : (struct thread_progress){.thread = thread};
}

struct thread_progress *progress_edit_thread(struct progress *progress, const struct thread *thread)
{
    struct thread_progress *found = thread_table_find(progress->by_thread, thread);
    if (!found) {
        found = thread_table_add(progress->by_thread, thread, g_new0(struct thread_progress, 1));
        found->thread = thread;
    }
    if (!found->has_changed)
        g_hash_table_add(progress->changed, (void *)thread);
    found->has_changed = true;
    return found;
}

void progress_forget_thread(struct progress *progress, const struct thread *thread)
{
    for (guint i = 0; i < progress->by_stream->len; i++) {
        struct stream_progress *stream =
            &g_array_index(progress->by_stream, struct stream_progress, i);
        if (stream->current.thread == thread)
            stream->current = (struct thread_view){0};
        if (stream->gap.view.thread == thread)
            stream->has_gap = false;
    }
    g_hash_table_remove(progress->changed, thread);
    free_thread_progress(thread_table_take(progress->by_thread, thread));
}
