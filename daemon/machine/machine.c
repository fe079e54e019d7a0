/* The machine's tables, and the questions that decoding asks of them. */
#include "daemon/base/lock.h"
#include "daemon/machine/dated_array.h"
#include "daemon/machine/moved_text.h"
#include "daemon/machine/tasks.h"

enum {
    MANY_TURNS = 1 << 20
};

static void free_cpu(void *pointer)
{
    struct cpu *cpu = pointer;
    if (!cpu)
        return;
    space_clear(&cpu->space);
    schedule_clear(&cpu->schedule);
    g_clear_pointer(&cpu->idle_untraced, g_array_unref);
    g_free(cpu);
}

struct machine *machine_new(struct budget *budget)
{
    struct machine *machine = g_new(struct machine, 1);
    *machine = (struct machine){
        /* A busy pool must not keep the event loop from adding sideband. */
        .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
        .budget = budget,
        .comms = machine_new_name_table(),
        .dsos = machine_new_name_table(),
        .patches = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref,
                                         (GDestroyNotify)image_free),
        .tasks = g_ptr_array_new(),
        .spare_indexes = g_array_new(false, false, sizeof(uint32_t)),
        .by_tid = g_hash_table_new(NULL, NULL),
        .trace_only = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
        .processes = g_hash_table_new(NULL, NULL),
        .by_pid = g_hash_table_new(NULL, NULL),
        .cpus = g_ptr_array_new_with_free_func(free_cpu),
        .announced = g_hash_table_new(NULL, NULL),
        .watermark = -1,
    };
    machine->global.is_global = true;
    for (int i = 0; i < MACHINE_DOMAINS; i++)
        machine->domains[i].is_global = true;
    return machine;
}

void machine_free(struct machine *machine)
{
    machine_drop_waiting(machine);
    g_hash_table_unref(machine->announced);
    space_clear(&machine->global);
    for (int i = 0; i < MACHINE_DOMAINS; i++)
        space_clear(&machine->domains[i]);
    g_ptr_array_unref(machine->cpus);
    g_clear_pointer(&machine->anyone_untraced, g_array_unref);
    tasks_free_all(machine);
    g_hash_table_unref(machine->by_pid);
    g_hash_table_unref(machine->processes);
    g_hash_table_unref(machine->trace_only);
    g_hash_table_unref(machine->by_tid);
    g_array_unref(machine->spare_indexes);
    g_ptr_array_unref(machine->tasks);
    g_hash_table_unref(machine->patches);
    machine_free_names(machine);
    g_hash_table_unref(machine->dsos);
    g_hash_table_unref(machine->comms);
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        budget_give(machine->budget, resource, machine->taken[resource]);
    g_free(machine);
}

struct budget *machine_budget(const struct machine *machine)
{
    return machine->budget;
}

void machine_count(struct machine *machine, enum resource resource, int64_t change)
{
    machine->taken[resource] += (uint64_t)change;
    if (change > 0)
        budget_charge(machine->budget, resource, (uint64_t)change);
    else if (change < 0)
        budget_give(machine->budget, resource, (uint64_t)-change);
}

struct cpu *machine_cpu(struct machine *machine, int32_t number)
{
    if ((guint)number >= machine->cpus->len)
        g_ptr_array_set_size(machine->cpus, number + 1);
    if (!machine->cpus->pdata[number])
        machine->cpus->pdata[number] = g_new0(struct cpu, 1);
    return machine->cpus->pdata[number];
}

const struct cpu *machine_find_cpu(const struct machine *machine, int32_t number)
{
    static const struct cpu unmentioned;
    const struct cpu *cpu =
        (guint)number < machine->cpus->len ? machine->cpus->pdata[number] : NULL;
    return cpu ? cpu : &unmentioned;
}

void machine_count_space(struct machine *machine, const struct space *space, size_t before)
{
    machine_count(machine, RESOURCE_MAPPINGS, (int64_t)space_size(space) - (int64_t)before);
}

