#include "daemon/pass/pass.h"

#include "daemon/base/lock.h"
#include "daemon/base/log.h"
#include "daemon/image/registry.h"
#include "daemon/pass/exits.h"
#include "daemon/pass/image_release.h"
#include "daemon/pass/retention.h"
#include "daemon/pass/scheduler.h"

#include <string.h>

/* What the event loop reads, under a lock of its own. */
struct published {
    struct mutex lock;
    struct pass_summary summary;
    bool is_watched;
};

/* Images are released while the pass stands still, with no job in hand and no report. */
struct standstill {
    bool is_on; /* no job or report may begin */
    unsigned jobs;
    pthread_cond_t changed;
    bool is_overdue;       /* a report was in the way */
    bool is_for_image;     /* an image has found no room, and nothing has been released since */
    uint64_t seen_changes; /* as in struct image_pressure, at the last try */
};

struct pass {
    /* These never change. */
    struct pass_setup setup;
    struct store *store;
    struct store_reader *reader;
    struct subscribers *subscribers;
    struct sample_account *sample_account;

    atomic_uint references;
    atomic_bool is_abandoned;
    atomic_bool wake_is_posted;
    atomic_bool must_shrink;
    atomic_uint reports; /* that are being read */
    _Atomic int64_t cpu_time;
    struct published published;

    struct mutex lock;
    struct pass_counts counts;
    struct stream_queues streams;
    struct unwinder unwinder;
    struct sequencer *sequencer;
    struct thread_queues *threads;
    struct exits *exits;
    struct scheduler *scheduler;
    int64_t released_before; /* it has let the store forget up to here */
    bool has_all_input;
    bool has_ended_threads;
    struct standstill standstill;
};

static void post_step(void *threads, const struct thread *thread, const struct step *step,
                      struct queued_chunk *source)
{
    thread_queues_post(threads, thread, step, source);
}

static void make_stages(struct pass *pass)
{
    const struct pass_settings *settings = &pass->setup.settings;
    struct machine *machine = store_machine(pass->store);
    pass_counts_init(&pass->counts, pass->setup.log_name);
    stream_queues_init(&pass->streams, &pass->counts);
    pass->threads =
        thread_queues_new(&pass->streams, &pass->counts, machine, settings->stack_depth);
    pass->sequencer = sequencer_new(&(struct sequencer_setup){
        .settings = settings,
        .streams = &pass->streams,
        .machine = machine,
        .counts = &pass->counts,
        .output = {post_step, pass->threads},
    });
    pass->exits = exits_new(settings, pass->sequencer, pass->threads, &pass->counts);
    pass->scheduler = scheduler_new(&(struct scheduler_setup){
        .settings = settings,
        .streams = &pass->streams,
        .sequencer = pass->sequencer,
        .unwinder = &pass->unwinder,
        .threads = pass->threads,
        .subscribers = pass->subscribers,
        .budget = machine_budget(machine),
        .pool_size = pool_size(pass->setup.pool),
    });
}

struct pass *pass_new(struct store_reader *reader, const struct pass_setup *setup)
{
    struct pass *pass = g_new0(struct pass, 1);
    pass->references = 1;
    pass->setup = *setup;
    pass->store = store_of_reader(reader);
    pass->reader = reader;
    pass->subscribers = subscribers_new();
    pass->sample_account = sample_account_new();
    pass->lock = MUTEX_OF(LOCK_PASS);
    pass->published.lock = MUTEX_OF(LOCK_PASS_SUMMARY);
    pthread_cond_init(&pass->standstill.changed, NULL);
    make_stages(pass);
    pass->published.summary = (struct pass_summary){.has_room = true, .span = pass->counts.span};
    return pass;
}

static struct pass *pass_retain(struct pass *pass)
{
    pass->references++;
    return pass;
}

void pass_release(struct pass *pass)
{
    if (--pass->references > 0)
        return;
    scheduler_free(pass->scheduler);
    sequencer_free(pass->sequencer);
    thread_queues_free(pass->threads);
    exits_free(pass->exits);
    unwinder_clear(&pass->unwinder);
    stream_queues_clear(&pass->streams);
    pass_counts_clear(&pass->counts);
    sample_account_release(pass->sample_account);
    subscribers_free(pass->subscribers);
    store_reader_free(pass->reader);
    pthread_cond_destroy(&pass->standstill.changed);
    g_free(pass);
}

