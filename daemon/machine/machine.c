#include "daemon/machine/machine.h"

#include "daemon/base/lock.h"
#include "daemon/image/registry.h"
#include "daemon/machine/cpus.h"
#include "daemon/machine/dso_images.h"
#include "daemon/machine/pokes.h"
#include "daemon/machine/releases.h"
#include "daemon/machine/sideband_queue.h"
#include "daemon/machine/task_copies.h"

enum {
    MANY_TURNS = 1 << 20,
    RECORDS_PER_LOCK = 1024, /* after which others get the lock */
};

struct machine {
    struct rwlock lock;
    struct usage usage;
    struct name_table names;
    struct tasks *tasks;
    struct cpus cpus;
    struct kernel_spaces spaces;
    struct pokes pokes;
    struct sideband_queue queue;
    int64_t watermark;
    _Atomic uint64_t released_images;
    _Atomic uint64_t applied_records;
};

struct machine *machine_new(struct budget *budget)
{
    struct machine *machine = g_new(struct machine, 1);
    *machine = (struct machine){
        /* Busy decoders must not keep sideband from being added. */
        .lock = {PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP, LOCK_MACHINE},
        .usage.budget = budget,
        .watermark = -1,
    };
    name_table_init(&machine->names, &machine->usage);
    machine->tasks = tasks_new(&machine->usage, &machine->names);
    cpus_init(&machine->cpus, &machine->usage);
    kernel_spaces_init(&machine->spaces, &machine->usage);
    pokes_init(&machine->pokes, &machine->usage);
    sideband_queue_init(&machine->queue, &machine->usage, &machine->names);
    return machine;
}

void machine_free(struct machine *machine)
{
    sideband_queue_clear(&machine->queue);
    pokes_clear(&machine->pokes);
    kernel_spaces_clear(&machine->spaces);
    cpus_clear(&machine->cpus);
    tasks_free(machine->tasks);
    name_table_clear(&machine->names);
    usage_clear(&machine->usage);
    g_free(machine);
}

struct budget *machine_budget(const struct machine *machine)
{
    return machine->usage.budget;
}

static struct mapping mapping_of(const struct sideband *record, struct dso *dso)
{
    uint64_t end = record->address + record->length;
    bool anchored = record->anchor != ANCHOR_NONE;
    return (struct mapping){
        .start = record->address,
        .end = end < record->address ? UINT64_MAX : end,
        .from = record->position,
        .dso = dso,
        .base = anchored ? record->anchor_address : record->address - record->offset,
        .anchor = record->anchor,
    };
}

static void apply_mmap(struct machine *machine, const struct sideband *record, struct dso *dso)
{
    struct mapping mapping = mapping_of(record, dso);
    if (record->pid != NO_ID)
        tasks_apply_mmap(machine->tasks, record, &mapping);
    else
        kernel_spaces_map(&machine->spaces, record->cpu, record->domain, &mapping);
}

static void apply(struct machine *machine, const struct queued_record *queued)
{
    const struct sideband *record = &queued->record;
    switch (record->type) {
    case SIDEBAND_MMAP:
        apply_mmap(machine, record, queued->dso);
        break;
    case SIDEBAND_COMM:
        tasks_apply_comm(machine->tasks, record, queued->comm);
        break;
    case SIDEBAND_SERVICE:
        tasks_apply_service(machine->tasks, record, queued->comm);
        break;
    case SIDEBAND_FORK:
        tasks_apply_fork(machine->tasks, record);
        break;
    case SIDEBAND_EXIT:
        tasks_apply_exit(machine->tasks, record);
        break;
    case SIDEBAND_SWITCH_IN:
    case SIDEBAND_SWITCH_OUT:
        cpus_apply_switch(&machine->cpus, record, tasks_apply_switch(machine->tasks, record));
        break;
    case SIDEBAND_UNTRACED:
        if (!tasks_apply_untraced(machine->tasks, record, record->position <= machine->watermark))
            cpus_apply_untraced(&machine->cpus, record);
        break;
    case SIDEBAND_POKE:
        pokes_apply(&machine->pokes, &machine->spaces, record);
        break;
    }
}

