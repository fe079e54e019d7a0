#include "daemon/capture/queries.h"

#include "daemon/capture/listing.h"
#include "daemon/replay/stack/frames.h"
#include "proto/wire.h"

static void begin_element(GString *text)
{
    if (text->str[text->len - 1] != '[')
        g_string_append_c(text, ',');
}

static void append_frame(const struct place *place, const struct naming *naming, GString *text)
{
    g_autoptr(json_t) frame =
        json_pack("{so ss? so ss?}", "ip", wire_hex(place->ip), "sym",
                  place->symbol ? naming_symbol(naming, place->symbol)->text : NULL, "symoff",
                  place->symbol ? json_integer((json_int_t)place_symoff(place)) : json_null(),
                  "dso", place->dso ? place->dso->path.text : NULL);
    struct code_point point = place_code_point(place, false);
    naming_set_details(naming, &point, frame);
    begin_element(text);
    wire_append(text, frame);
}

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

/* Returns whether it is the thread's latest. */
static bool find_stack(struct capture *capture, const struct listed_thread *listed,
                       const struct question *question, struct saved_stack *saved)
{
    const struct replayer *replayer = thread_queue_lock(listed->queue);
    const struct observation *observation =
        observers_find(&replayer->observers, question->observer);
    bool is_latest = !observation || !observation->has_passed;
    *saved = is_latest ? replayer_stack(replayer) : saved_stack_copy(&observation->stack);
    thread_queue_unlock(listed->queue);
    if (is_latest && !saved->chain && listed->last_sample)
        *saved = saved_stack_of_sample(capture, listed->last_sample);
    return is_latest;
}

static void append_stack(struct capture *capture, const struct listed_thread *listed,
                         const struct question *question, GString *text)
{
    const struct thread *thread = listed->thread;
    const struct filter *filter = question->wishes.filter;
    __attribute__((cleanup(saved_stack_clear))) struct saved_stack stack = {0};
    bool is_latest = find_stack(capture, listed, question, &stack);
    if (!stack.chain ||
        (question->observer && (stack.time == NO_TIME || stack.time > question->at)))
        return;
    const struct place *top = &g_array_index(stack.chain, struct place, 0);
    if (!filter_takes_thread(filter, thread, stack.comm) || !filter_takes_cpu(filter, stack.cpu) ||
        !filter_takes_function(filter, top->dso, top->symbol, place_function(top)))
        return;
    g_autoptr(json_t) head =
        json_pack("{ss sI so so so ss? so}", "capture", capture_settings(capture)->name, "id",
                  (json_int_t)capture_settings(capture)->id, "cpu", listing_id(stack.cpu), "pid",
                  listing_id(thread->pid), "tid", listing_id(thread->tid), "comm",
                  listing_text(stack.comm), "time", listing_id(stack.time));
    begin_element(text);
    wire_append(text, head);
    g_string_append(g_string_truncate(text, text->len - 1), ",\"callchain\":[");
    for (guint i = 0; i < stack.chain->len && text->len <= question->wishes.max_size; i++)
        append_frame(top + i, &question->wishes.naming, text);
    bool has_exited = is_latest && machine_has_exited(capture_machine(capture), thread);
    g_string_append_printf(text, "],\"rooted\":%s,\"exited\":%s}", stack.rooted ? "true" : "false",
                           has_exited ? "true" : "false");
}

void capture_append_stacks(struct capture *capture, const struct question *question, GString *text)
{
    g_autoptr(PassReport) report = pass_report_new(capture_pass(capture));
    for (guint i = 0; i < report->threads->len && text->len <= question->wishes.max_size; i++)
        append_stack(capture, &g_array_index(report->threads, struct listed_thread, i), question,
                     text);
}

static void add_to_profile(const struct listed_thread *listed, const struct question *question,
                           struct profile_writer *profile)
{
    struct thread_names names = listed->names;
    if (!filter_takes_thread(question->wishes.filter, listed->thread, names.comm))
        return;
    const struct replayer *replayer = thread_queue_lock(listed->queue);
    const struct observation *observation =
        observers_find(&replayer->observers, question->observer);
    const struct frozen *frozen = replayer->frozen;
    if (frozen && !question->observer) {
        static struct budget unlimited = {.limits[RESOURCE_PROFILE_BYTES] = UINT64_MAX};
        struct graph thawed;
        graph_init(&thawed, &unlimited, UINT32_MAX);
        frozen_add_to(frozen, &thawed, false);
        profile_writer_add(profile, &thawed, NULL, listing_thread(listed->thread, names));
        graph_clear(&thawed);
    } else if (observation || !question->observer)
        profile_writer_add(profile, &replayer->graph, observation ? observation->tally : NULL,
                           listing_thread(listed->thread, names));
    thread_queue_unlock(listed->queue);
}

void capture_append_profile(struct capture *capture, const struct question *question, GString *text)
{
    json_t *head = json_pack("{ss sI so}", "capture", capture_settings(capture)->name, "id",
                             (json_int_t)capture_settings(capture)->id, "labels",
                             json_deep_copy(capture_settings(capture)->labels));
    struct profile_writer *profile = profile_writer_new(&question->wishes, head, text);
    g_autoptr(PassReport) report = pass_report_new(capture_pass(capture));
    for (guint i = 0; i < report->threads->len && text->len <= question->wishes.max_size; i++)
        add_to_profile(&g_array_index(report->threads, struct listed_thread, i), question, profile);
    profile_writer_finish(profile);
}