/* Whether all the buffers of its range have come. One may still come at the watermark itself. */
static bool range_is_complete(const struct pass *pass)
{
    const struct stream_queues *streams = &pass->streams;
    bool have_all_passed = stream_queues_count(streams) > 0;
    for (guint i = 0; have_all_passed && i < stream_queues_count(streams); i++) {
        const struct stream_input *input = &stream_queues_at(streams, i)->input;
        have_all_passed =
            input->watermark > pass->setup.settings.range.until && !input->is_receiving;
    }
    return streams->input.is_closed || have_all_passed;
}

static bool wants(const struct pass *pass, int64_t position)
{
    struct buffer_range range = pass->setup.settings.range;
    return !pass->has_all_input && position >= range.from && position <= range.until;
}

static void read_store(struct pass *pass)
{
    g_auto(StoreNews) news = store_read(pass->reader);
    stream_queues_set_input(&pass->streams, &news);
    for (guint i = 0; i < news.items->len; i++) {
        struct store_item *item = news.items->pdata[i];
        if (item->type == STORE_EXITED_THREAD)
            exits_add(pass->exits, item);
        else if (item->type == STORE_STACK_SAMPLE && wants(pass, item->sample->position))
            unwinder_add(&pass->unwinder, item);
        else if (item->type == STORE_CHUNK && wants(pass, item->chunk->origin.buffer.at))
            stream_queues_add(&pass->streams, item, sequencer_dealt_through(pass->sequencer));
    }
    unwinder_sort(&pass->unwinder);
    sequencer_note_input(pass->sequencer, g_get_monotonic_time());
    pass->has_all_input |= range_is_complete(pass);
}

static void sequence(struct pass *pass)
{
    /* A stack sample must reach its thread before the execution that it was taken in. */
    if (unwinder_is_behind(&pass->unwinder, stream_queues_sideband_through(&pass->streams)))
        return;
    sequencer_advance(pass->sequencer);
    if (pass->has_all_input && !pass->has_ended_threads &&
        stream_queues_are_empty(&pass->streams)) {
        pass->has_ended_threads = true;
        thread_queues_end_all(pass->threads);
    }
}

/* Whether every step that there will ever be has been replayed. */
static bool is_drained(const struct pass *pass)
{
    return pass->has_ended_threads && thread_queues_count_steps(pass->threads) == 0;
}

static bool is_finished(const struct pass *pass)
{
    return is_drained(pass) && scheduler_is_idle(pass->scheduler);
}

/* Lets go of the machine's past, and of threads that have exited. */
static void release_past(struct pass *pass)
{
    int64_t for_trace = retention_needed_from(
        &(struct retention_inputs){pass->store, &pass->streams, pass->sequencer,
                                   &pass->setup.settings, pass->released_before});
    int64_t needed_from = MIN(for_trace, unwinder_needed_from(&pass->unwinder));
    if (needed_from > pass->released_before) {
        pass->released_before = needed_from;
        if (store_allow_forgetting(pass->reader, needed_from))
            read_store(pass);
    }
    if (exits_are_too_many(pass->exits) && !pass->has_all_input && pass->reports == 0 &&
        !subscribers_have_observer(pass->subscribers))
        exits_merge_oldest(pass->exits);
    if (is_drained(pass))
        store_reader_finish(pass->reader);
}

static struct pass_summary summarize(const struct pass *pass)
{
    const struct stream_queues *streams = &pass->streams;
    struct pass_summary summary = {
        .has_room = scheduler_has_room(pass->scheduler),
        .is_finished = is_finished(pass),
        .is_replaying = thread_queues_count_steps(pass->threads) > 0,
        .span = pass->counts.span,
        .rows = stream_queues_count(streams) + thread_queues_count(pass->threads) +
                g_hash_table_size(pass->counts.missing),
        .latest_horizon = streams->input.latest_horizon,
        .has_watermarks = streams->input.has_watermarks,
    };
    for (guint i = 0; i < stream_queues_count(streams); i++)
        summary.instructions += stream_queues_at(streams, i)->counts.instructions;
    if (summary.is_finished)
        summary.profile_bytes = thread_queues_profile_bytes(pass->threads);
    return summary;
}

