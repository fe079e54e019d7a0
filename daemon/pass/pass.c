#include "daemon/pass/pass.h"

#include "daemon/base/lock.h"
#include "daemon/base/references.h"
#include "daemon/image/registry.h"
#include "daemon/pass/history/room.h"
#include "daemon/pass/intake.h"
#include "daemon/pass/retention.h"
#include "daemon/pass/scheduler.h"
#include "daemon/pass/standstill.h"

enum {
    /* When the machine is short of room, this share of the history goes at a time. */
    SHORTAGE_SHARE = 8,
};

/* What the event loop reads, under a lock of its own. */
struct published {
    struct mutex lock;
    struct pass_summary summary;
    bool is_watched;
};

struct pass {
    /* These never change. */
    struct pass_setup setup;
    struct store *store;
    struct subscribers *subscribers;
    struct sample_account *sample_account;

    atomic_uint references;
    atomic_bool is_abandoned;
    atomic_bool wake_is_posted;
    atomic_bool must_shrink;
    atomic_bool must_hurry;
    atomic_uint reports; /* that are being read */
    _Atomic int64_t cpu_time;
    struct published published;
    struct history_holder holder; /* its `pass` is NULL unless it is listed */

    struct mutex lock;
    struct pass_counts counts;
    struct stream_queues streams;
    struct unwinder unwinder;
    struct sequencer *sequencer;
    struct thread_queues *threads;
    struct history *history;
    struct intake intake;
    struct scheduler *scheduler;
    /* If it has had a start, these keep alive the threads that the sequencer began with. */
    struct checkpoint *first_checkpoint;
    GPtrArray *first_threads;
    int64_t released_before; /* it needs nothing from before here, unless for its history */
    bool has_ended_threads;
    uint64_t scarce_image_bytes; /* as they were last seen */
    struct standstill standstill;
};

static void post_step(void *threads, const struct thread *thread, const struct step *step,
                      struct queued_chunk *source)
{
    thread_queues_post(threads, thread, step, source);
}

