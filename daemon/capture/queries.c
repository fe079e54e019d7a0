#include "daemon/capture/queries.h"

#include "daemon/render/stack_writer.h"

static struct saved_stack saved_stack_of_sample(const struct capture *capture,
                                                const struct unwound *sample)
{
    struct saved_stack saved = {
        .chain = g_array_new(false, false, sizeof(struct place)),
        .rooted = sample->rooted,
        .comm = sample->view.comm,
        .cpu = NO_ID,
        .time = capture_settings(capture)->store.timed ? sample->position : NO_TIME,
    };
    for (guint i = 0; i < sample->frames->len; i++)
        g_array_append_val(saved.chain,
                           g_array_index(sample->frames, struct unwound_frame, i).place);
    return saved;
}

static bool is_asked_for(const struct question *question, const struct thread *thread,
                         const struct saved_stack *stack)
{
    const struct filter *filter = question->filter;
    if (question->observer != NO_OBSERVER && (stack->time == NO_TIME || stack->time > question->at))
        return false;
    return filter_takes_thread(filter, thread, stack->comm) &&
           filter_takes_cpu(filter, stack->cpu) &&
           filter_takes_place(filter, &g_array_index(stack->chain, struct place, 0));
}

static void write_stack(struct capture *capture, const struct listed_thread *listed,
                        const struct question *question, struct json_writer *json)
{
    bool is_latest = false;
    struct saved_stack saved =
        thread_queue_copy_stack(listed->queue, question->observer, &is_latest);
    if (is_latest && !saved.chain && listed->last_sample)
        saved = saved_stack_of_sample(capture, listed->last_sample);
    if (saved.chain && is_asked_for(question, listed->thread, &saved)) {
        struct thread_stack stack = {
            .capture = capture_settings(capture)->name,
            .capture_id = capture_settings(capture)->id,
            .thread = listed->thread,
            .saved = &saved,
            .has_exited = is_latest && machine_has_exited(capture_machine(capture), listed->thread),
        };
        stack_writer_add(json, &question->options.naming, &stack, question->options.max_size);
    }
    saved_stack_clear(&saved);
}

void capture_write_stacks(struct capture *capture, const struct question *question,
                          struct json_writer *json)
{
    g_autoptr(PassReport) report = pass_report_new(capture_pass(capture));
    for (guint i = 0; i < report->threads->len && json->size <= question->options.max_size; i++)
        write_stack(capture, &g_array_index(report->threads, struct listed_thread, i), question,
                    json);
}

static void add_to_profile(const struct listed_thread *listed, const struct question *question,
                           struct profile_writer *writer)
{
    if (!filter_takes_thread(question->filter, listed->thread, listed->names.comm))
        return;
    struct profile_parts parts = question->options.parts;
    struct thread_profile *profile =
        thread_queue_copy_profile(listed->queue, question->observer, parts.blocks || parts.edges);
    if (!profile)
        return;
    profile_writer_add(writer, listed->thread, listed->names, profile);
    thread_profile_free(profile);
}

void capture_write_profile(struct capture *capture, const struct question *question,
                           struct json_writer *json, const char *key)
{
    struct profile_head head = {capture_settings(capture)->name, capture_settings(capture)->id,
                                capture_settings(capture)->labels};
    g_autoptr(PassReport) report = pass_report_new(capture_pass(capture));
    struct profile_writer *writer =
        profile_writer_new(json, key, &head, &question->options, report->links, question->filter);
    for (guint i = 0; i < report->threads->len && json->size <= question->options.max_size; i++)
        add_to_profile(&g_array_index(report->threads, struct listed_thread, i), question, writer);
    profile_writer_finish(writer);
}