static void publish(struct pass *pass)
{
    struct pass_summary now = summarize(pass);
    struct published *published = &pass->published;
    WITH_MUTEX(&published->lock);
    bool has_progressed = now.has_room != published->summary.has_room ||
                          now.is_finished != published->summary.is_finished;
    published->summary = now;
    if (published->is_watched && has_progressed) {
        published->is_watched = false;
        pass->setup.on_progress(pass->setup.user_data);
    }
}

static void do_job(void *argument);
static void post_end_of_wait(struct pass *pass, int64_t position, bool is_for_room);

/* Call after any change that may let work go on, before giving up the lock. */
static void advance(struct pass *pass)
{
    if (pass->is_abandoned)
        return;
    sequence(pass);
    if (scheduler_must_stop_waiting(pass->scheduler)) {
        pass_counts_add_limit(&pass->counts, LIMIT_QUEUE, 1);
        post_end_of_wait(pass, pass->streams.input.latest_horizon, true);
    }
    if (is_drained(pass))
        thread_queues_send_notices(pass->threads);
    release_past(pass);
    struct image_pressure pressure = machine_image_pressure(store_machine(pass->store));
    if (pressure.is_due && pressure.changes != pass->standstill.seen_changes)
        pass_wake(pass);
    pass_counts_update_limits(&pass->counts, store_machine(pass->store));
    for (unsigned count = scheduler_add_workers(pass->scheduler); count > 0; count--)
        pool_run(pass->setup.pool, do_job, pass_retain(pass));
    publish(pass);
}

static void wait_for_standstill_to_end(struct pass *pass)
{
    while (pass->standstill.is_on)
        pthread_cond_wait(&pass->standstill.changed, &pass->lock.mutex);
}

/*
 * Releases images, if that is called for and can be done now. It lets go of the lock while it waits
 * for the jobs in hand, and while it frees the images. Returns whether any went.
 */
static bool release_images(struct pass *pass)
{
    struct standstill *standstill = &pass->standstill;
    struct machine *machine = store_machine(pass->store);
    wait_for_standstill_to_end(pass);
    struct image_pressure pressure = machine_image_pressure(machine);
    standstill->seen_changes = pressure.changes;
    standstill->is_for_image &= pressure.has_idle_images;
    bool is_wanted = (pressure.is_due || standstill->is_for_image) && !is_drained(pass) &&
                     !pass->is_abandoned && store_reader_is_alone(pass->reader);
    standstill->is_overdue = is_wanted && pass->reports > 0;
    if (!is_wanted || standstill->is_overdue)
        return false;

    standstill->is_on = true;
    while (standstill->jobs > 0)
        pthread_cond_wait(&standstill->changed, &pass->lock.mutex);
    GPtrArray *images = image_release_run(
        &(struct release_setup){machine, &pass->streams, pass->threads, standstill->is_for_image});
    bool has_released = images != NULL;
    if (has_released && pressure.released_images == 0 && pass->setup.log_name)
        log_line(
            LOG_NOTICE,
            "%s is releasing binaries that are no longer mapped, to make room: they keep their "
            "counts and names, but lose their source lines and edges",
            pass->setup.log_name);
    mutex_unlock(&pass->lock);
    image_release_finish(images, machine_budget(machine));
    mutex_lock(&pass->lock);
    standstill->is_on = standstill->is_for_image = false;
    pthread_cond_broadcast(&standstill->changed);
    return has_released;
}

enum image_room pass_make_image_room(struct pass *pass, bool holds_agent)
{
    WITH_MUTEX(&pass->lock);
    wait_for_standstill_to_end(pass);
    /* A live agent cannot wait for a subscriber, which may be all that the steps wait for. */
    bool may_catch_up =
        scheduler_has_workers(pass->scheduler) ||
        (!pass->setup.settings.live && thread_queues_count_steps(pass->threads) > 0);
    pass->standstill.is_for_image = true;
    if (release_images(pass))
        return IMAGE_ROOM_MADE;
    return pass->standstill.is_overdue || (holds_agent && may_catch_up) ? IMAGE_ROOM_LATER
                                                                        : IMAGE_ROOM_NONE;
}