static void make_stages(struct pass *pass, struct store_reader *reader)
{
    const struct pass_settings *settings = &pass->setup.settings;
    struct machine *machine = store_machine(pass->store);
    pass_counts_init(&pass->counts, pass->setup.log_name);
    stream_queues_init(&pass->streams, &pass->counts);
    pass->streams.keeps_history = settings->history > 0;
    pass->threads = thread_queues_new(&pass->streams, &pass->counts, pass->store, settings);
    pass->sequencer = sequencer_new(&(struct sequencer_setup){
        .settings = settings,
        .streams = &pass->streams,
        .machine = machine,
        .counts = &pass->counts,
        .output = {post_step, pass->threads},
    });
    pass->history = history_new(&(struct history_setup){
        .settings = settings,
        .capture = pass->setup.capture->text,
        .reader = reader,
        .pool = pass->setup.pool,
        .streams = &pass->streams,
        .sequencer = pass->sequencer,
        .threads = pass->threads,
        .unwinder = &pass->unwinder,
        .counts = &pass->counts,
    });
    pass->intake = (struct intake){
        .settings = settings,
        .reader = reader,
        .streams = &pass->streams,
        .unwinder = &pass->unwinder,
        .sequencer = pass->sequencer,
        .threads = pass->threads,
        .history = pass->history,
        .exits = exits_new(&(struct exits_setup){settings, machine, pass->sequencer, pass->threads,
                                                 pass->history, &pass->counts}),
    };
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

static bool try_to_retain(void *pass)
{
    return references_try_to_add(&((struct pass *)pass)->references);
}

static void advance(struct pass *pass);

static void give_way(void *pointer)
{
    struct pass *pass = pointer;
    {
        WITH_MUTEX(&pass->lock);
        history_give_way(pass->history, UINT_MAX);
        advance(pass);
    }
    pass_release(pass);
}

struct pass *pass_new(struct store_reader *reader, const struct pass_setup *setup)
{
    struct pass *pass = g_new0(struct pass, 1);
    pass->references = 1;
    pass->setup = *setup;
    pass->store = store_of_reader(reader);
    pass->subscribers = subscribers_new();
    pass->sample_account = sample_account_new();
    pass->lock = MUTEX_OF(LOCK_PASS);
    pass->published.lock = MUTEX_OF(LOCK_PASS_SUMMARY);
    standstill_init(&pass->standstill, &pass->lock);
    make_stages(pass, reader);
    pass->published.summary = (struct pass_summary){
        .has_room = true, .span = pass->counts.span, .history = {.from = NO_TIME, .to = NO_TIME}};
    pass->holder = (struct history_holder){store_settings(pass->store)->budget,
                                           .try_to_retain = try_to_retain, .give_way = give_way};
    if (setup->settings.history > 0 && !setup->settings.history_is_fixed) {
        pass->holder.pass = pass;
        history_room_add(&pass->holder);
    }
    return pass;
}

void pass_set_scope(struct pass *pass, struct time_range range, GHashTable *cpus)
{
    struct pass_settings *settings = &pass->setup.settings;
    settings->has_scope = true;
    settings->scope = (struct filter){.cpus = cpus ? g_hash_table_ref(cpus) : NULL,
                                      .limits_time = range.is_limited,
                                      .time_from = range.from,
                                      .time_to = range.to};
    pass->counts.scope = &settings->scope;
}

void pass_start_at(struct pass *pass, struct pass_start *start, GHashTable *cpus)
{
    {
        WITH_MUTEX(&pass->lock);
        pass_set_scope(pass, start->range, cpus);
        history_start_at(pass->history, start);
        intake_start(&pass->intake, start);
        pass->first_threads = g_ptr_array_ref(start->threads);
        pass->first_checkpoint = g_atomic_rc_box_acquire(start->checkpoint);
        /* The queue's limits are for what has yet to come. */
        pass->setup.settings.queue_mark += pass->streams.held_bytes;
        pass->setup.settings.queue_limit += pass->streams.held_bytes;
    }
    pass_start_free(start);
}

struct pass *pass_retain(struct pass *pass)
{
    pass->references++;
    return pass;
}

void pass_release(struct pass *pass)
{
    if (--pass->references > 0)
        return;
    if (pass->holder.pass)
        history_room_remove(&pass->holder);
    history_free(pass->history);
    scheduler_free(pass->scheduler);
    sequencer_free(pass->sequencer);
    thread_queues_free(pass->threads);
    exits_free(pass->intake.exits);
    unwinder_clear(&pass->unwinder);
    stream_queues_clear(&pass->streams);
    g_clear_pointer(&pass->first_threads, g_ptr_array_unref);
    g_clear_pointer(&pass->first_checkpoint, checkpoint_release);
    filter_clear(&pass->setup.settings.scope);
    pass_counts_clear(&pass->counts);
    sample_account_release(pass->sample_account);
    subscribers_free(pass->subscribers);
    store_reader_free(pass->intake.reader);
    standstill_clear(&pass->standstill);
    g_free(pass);
}

/* The earliest position that it needs the machine from, leaving its history aside. */
static int64_t needed_from(const struct pass *pass)
{
    int64_t for_trace = retention_needed_from(
        &(struct retention_inputs){pass->store, &pass->streams, pass->sequencer,
                                   &pass->setup.settings, pass->released_before});
    int64_t for_samples = unwinder_needed_from(&pass->unwinder);
    return MAX(pass->released_before, MIN(for_trace, for_samples));
}

static void sequence(struct pass *pass)
{
    /* A stack sample must reach its thread before the execution that it was taken in. */
    if (unwinder_is_behind(&pass->unwinder, stream_queues_sideband_through(&pass->streams)))
        return;
    while (sequencer_advance(pass->sequencer, history_next_checkpoint(pass->history)))
        history_take_checkpoint(pass->history, needed_from(pass));
    if (!pass->has_ended_threads && subscribers_want_crashes(pass->subscribers))
        sequencer_deal_exits(pass->sequencer);
    intake_check(&pass->intake);
    if (pass->must_hurry)
        intake_hurry(&pass->intake, scheduler_is_idle(pass->scheduler));
    if (pass->intake.is_complete && !pass->has_ended_threads &&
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
    struct intake *intake = &pass->intake;
    const struct pass_settings *settings = &pass->setup.settings;
    /* A query that reads no more would not hear of the threads that are forgotten. */
    int64_t needed = is_drained(pass)                                ? POSITION_NEVER
                     : settings->is_query && !intake_goes_on(intake) ? pass->released_before
                                                                     : needed_from(pass);
    if (needed > pass->released_before && !settings->is_query) {
        g_autoptr(GPtrArray) exited = g_ptr_array_new();
        store_take_exited(pass->store, needed, exited);
        for (guint i = 0; i < exited->len; i++)
            exits_add(intake->exits, exited->pdata[i]);
    }
    pass->released_before = needed;
    if (intake->is_complete)
        store_reader_stop(intake->reader);
    if (store_allow_forgetting(intake->reader, MIN(needed, history_needed_from(pass->history))))
        intake_read(intake);
    if (exits_are_too_many(intake->exits) && !intake->is_complete && pass->reports == 0)
        exits_merge_oldest(intake->exits);
}

/* Scarce image bytes may all be in use, so history gives way only as they grow. */
static bool must_history_give_way(struct pass *pass)
{
    struct machine *machine = store_machine(pass->store);
    uint64_t before = pass->scarce_image_bytes;
    pass->scarce_image_bytes = machine_scarce_image_bytes(machine);
    return pass->scarce_image_bytes > before || machine_is_short_of_room(machine);
}

static void update_history(struct pass *pass)
{
    enum history_phase phase = pass->has_ended_threads ? HISTORY_IS_WHOLE : HISTORY_GROWS;
    history_advance(pass->history, pass->is_abandoned ? HISTORY_IS_ABANDONED : phase,
                    !pass->standstill.is_on);
    if (!pass->intake.is_complete && history_oldest(pass->history) != 0 &&
        must_history_give_way(pass))
        history_give_way(pass->history, SHORTAGE_SHARE);
    pass->holder.oldest = history_oldest(pass->history);
    pass->holder.is_closed = pass->has_ended_threads;
}

static struct pass_summary summarize(const struct pass *pass)
{
    const struct stream_queues *streams = &pass->streams;
    struct pass_summary summary = {
        .has_room = !intake_goes_on(&pass->intake) || scheduler_has_room(pass->scheduler),
        .is_finished = is_finished(pass),
        .is_replaying = thread_queues_count_steps(pass->threads) > 0,
        .span = pass->counts.span,
        .rows = stream_queues_count(streams) + thread_queues_count(pass->threads) +
                g_hash_table_size(pass->counts.missing),
        .latest_horizon = streams->input.latest_horizon,
        .has_watermarks = streams->input.has_watermarks,
        .history = history_held(pass->history),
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
        pass->setup.on_progress(pass->setup.user_data, pass->setup.id);
    }
}

static void do_job(void *argument);
static void post_end_of_wait(struct pass *pass, int64_t position, bool is_for_room);

/* Call after any change that may let work go on, before giving up the lock. */
static void advance(struct pass *pass)
{
    if (pass->is_abandoned) {
        update_history(pass);
        return;
    }
    sequence(pass);
    if (scheduler_must_stop_waiting(pass->scheduler)) {
        pass_counts_add_limit(&pass->counts, LIMIT_QUEUE, 1);
        post_end_of_wait(pass, pass->streams.input.latest_horizon, true);
    }
    if (is_drained(pass))
        thread_queues_send_notices(pass->threads);
    update_history(pass);
    release_past(pass);
    if (!pass->setup.settings.is_query &&
        standstill_is_worth_trying(&pass->standstill, store_machine(pass->store)))
        pass_wake(pass);
    pass_counts_update_limits(&pass->counts, store_machine(pass->store));
    for (unsigned count = scheduler_add_workers(pass->scheduler); count > 0; count--)
        pool_run(pass->setup.pool, do_job, pass_retain(pass));
    publish(pass);
}

/* It may let go of the lock for a while. Returns whether any image went. */
static bool release_images(struct pass *pass, bool for_image)
{
    standstill_wait_for_end(&pass->standstill);
    return standstill_release_images(
        &pass->standstill,
        (struct release_chance){
            .setup = {store_machine(pass->store), &pass->streams, pass->threads, for_image},
            .is_allowed = !is_drained(pass) && !pass->is_abandoned &&
                          store_reader_is_alone(pass->intake.reader),
            .has_reports = pass->reports > 0,
            .log_name = pass->setup.log_name,
        });
}

/* History keeps the images that its trace ran in, and new code matters more than old trace. */
static bool release_images_of_history(struct pass *pass)
{
    while (!pass->intake.is_complete && store_reader_is_alone(pass->intake.reader) &&
           !pass->standstill.is_overdue && history_give_way(pass->history, SHORTAGE_SHARE)) {
        release_past(pass);
        if (release_images(pass, true))
            return true;
    }
    return false;
}

enum image_room pass_make_image_room(struct pass *pass, bool holds_agent)
{
    WITH_MUTEX(&pass->lock);
    standstill_wait_for_end(&pass->standstill);
    /* A live agent cannot wait for a subscriber, which may be all that the steps wait for. */
    bool may_catch_up =
        scheduler_has_workers(pass->scheduler) ||
        (!pass->setup.settings.live && thread_queues_count_steps(pass->threads) > 0);
    bool is_made = release_images(pass, true) || release_images_of_history(pass);
    advance(pass);
    if (is_made)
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
    for (size_t i = 0; i < job.count; i++)
        intake_add_sample(&pass->intake, job.results[i]);
}

static void replay(struct pass *pass, struct thread_queue *thread)
{
    GPtrArray *subscribers = subscribers_copy(pass->subscribers);
    struct sink_setup setup = {
        .capture = pass->setup.capture,
        .owner = pass->setup.owner,
        .account = pass->sample_account,
        .track = thread_queue_number(thread),
        .live = scheduler_is_pressed(pass->scheduler),
        .overloaded = scheduler_is_overloaded(pass->scheduler),
        .final = is_drained(pass),
    };
    struct replay_job job = thread_queues_begin_job(pass->threads, thread);
    mutex_unlock(&pass->lock);
    struct replay_consumers consumers = subscribers_open_sinks(subscribers, &setup);
    consumers.keeps_calls = pass->setup.settings.history > 0 || pass->setup.settings.has_scope;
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
        standstill_begin_job(&pass->standstill);
        struct job job = scheduler_begin_job(pass->scheduler);
        if (job.type == JOB_REPLAY)
            replay(pass, job.thread);
        else if (job.type == JOB_UNWIND)
            unwind(pass);
        else if (job.type == JOB_DECODE)
            decode(pass, &job);
        scheduler_end_job(pass->scheduler);
        standstill_end_job(&pass->standstill);
        advance(pass);
    }
    history_room_make(pass->holder.budget);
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
        release_images(pass, false);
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

void pass_hurry(struct pass *pass)
{
    pass->must_hurry = true;
    pass_wake(pass);
}

void pass_abandon(struct pass *pass)
{
    pass->is_abandoned = true;
    pass_wake(pass);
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

bool pass_stop_watching(struct pass *pass)
{
    WITH_MUTEX(&pass->published.lock);
    bool was_watched = pass->published.is_watched;
    pass->published.is_watched = false;
    return was_watched;
}

int64_t pass_cpu_time(const struct pass *pass)
{
    return pass->cpu_time;
}

void pass_update(struct pass *pass)
{
    {
        WITH_MUTEX(&pass->lock);
        intake_read(&pass->intake);
        advance(pass);
    }
    history_room_make(pass->holder.budget);
}

void pass_request_history(struct pass *pass, struct history_request *request)
{
    WITH_MUTEX(&pass->lock);
    history_add_request(pass->history, request);
    advance(pass);
}

bool pass_is_full(struct pass *pass)
{
    WITH_MUTEX(&pass->lock);
    return intake_goes_on(&pass->intake) && scheduler_is_full(pass->scheduler);
}

struct pass_report *pass_report_new(struct pass *pass)
{
    WITH_MUTEX(&pass->lock);
    /* Queries that follow each other closely must not put a release off for ever. */
    if (pass->standstill.is_overdue) {
        release_images(pass, false);
        advance(pass);
    }
    standstill_wait_for_end(&pass->standstill);
    return pass_report_gather(&(struct report_sources){
        .settings = &pass->setup.settings,
        .streams = &pass->streams,
        .counts = &pass->counts,
        .threads = pass->threads,
        .history = pass->history,
        .machine = store_machine(pass->store),
        .sample_account = pass->sample_account,
        .is_finished = is_finished(pass),
        .began_at_checkpoint = pass->first_checkpoint != NULL,
        .open_reports = &pass->reports,
    });
}