/* Returns whether it has applied all the records up to the position. */
static bool apply_some(struct machine *machine, int64_t position)
{
    for (unsigned i = 0; i < RECORDS_PER_LOCK; i++) {
        struct queued_record *queued = sideband_queue_pop(&machine->queue, position);
        if (!queued)
            return true;
        apply(machine, queued);
        atomic_store_explicit(&machine->applied_records, machine->applied_records + 1,
                              memory_order_relaxed);
        queued_record_free(queued);
    }
    return false;
}

bool machine_add_sideband(struct machine *machine, const struct sideband *records, size_t count,
                          GError **error)
{
    int64_t watermark = -1;
    for (size_t next = 0; next < count;) {
        WITH_WRITE_LOCK(&machine->lock);
        if (next == 0 &&
            !sideband_queue_admit(&machine->queue, machine->tasks, records, count, error))
            return false;
        for (size_t end = MIN(count, next + RECORDS_PER_LOCK); next < end; next++)
            sideband_queue_add(&machine->queue, &records[next]);
        watermark = machine->watermark;
        if (next == count && apply_some(machine, watermark))
            return true;
    }
    if (count > 0)
        machine_advance(machine, watermark);
    return true;
}

void machine_advance(struct machine *machine, int64_t watermark)
{
    for (bool is_done = false; !is_done;) {
        WITH_WRITE_LOCK(&machine->lock);
        is_done = apply_some(machine, watermark);
        if (is_done)
            machine->watermark = MAX(machine->watermark, watermark);
    }
}

void machine_forget(struct machine *machine, int64_t position, const struct visit_check *check)
{
    WITH_WRITE_LOCK(&machine->lock);
    tasks_forget(machine->tasks, position, check);
    kernel_spaces_forget(&machine->spaces, position);
    cpus_forget(&machine->cpus, position);
}

uint64_t machine_shortages(const struct machine *machine, enum resource resource)
{
    return machine->usage.shortages[resource];
}

bool machine_is_crowded(struct machine *machine)
{
    WITH_READ_LOCK(&machine->lock);
    const struct usage *usage = &machine->usage;
    return machine->cpus.turns > MANY_TURNS ||
           usage->taken[RESOURCE_MAPPINGS] > budget_room(usage->budget, RESOURCE_MAPPINGS) ||
           usage->taken[RESOURCE_THREADS] > budget_room(usage->budget, RESOURCE_THREADS);
}

static bool has_less_room_than(const struct budget *budget, enum resource resource, unsigned share)
{
    return budget_room(budget, resource) < budget_limit(budget, resource) / share;
}

bool machine_is_short_of_room(struct machine *machine)
{
    const struct budget *budget = machine->usage.budget;
    if (machine_is_crowded(machine) || has_less_room_than(budget, RESOURCE_MAPPINGS, 4) ||
        has_less_room_than(budget, RESOURCE_THREADS, 4))
        return true;
    WITH_READ_LOCK(&machine->lock);
    return has_less_room_than(budget, RESOURCE_BLOCK_BYTES, 8) &&
           !releases_are_due(&machine->names.idle);
}

uint64_t machine_scarce_image_bytes(struct machine *machine)
{
    WITH_READ_LOCK(&machine->lock);
    const struct idle_dsos *idle = &machine->names.idle;
    uint64_t needed = budget_needed(idle->budget, RESOURCE_IMAGE_BYTES);
    bool is_scarce = needed > budget_limit(idle->budget, RESOURCE_IMAGE_BYTES) / 8 * 7;
    return is_scarce && idle->agent_renews && !releases_are_due(idle) ? needed : 0;
}