void machine_forget_in_space(struct machine *machine, struct space *space, int64_t position)
{
    size_t before = space_size(space);
    space_forget(space, position);
    machine_count_space(machine, space, before);
}

void machine_forget_spans(struct machine *machine, GArray *spans, int64_t position)
{
    machine_count(machine, RESOURCE_MAPPINGS, -(int64_t)spans_forget(spans, position));
}

void machine_forget(struct machine *machine, int64_t position, const struct visit_check *check)
{
    WITH_WRITE_LOCK(&machine->lock);
    tasks_forget(machine, position, check);
    machine_forget_spans(machine, machine->anyone_untraced, position);
    machine_forget_in_space(machine, &machine->global, position);
    for (int i = 0; i < MACHINE_DOMAINS; i++)
        machine_forget_in_space(machine, &machine->domains[i], position);
    for (guint i = 0; i < machine->cpus->len; i++) {
        struct cpu *cpu = machine->cpus->pdata[i];
        if (!cpu)
            continue;
        machine_forget_in_space(machine, &cpu->space, position);
        machine_forget_spans(machine, cpu->idle_untraced, position);
        guint turns = schedule_forget(&cpu->schedule, position);
        machine->turns -= turns;
        machine_count(machine, RESOURCE_MAPPINGS, -(int64_t)turns);
    }
}

uint64_t machine_shortages(const struct machine *machine, enum resource resource)
{
    return machine->shortages[resource];
}

bool machine_is_crowded(struct machine *machine)
{
    WITH_READ_LOCK(&machine->lock);
    return machine->turns > MANY_TURNS ||
           machine->taken[RESOURCE_MAPPINGS] > budget_room(machine->budget, RESOURCE_MAPPINGS) ||
           machine->taken[RESOURCE_THREADS] > budget_room(machine->budget, RESOURCE_THREADS);
}

/* The owner of the tid at the moment or, if it had none yet, its first owner. */
static struct task *find_task(const struct machine *machine, int32_t tid,
                              const struct moment *moment, int64_t *changes)
{
    struct task *task = g_hash_table_lookup(machine->by_tid, GINT_TO_POINTER(tid));
    while (task && task->thread.born > moment->at && task->older) {
        *changes = task->thread.born;
        task = task->older;
    }
    return task && task->thread.born <= moment->horizon ? task : NULL;
}

static const struct name *pin_name(struct comm *comm)
{
    if (comm && !comm->interned.is_pinned)
        comm->interned.is_pinned = true;
    return comm ? &comm->name : NULL;
}

static void view_task(struct task *task, const struct moment *moment, struct thread_view *view)
{
    tasks_need_until(task, MAX(moment->at, moment->horizon));
    view->thread = &task->thread;
    const struct name_change *name_changes = (const void *)task->name_changes->data;
    guint passed = dated_array_count_to(task->name_changes, moment->at);
    if (passed < task->name_changes->len)
        view->changes = MIN(view->changes, name_changes[passed].position);
    if (passed > 0) {
        view->comm = pin_name(name_changes[passed - 1].comm);
        view->execs = name_changes[passed - 1].execs;
        view->since = name_changes[passed - 1].position;
    } else if (task->name_changes->len > 0 && name_changes[0].position <= moment->horizon) {
        view->comm = pin_name(name_changes[0].comm);
    }
}

/* Every CPU's idle task has tid 0. */
static gint64 trace_only_key(int32_t tid, int32_t cpu, uint32_t stream)
{
    uint32_t which = tid == 0 ? (uint32_t)cpu : tid == NO_ID ? stream : 0;
    return (gint64)((uint64_t)which << 32 | (uint32_t)tid);
}