/* These three let go of the lock while they work. */

static void decode(struct pass *pass, const struct job *job)
{
    mutex_unlock(&pass->lock);
    for (size_t i = 0; i < job->chunk_count; i++)
        queued_chunk_decode(job->chunks[i]);
    mutex_lock(&pass->lock);
    for (size_t i = 0; i < job->chunk_count; i++)
        stream_queues_end_decode(&pass->streams, job->chunks[i]);
}

static void unwind(struct pass *pass)
{
    struct unwind_job job;
    unwinder_begin_job(&pass->unwinder, stream_queues_sideband_through(&pass->streams), &job);
    mutex_unlock(&pass->lock);
    unwind_job_run(&job);
    mutex_lock(&pass->lock);
    unwinder_end_job(&pass->unwinder);
    for (size_t i = 0; i < job.count; i++) {
        thread_queues_note_sample(pass->threads, job.results[i]);
        sequencer_add_sample(pass->sequencer, job.results[i]);
    }
}

static void replay(struct pass *pass, struct thread_queue *thread)
{
    GPtrArray *subscribers = subscribers_copy(pass->subscribers);
    struct sink_setup setup = {
        .capture = pass->setup.capture,
        .account = pass->sample_account,
        .track = thread_queue_number(thread),
        .live = pass->setup.settings.live,
        .overloaded = scheduler_is_overloaded(pass->scheduler),
        .final = is_drained(pass),
    };
    struct replay_job job = thread_queues_begin_job(pass->threads, thread);
    mutex_unlock(&pass->lock);
    struct replay_consumers consumers = subscribers_open_sinks(subscribers, &setup);
    replay_job_run(&job, &consumers);
    subscribers_close_sinks(subscribers, &consumers);
    g_ptr_array_unref(subscribers);
    mutex_lock(&pass->lock);
    thread_queues_end_job(pass->threads, &job);
    if (setup.overloaded && !scheduler_is_overloaded(pass->scheduler))
        thread_queues_send_notices(pass->threads);
}

/* A task does only one job, so that the next goes behind those of other passes. */
static void do_job(void *argument)
{
    struct pass *pass = argument;
    registry_make_room_for_blocks(machine_budget(store_machine(pass->store)));
    {
        WITH_MUTEX(&pass->lock);
        wait_for_standstill_to_end(pass);
        pass->standstill.jobs++;
        struct job job = scheduler_begin_job(pass->scheduler);
        if (job.type == JOB_REPLAY)
            replay(pass, job.thread);
        else if (job.type == JOB_UNWIND)
            unwind(pass);
        else if (job.type == JOB_DECODE)
            decode(pass, &job);
        scheduler_end_job(pass->scheduler);
        if (--pass->standstill.jobs == 0 && pass->standstill.is_on)
            pthread_cond_broadcast(&pass->standstill.changed);
        advance(pass);
    }
    pass->cpu_time += pool_task_cpu_time();
    pass_release(pass);
}

struct end_of_wait {
    struct pass *pass;
    int64_t position;
    bool is_for_room; /* the scheduler asked for it */
};

static void end_wait(void *argument)
{
    g_autofree struct end_of_wait *end = argument;
    struct pass *pass = end->pass;
    /* Any amount of sideband may be waiting, so it is applied without the pass's lock. */
    machine_advance(store_machine(pass->store), end->position);
    {
        WITH_MUTEX(&pass->lock);
        stream_queues_assume_watermarks(&pass->streams, end->position);
        if (end->is_for_room)
            scheduler_note_stopped_waiting(pass->scheduler);
        advance(pass);
    }
    pass_release(pass);
}

static void post_end_of_wait(struct pass *pass, int64_t position, bool is_for_room)
{
    struct end_of_wait end = {pass_retain(pass), position, is_for_room};
    pool_run(pass->setup.pool, end_wait, g_memdup2(&end, sizeof end));
}

void pass_stop_waiting(struct pass *pass, int64_t position)
{
    post_end_of_wait(pass, position, false);
}