uint64_t machine_applied_records(const struct machine *machine)
{
    return machine->applied_records;
}

void machine_list_exited(struct machine *machine, int64_t after, int64_t until, GPtrArray *threads)
{
    WITH_READ_LOCK(&machine->lock);
    tasks_list_exited(machine->tasks, after, until, threads);
}

void machine_take_exited(struct machine *machine, int64_t position, GPtrArray *threads)
{
    WITH_WRITE_LOCK(&machine->lock);
    tasks_take_exited(machine->tasks, position, threads);
}

void machine_take_forgotten(struct machine *machine, int64_t position, GPtrArray *threads)
{
    WITH_WRITE_LOCK(&machine->lock);
    tasks_take_forgotten(machine->tasks, position, threads);
}

const struct thread *machine_retain_thread(const struct thread *thread)
{
    if (thread)
        tasks_retain_thread(thread);
    return thread;
}

void machine_release_thread(struct machine *machine, const struct thread *thread)
{
    if (!thread || !tasks_release_thread(thread))
        return;
    WITH_WRITE_LOCK(&machine->lock);
    tasks_free_unused(machine->tasks, thread);
}

void machine_free_thread(struct machine *machine, const struct thread *thread)
{
    WITH_WRITE_LOCK(&machine->lock);
    tasks_free_thread(machine->tasks, thread);
}

bool machine_add_image(struct machine *machine, const char *path, const char *build_id,
                       struct image *image, GError **error)
{
    bool is_added = false;
    {
        WITH_WRITE_LOCK(&machine->lock);
        is_added = dso_images_add(&machine->names, path, build_id, image, error);
    }
    registry_release(image, machine->usage.budget);
    return is_added;
}

void machine_continue_names(struct machine *machine, const char *path, const char *build_id,
                            struct image *image)
{
    WITH_READ_LOCK(&machine->lock);
    dso_images_continue_names(&machine->names, path, build_id, image);
}

bool machine_renew_image(struct machine *machine, const char *path, const char *build_id)
{
    WITH_WRITE_LOCK(&machine->lock);
    return dso_images_renew(&machine->names, path, build_id);
}

void machine_end_round(struct machine *machine)
{
    machine->names.idle.round++;
}

struct image_pressure machine_image_pressure(const struct machine *machine)
{
    const struct idle_dsos *idle = &machine->names.idle;
    return (struct image_pressure){
        .has_idle_images = idle->costs[RESOURCE_IMAGE_BYTES] > 0,
        .is_due = releases_are_due(idle),
        .changes = idle->arrivals + idle->round,
        .released_images = machine->released_images,
    };
}

GPtrArray *machine_choose_releases(struct machine *machine, GHashTable *needed, bool for_image)
{
    WITH_READ_LOCK(&machine->lock);
    return releases_choose(&machine->names.idle, needed, for_image);
}

bool machine_release_image(struct machine *machine, struct dso *dso,
                           struct released_image *released)
{
    WITH_WRITE_LOCK(&machine->lock);
    if (!releases_allow(dso))
        return false;
    pokes_forget(&machine->pokes, dso);
    released->dso = dso_was_reached(dso) ? dso : NULL;
    released->image = dso_images_release(&machine->names, dso);
    machine->released_images++;
    return true;
}

GPtrArray *machine_list_missed(struct machine *machine)
{
    WITH_READ_LOCK(&machine->lock);
    return name_table_list_missed(&machine->names);
}

struct thread_view machine_view_thread(struct machine *machine, int32_t tid, int32_t cpu,
                                       uint32_t stream, const struct moment *moment)
{
    struct thread_view view;
    {
        WITH_READ_LOCK(&machine->lock);
        view = tasks_view(machine->tasks, tid, cpu, stream, moment);
    }
    if (!view.thread) {
        WITH_WRITE_LOCK(&machine->lock);
        tasks_view_trace_only(machine->tasks, tid, cpu, stream, moment, &view);
    }
    return view;
}