/* Damaged trace can name any number of threads. Past the limit, it is trace with no thread. */
static struct task *intern_trace_only_task(struct machine *machine, int32_t tid, int32_t cpu,
                                           uint32_t stream)
{
    gint64 key = trace_only_key(tid, cpu, stream);
    struct task *task = g_hash_table_lookup(machine->trace_only, &key);
    if (task)
        return task;
    if (tid != 0 && tid != NO_ID && budget_is_spent(machine->budget, RESOURCE_THREADS)) {
        machine->shortages[RESOURCE_THREADS]++;
        return intern_trace_only_task(machine, NO_ID, cpu, stream);
    }
    task = tasks_add_trace_only(machine, tid, cpu);
    g_hash_table_insert(machine->trace_only, g_memdup2(&key, sizeof key), task);
    return task;
}

struct thread_view machine_view_thread(struct machine *machine, int32_t tid, int32_t cpu,
                                       uint32_t stream, const struct moment *moment)
{
    struct thread_view view = {.changes = POSITION_NEVER};
    {
        WITH_READ_LOCK(&machine->lock);
        struct task *task = find_task(machine, tid, moment, &view.changes);
        if (!task)
            task = g_hash_table_lookup(machine->trace_only,
                                       &(gint64){trace_only_key(tid, cpu, stream)});
        if (task) {
            view_task(task, moment, &view);
            return view;
        }
    }
    WITH_WRITE_LOCK(&machine->lock);
    view_task(intern_trace_only_task(machine, tid, cpu, stream), moment, &view);
    return view;
}

struct thread_names machine_last_names(struct machine *machine, const struct thread *thread)
{
    WITH_READ_LOCK(&machine->lock);
    const struct task *task = (const struct task *)thread;
    guint count = task->name_changes->len;
    struct comm *comm =
        count > 0 ? g_array_index(task->name_changes, struct name_change, count - 1).comm : NULL;
    struct comm *service = task->process ? task->process->service ?: task->process->name : NULL;
    return (struct thread_names){pin_name(comm), pin_name(service ?: comm)};
}

bool machine_has_exited(struct machine *machine, const struct thread *thread)
{
    WITH_READ_LOCK(&machine->lock);
    return ((const struct task *)thread)->exited;
}

struct mapped_range machine_resolve_in(struct machine *machine, const struct process *process,
                                       int32_t cpu, int domain, uint64_t address,
                                       const struct moment *moment, int64_t *changes)
{
    static const struct space empty;
    const struct space *spaces[] = {
        process ? &process->space : &empty,
        &machine_find_cpu(machine, cpu)->space,
        (unsigned)domain < MACHINE_DOMAINS ? &machine->domains[domain] : &empty,
        &machine->global,
    };
    for (int i = 0; domain == NO_DOMAIN && i < MACHINE_DOMAINS; i++)
        spaces[2] = machine->domains[i].mappings ? &machine->domains[i] : spaces[2];
    struct mapped_range range =
        space_resolve(spaces, G_N_ELEMENTS(spaces), address, moment, changes);
    if (process && range.dso && !range.image)
        moved_text_resolve(process, address, &range);
    if (range.dso && !range.dso->interned.is_pinned)
        range.dso->interned.is_pinned = true;
    return range;
}

struct mapped_range machine_resolve(struct machine *machine, const struct thread *thread,
                                    int32_t cpu, int domain, uint64_t address,
                                    const struct moment *moment, int64_t *changes)
{
    WITH_READ_LOCK(&machine->lock);
    return machine_resolve_in(machine, ((const struct task *)thread)->process, cpu, domain, address,
                              moment, changes);
}

int32_t machine_scheduled_tid(struct machine *machine, int32_t cpu, const struct moment *moment,
                              int64_t *changes)
{
    WITH_READ_LOCK(&machine->lock);
    const struct schedule *schedule = &machine_find_cpu(machine, cpu)->schedule;
    if (moment->since < moment->at)
        return schedule_sole_thread(schedule, moment->since, moment->at);
    return schedule_thread_at(schedule, moment->at, changes);
}

bool machine_list_turns(struct machine *machine, int32_t cpu, int64_t from, int64_t until,
                        GArray *turns)
{
    WITH_READ_LOCK(&machine->lock);
    return schedule_list_turns(&machine_find_cpu(machine, cpu)->schedule, from, until, turns);
}