static void wake(void *argument)
{
    struct pass *pass = argument;
    pass->wake_is_posted = false;
    {
        WITH_MUTEX(&pass->lock);
        release_images(pass);
        thread_queues_send_notices(pass->threads);
        if (atomic_exchange(&pass->must_shrink, false))
            thread_queues_shrink_largest(pass->threads);
        advance(pass);
    }
    pass_release(pass);
}

void pass_wake(struct pass *pass)
{
    if (!atomic_exchange(&pass->wake_is_posted, true))
        pool_run(pass->setup.pool, wake, pass_retain(pass));
}

void pass_shrink_profiles(struct pass *pass)
{
    pass->must_shrink = true;
    pass_wake(pass);
}

void pass_abandon(struct pass *pass)
{
    pass->is_abandoned = true;
}

void pass_subscribe(struct pass *pass, struct subscriber *subscriber)
{
    subscribers_add(pass->subscribers, subscriber);
}

void pass_unsubscribe(struct pass *pass, struct subscriber *subscriber)
{
    subscribers_remove(pass->subscribers, subscriber);
    pass_wake(pass);
}

struct pass_summary pass_summarize(struct pass *pass)
{
    WITH_MUTEX(&pass->published.lock);
    return pass->published.summary;
}

struct pass_summary pass_watch(struct pass *pass)
{
    WITH_MUTEX(&pass->published.lock);
    pass->published.is_watched = true;
    return pass->published.summary;
}

int64_t pass_cpu_time(const struct pass *pass)
{
    return pass->cpu_time;
}

void pass_update(struct pass *pass)
{
    WITH_MUTEX(&pass->lock);
    read_store(pass);
    advance(pass);
}

bool pass_is_full(struct pass *pass)
{
    WITH_MUTEX(&pass->lock);
    return scheduler_is_full(pass->scheduler);
}

static GArray *report_streams(const struct stream_queues *streams)
{
    GArray *reported = g_array_new(false, false, sizeof(struct reported_stream));
    for (guint i = 0; i < stream_queues_count(streams); i++) {
        const struct stream_queue *queue = stream_queues_at(streams, i);
        struct reported_stream stream = {queue->stream, queue->counts};
        g_array_append_val(reported, stream);
    }
    return reported;
}

static GArray *report_missing_files(const struct pass *pass)
{
    GArray *reported = g_array_new(false, false, sizeof(struct reported_file));
    g_autoptr(GPtrArray) missed = machine_list_missed(store_machine(pass->store));
    for (guint i = 0; i < missed->len; i++) {
        const struct missing_cost *cost =
            g_hash_table_lookup(pass->counts.missing, missed->pdata[i]);
        struct reported_file file = {missed->pdata[i], cost ? *cost : (struct missing_cost){0}};
        g_array_append_val(reported, file);
    }
    return reported;
}

struct pass_report *pass_report_new(struct pass *pass)
{
    struct pass_report *report = g_new(struct pass_report, 1);
    WITH_MUTEX(&pass->lock);
    /* Queries that follow each other closely must not put a release off for ever. */
    if (pass->standstill.is_overdue)
        release_images(pass);
    wait_for_standstill_to_end(pass);
    const struct stream_queues *streams = &pass->streams;
    pass->reports++;
    *report = (struct pass_report){
        .is_finished = is_finished(pass),
        .bytes = {streams->input.received_bytes,
                  streams->input.framing_bytes + streams->decoded_bytes,
                  streams->input.skipped_bytes + streams->skipped_bytes},
        .samples = sample_account_read(pass->sample_account),
        .span = pass->counts.span,
        .streams = report_streams(streams),
        .missing_files = report_missing_files(pass),
        .threads = thread_queues_list(pass->threads),
        .links = thread_queues_links(pass->threads),
        .pass = pass,
    };
    memcpy(report->gaps, pass->counts.gaps, sizeof report->gaps);
    memcpy(report->limits, pass->counts.limits, sizeof report->limits);
    return report;
}

void pass_report_free(struct pass_report *report)
{
    g_array_unref(report->streams);
    g_array_unref(report->missing_files);
    g_array_unref(report->threads);
    report->pass->reports--;
    g_free(report);
}