struct thread_names machine_last_names(struct machine *machine, const struct thread *thread)
{
    WITH_READ_LOCK(&machine->lock);
    return tasks_last_names(thread);
}

bool machine_has_exited(struct machine *machine, const struct thread *thread, int64_t position)
{
    WITH_READ_LOCK(&machine->lock);
    return tasks_has_exited(thread, position);
}

struct mapped_range machine_resolve(struct machine *machine, const struct thread *thread,
                                    int32_t cpu, int domain, uint64_t address,
                                    const struct moment *moment, int64_t *changes)
{
    WITH_READ_LOCK(&machine->lock);
    return kernel_spaces_resolve(&machine->spaces, tasks_space_of(thread), cpu, domain, address,
                                 moment, changes);
}

int32_t machine_scheduled_tid(struct machine *machine, int32_t cpu, const struct moment *moment,
                              int64_t *changes)
{
    WITH_READ_LOCK(&machine->lock);
    const struct schedule *schedule = cpus_schedule(&machine->cpus, cpu);
    if (moment->since < moment->at)
        return schedule_sole_thread(schedule, moment->since, moment->at);
    return schedule_thread_at(schedule, moment->at, changes);
}

bool machine_list_turns(struct machine *machine, int32_t cpu, int64_t from, int64_t until,
                        GArray *turns)
{
    WITH_READ_LOCK(&machine->lock);
    return schedule_list_turns(cpus_schedule(&machine->cpus, cpu), from, until, turns);
}

bool machine_find_turn(struct machine *machine, int32_t cpu, int32_t tid, int64_t position,
                       struct turn *turn)
{
    WITH_READ_LOCK(&machine->lock);
    const struct turn *found = schedule_turn_of(cpus_schedule(&machine->cpus, cpu), tid, position);
    if (found)
        *turn = *found;
    return found != NULL;
}

struct itinerary machine_find_itinerary(struct machine *machine, const struct thread *thread,
                                        int32_t cpu, int64_t from, int64_t until, GArray *visits)
{
    WITH_READ_LOCK(&machine->lock);
    struct itinerary itinerary = tasks_find_itinerary(thread, from, until, visits);
    cpus_complete_itinerary(&machine->cpus, thread->tid, cpu, from, until, &itinerary);
    return itinerary;
}

struct machine_copy machine_copy_span(struct machine *machine, struct copied_span span,
                                      GHashTable *wanted)
{
    struct machine_copy copy = {0};
    WITH_READ_LOCK(&machine->lock);
    task_copies_make(machine->tasks, span, wanted, &copy);
    cpus_copy(&machine->cpus, span, &copy);
    kernel_spaces_copy(&machine->spaces, span, &copy);
    return copy;
}

struct dso *machine_restore_dso(struct machine *machine, const char *path, const char *build_id,
                                struct image *image)
{
    WITH_WRITE_LOCK(&machine->lock);
    if (name_table_find_dso(&machine->names, path, build_id))
        name_table_hide_dso(&machine->names, path, build_id);
    struct dso *dso = name_table_intern_dso(&machine->names, path, build_id);
    dso->image = image ? registry_retain(image, machine->usage.budget) : NULL;
    dso_add_use(dso); /* so that it is never idle */
    return dso;
}

const struct name *machine_restore_name(struct machine *machine, const char *text)
{
    WITH_WRITE_LOCK(&machine->lock);
    struct comm *comm = name_table_intern_comm(&machine->names, text);
    comm->interned.is_pinned = true;
    return &comm->name;
}

void machine_restore(struct machine *machine, struct machine_copy *copy)
{
    WITH_WRITE_LOCK(&machine->lock);
    task_copies_restore(machine->tasks, copy, &machine->pokes);
    cpus_restore(&machine->cpus, copy);
    kernel_spaces_restore(&machine->spaces, copy, &machine->pokes);
}
