#include "daemon/pass/sequencer/checkpoint.h"

struct thread_checkpoint *thread_checkpoint_new(struct machine *machine,
                                                const struct thread *thread)
{
    struct thread_checkpoint *saved = g_atomic_rc_box_new0(struct thread_checkpoint);
    saved->machine = machine;
    saved->thread = machine_retain_thread(thread);
    return saved;
}

static void clear_thread(void *pointer)
{
    struct thread_checkpoint *saved = pointer;
    unwound_list_clear(&saved->samples);
    thread_forks_clear(&saved->forks);
    g_clear_pointer(&saved->replay, saved_replay_release);
    machine_release_thread(saved->machine, saved->thread);
}

void thread_checkpoint_release(void *thread)
{
    g_atomic_rc_box_release_full(thread, clear_thread);
}

size_t thread_checkpoint_size(const struct thread_checkpoint *thread)
{
    return sizeof *thread + array_bytes(thread->samples) + array_bytes(thread->forks.points) +
           (thread->replay ? saved_replay_size(thread->replay) : 0);
}

struct checkpoint *checkpoint_new(struct machine *machine)
{
    struct checkpoint *checkpoint = g_atomic_rc_box_new0(struct checkpoint);
    checkpoint->machine = machine;
    checkpoint->streams = g_array_new(false, false, sizeof(struct stream_checkpoint));
    return checkpoint;
}

static void clear_checkpoint(void *pointer)
{
    struct checkpoint *checkpoint = pointer;
    ARRAY_FOR_EACH(const struct stream_checkpoint, stream, checkpoint->streams) {
        machine_release_thread(checkpoint->machine, stream->progress.current.thread);
        machine_release_thread(checkpoint->machine, stream->progress.gap.view.thread);
    }
    g_array_unref(checkpoint->streams);
}

void checkpoint_release(struct checkpoint *checkpoint)
{
    g_atomic_rc_box_release_full(checkpoint, clear_checkpoint);
}

void checkpoint_add_stream(struct checkpoint *checkpoint, const struct stream_checkpoint *stream)
{
    struct stream_checkpoint own = *stream;
    if (!own.progress.has_gap)
        own.progress.gap = (struct flow_slice){0};
    machine_retain_thread(own.progress.current.thread);
    machine_retain_thread(own.progress.gap.view.thread);
    g_array_append_val(checkpoint->streams, own);
}
