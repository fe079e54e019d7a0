#include "daemon/capture/queries.h"

#include "daemon/base/arrays.h"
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

static bool is_inside(const struct saved_stack *stack, const struct filter *function)
{
    ARRAY_FOR_EACH(const struct place, place, stack->chain) {
        if (filter_takes_place(function, place))
            return true;
    }
    return false;
}

static bool is_asked_for(const struct question *question, struct time_range range,
                         const struct thread *thread, const struct saved_stack *stack)
{
    const struct filter *filter = question->filter;
    int64_t earliest = question->needs_run_in_span ? range.from : 0;
    if (range.is_limited && (stack->time < earliest || stack->time > range.to))
        return false;
    return filter_takes_thread(filter, thread, stack->comm) &&
           filter_takes_cpu(filter, stack->cpu) &&
           filter_takes_place(filter, &g_array_index(stack->chain, struct place, 0)) &&
           (!filter->inside || is_inside(stack, filter->inside));
}

static void write_stack(struct capture *capture, struct time_range range,
                        const struct listed_thread *listed, const struct question *question,
                        struct json_writer *json)
{
    struct saved_stack saved = thread_queue_copy_stack(listed->queue);
    if (!saved.chain && listed->last_sample)
        saved = saved_stack_of_sample(capture, listed->last_sample);
    if (saved.chain && is_asked_for(question, range, listed->thread, &saved)) {
        struct thread_stack stack = {
            .capture = capture_settings(capture)->name,
            .capture_id = capture_settings(capture)->id,
            .thread = listed->thread,
            .saved = &saved,
            .has_exited = machine_has_exited(capture_machine(capture), listed->thread, range.to),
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
        write_stack(capture, report->range,
                    &g_array_index(report->threads, struct listed_thread, i), question, json);
}

static struct thread_profile *copy_counts(struct thread_queue *queue,
                                          const struct question *question)
{
    bool with_links = profile_parts_need_links(question->options.parts);
    return question->bookmark ? thread_queue_copy_changes(queue, question->bookmark, with_links)
                              : thread_queue_copy_profile(queue, with_links);
}

static void add_threads(struct profile_writer *writer, const struct pass_report *report,
                        const struct question *question, const struct json_writer *json)
{
    for (guint i = 0; i < report->threads->len && json->size <= question->options.max_size; i++) {
        const struct listed_thread *listed =
            &g_array_index(report->threads, struct listed_thread, i);
        if (!filter_takes_thread(question->filter, listed->thread, listed->names.comm))
            continue;
        struct thread_profile *profile = copy_counts(listed->queue, question);
        if (profile)
            profile_writer_add(writer, listed->thread, listed->names, profile);
        thread_profile_free(profile);
    }
}

static void free_report(void *report)
{
    pass_report_free(report);
}

/* There is at least one capture. Only the last one's Profile has trees. */
static void write_sum(struct capture *const *captures, guint count, const struct question *question,
                      struct json_writer *json, const char *key)
{
    g_autoptr(GPtrArray) reports = g_ptr_array_new_with_free_func(free_report);
    struct profile_writer *writer = NULL;
    for (guint i = 0; i < count; i++) {
        const struct capture_setup *setup = capture_settings(captures[i]);
        struct profile_head head = {setup->name, setup->id, setup->labels};
        struct pass_report *report = pass_report_new(capture_pass(captures[i]));
        g_ptr_array_add(reports, report);
        if (writer)
            profile_writer_go_on(writer, &head, report->links);
        else
            writer = profile_writer_new(json, key, &head, &question->options, report->links,
                                        question->filter);
        add_threads(writer, report, question, json);
    }
    profile_writer_finish(writer);
}

void capture_write_profile(struct capture *capture, const struct question *question,
                           struct json_writer *json, const char *key)
{
    write_sum(&capture, 1, question, json, key);
}

void captures_write_profiles(const GPtrArray *captures, const struct question *question,
                             struct json_writer *json)
{
    guint step = question->options.sum.captures ? captures->len : 1;
    for (guint i = 0; i < captures->len; i += step)
        write_sum((struct capture *const *)captures->pdata + i, step, question, json, NULL);
}
