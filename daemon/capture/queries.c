#include "daemon/capture/queries.h"

#include "daemon/base/lock.h"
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
        .time = capture->setup.timed ? sample->position : NO_TIME,
    };
    for (guint i = 0; i < sample->frames->len; i++)
        g_array_append_val(saved.chain,
                           g_array_index(sample->frames, struct unwound_frame, i).place);
    return saved;
}

/* Returns whether it is the thread's latest. */
static bool find_stack(struct capture *capture, struct thread_queue *queue,
                       const struct question *question, struct saved_stack *saved)
{
    {
        WITH_MUTEX(&queue->replay_lock);
        const struct observation *observation =
            observers_find(&queue->replayer->observers, question->observer);
        if (observation && observation->has_passed) {
            *saved = saved_stack_copy(&observation->stack);
            return false;
        }
        *saved = replayer_stack(queue->replayer);
    }
    WITH_MUTEX(&capture->lock);
    if (!saved->chain && queue->last_sample)
        *saved = saved_stack_of_sample(capture, queue->last_sample);
    return true;
}

static void append_stack(struct capture *capture, struct thread_queue *queue,
                         const struct question *question, GString *text)
{
    const struct thread *thread = queue->thread;
    const struct filter *filter = question->wishes.filter;
    __attribute__((cleanup(saved_stack_clear))) struct saved_stack stack = {0};
    bool is_latest = find_stack(capture, queue, question, &stack);
    if (!stack.chain ||
        (question->observer && (stack.time == NO_TIME || stack.time > question->at)))
        return;
    const struct place *top = &g_array_index(stack.chain, struct place, 0);
    if (!filter_takes_thread(filter, thread, stack.comm) || !filter_takes_cpu(filter, stack.cpu) ||
        !filter_takes_function(filter, top->dso, top->symbol, place_function(top)))
        return;
    g_autoptr(json_t) head =
        json_pack("{ss sI so so so ss? so}", "capture", capture->name.text, "id",
                  (json_int_t)capture->setup.id, "cpu", listing_id(stack.cpu), "pid",
                  listing_id(thread->pid), "tid", listing_id(thread->tid), "comm",
                  listing_text(stack.comm), "time", listing_id(stack.time));
    begin_element(text);
    wire_append(text, head);
    g_string_append(g_string_truncate(text, text->len - 1), ",\"callchain\":[");
    for (guint i = 0; i < stack.chain->len && text->len <= question->wishes.max_size; i++)
        append_frame(top + i, &question->wishes.naming, text);
    bool has_exited = is_latest && machine_has_exited(capture->machine, thread);
    g_string_append_printf(text, "],\"rooted\":%s,\"exited\":%s}", stack.rooted ? "true" : "false",
                           has_exited ? "true" : "false");
}

/* The tracks stay until end_reading(). */
static GPtrArray *begin_reading(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    capture->readers++;
    return listing_queues(capture);
}

static void end_reading(struct capture *capture, GPtrArray *queues)
{
    g_ptr_array_unref(queues);
    WITH_MUTEX(&capture->lock);
    capture->readers--;
}

void capture_append_stacks(struct capture *capture, const struct question *question, GString *text)
{
    GPtrArray *queues = begin_reading(capture);
    for (guint i = 0; i < queues->len && text->len <= question->wishes.max_size; i++)
        append_stack(capture, queues->pdata[i], question, text);
    end_reading(capture, queues);
}

static void add_to_profile(struct capture *capture, struct thread_queue *queue,
                           const struct question *question, struct profile_writer *profile)
{
    struct thread_names names = listing_names(capture, queue);
    if (!filter_takes_thread(question->wishes.filter, queue->thread, names.comm))
        return;
    WITH_MUTEX(&queue->replay_lock);
    const struct observation *observation =
        observers_find(&queue->replayer->observers, question->observer);
    const struct frozen *frozen = queue->replayer->frozen;
    if (frozen && !question->observer) {
        static struct budget unlimited = {.limits[RESOURCE_PROFILE_BYTES] = UINT64_MAX};
        struct graph thawed;
        graph_init(&thawed, &unlimited, UINT32_MAX);
        frozen_add_to(frozen, &thawed, false);
        profile_writer_add(profile, &thawed, NULL, listing_thread(queue->thread, names));
        graph_clear(&thawed);
    } else if (observation || !question->observer)
        profile_writer_add(profile, &queue->replayer->graph,
                           observation ? observation->tally : NULL,
                           listing_thread(queue->thread, names));
}

void capture_append_profile(struct capture *capture, const struct question *question, GString *text)
{
    json_t *head =
        json_pack("{ss sI so}", "capture", capture->name.text, "id", (json_int_t)capture->setup.id,
                  "labels", json_deep_copy(capture->setup.labels));
    struct profile_writer *profile = profile_writer_new(&question->wishes, head, text);
    GPtrArray *queues = begin_reading(capture);
    for (guint i = 0; i < queues->len && text->len <= question->wishes.max_size; i++)
        add_to_profile(capture, queues->pdata[i], question, profile);
    profile_writer_finish(profile);
    end_reading(capture, queues);
}
