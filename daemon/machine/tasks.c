#include "daemon/machine/tasks.h"

#include "daemon/machine/dated_array.h"
#include "daemon/machine/task.h"

/* A reminder that a task, a process or both have something to forget after this position. */
struct expiry {
    int64_t position;
    struct task *task;
    struct process *process;
    GList link;
};

static void set_name(struct comm **name, struct comm *comm)
{
    if (comm)
        comm->interned.uses++;
    if (*name)
        (*name)->interned.uses--;
    *name = comm;
}

static void empty_process(struct tasks *tasks, struct process *process)
{
    size_t before = space_size(&process->code.space);
    space_clear(&process->code.space);
    moved_text_set_program(&process->code, NULL);
    usage_count_space(tasks->usage, &process->code.space, before);
}

static void release_process(struct tasks *tasks, struct process *process)
{
    if (!process || --process->references > 0)
        return;
    empty_process(tasks, process);
    set_name(&process->name, NULL);
    set_name(&process->service, NULL);
    g_hash_table_remove(tasks->processes, process);
    usage_count(tasks->usage, RESOURCE_MAPPINGS, -1);
    g_free(process);
}

struct process *tasks_new_process(struct tasks *tasks, int32_t pid)
{
    struct process *process = g_new(struct process, 1);
    *process = (struct process){.pid = pid, .references = 1, .last_exit = POSITION_NEVER};
    g_hash_table_add(tasks->processes, process);
    usage_count(tasks->usage, RESOURCE_MAPPINGS, 1);
    g_hash_table_insert(tasks->by_pid, GINT_TO_POINTER(pid), process);
    return process;
}

static struct process *intern_process(struct tasks *tasks, int32_t pid)
{
    struct process *process = g_hash_table_lookup(tasks->by_pid, GINT_TO_POINTER(pid));
    return process ? process : tasks_new_process(tasks, pid);
}

struct task *tasks_new_task(struct tasks *tasks, struct thread thread)
{
    struct task *task = g_new0(struct task, 1);
    task->thread = thread;
    task->references = 1;
    task->name_changes = g_array_new(false, false, sizeof(struct name_change));
    task->link.data = task;
    GArray *spare = tasks->spare_indexes;
    if (spare->len > 0) {
        task->thread.index = g_array_index(spare, uint32_t, spare->len - 1);
        g_array_set_size(spare, spare->len - 1);
        tasks->by_index->pdata[task->thread.index] = task;
    } else {
        task->thread.index = tasks->by_index->len;
        g_ptr_array_add(tasks->by_index, task);
    }
    usage_count(tasks->usage, RESOURCE_THREADS, 1);
    return task;
}

static void drop_name_changes(struct tasks *tasks, struct task *task, guint count)
{
    for (guint i = 0; i < count; i++) {
        struct comm *comm = g_array_index(task->name_changes, struct name_change, i).comm;
        if (comm)
            comm->interned.uses--;
    }
    g_array_remove_range(task->name_changes, 0, count);
    usage_count(tasks->usage, RESOURCE_MAPPINGS, -(int64_t)count);
}

static void free_task(struct tasks *tasks, struct task *task)
{
    drop_name_changes(tasks, task, task->name_changes->len);
    g_array_unref(task->name_changes);
    whereabouts_clear(&task->whereabouts, tasks->usage);
    release_process(tasks, task->process);
    tasks->by_index->pdata[task->thread.index] = NULL;
    g_array_append_val(tasks->spare_indexes, task->thread.index);
    usage_count(tasks->usage, RESOURCE_THREADS, -1);
    g_free(task);
}

static void release_task(struct tasks *tasks, struct task *task)
{
    if (task && --task->references == 0)
        free_task(tasks, task);
}

static void add_expiry(struct tasks *tasks, int64_t position, struct task *task,
                       struct process *process)
{
    struct expiry *expiry = g_new(struct expiry, 1);
    *expiry = (struct expiry){position, task, process, {.data = expiry}};
    if (task)
        task->references++;
    if (process)
        process->references++;
    g_queue_push_tail_link(&tasks->expiries, &expiry->link);
    usage_count(tasks->usage, RESOURCE_MAPPINGS, 1);
}

/* Notes that trace up to the position may be the task's. The read lock is enough. */
static void need_until(struct task *task, int64_t position)
{
    int64_t known = task->needed_until;
    while (known < position && !atomic_compare_exchange_weak(&task->needed_until, &known, position))
        continue;
}

static void end_task(struct tasks *tasks, struct task *task, int64_t position)
{
    if (task->exited)
        return;
    task->exited = true;
    task->exit_position = task->process->last_exit = position;
    g_queue_unlink(&task->process->running, &task->link);
    g_queue_push_tail_link(&tasks->exited, &task->link);
    if (g_queue_is_empty(&task->process->running))
        add_expiry(tasks, position, NULL, task->process);
}

static void end_other_tasks(struct tasks *tasks, struct process *process,
                            const struct task *survivor, int64_t position)
{
    for (GList *link = process->running.head; link;) {
        struct task *task = link->data;
        link = link->next;
        if (task != survivor)
            end_task(tasks, task, position);
    }
}

static struct task *find_newest_task(const struct tasks *tasks, int32_t tid)
{
    return g_hash_table_lookup(tasks->by_tid, GINT_TO_POINTER(tid));
}

static struct task *find_task(const struct tasks *tasks, int32_t tid)
{
    struct task *task = find_newest_task(tasks, tid);
    return task && task->gone_from == 0 ? task : NULL;
}

static struct task *start_task(struct tasks *tasks, int32_t pid, int32_t tid, struct task *parent,
                               int64_t position)
{
    struct task *task = tasks_new_task(tasks, (struct thread){
                                                  .pid = pid,
                                                  .tid = tid,
                                                  .cpu = NO_ID,
                                                  .parent = parent ? &parent->thread : NULL,
                                                  .born = position,
                                              });
    if (parent)
        parent->references++;
    task->process = intern_process(tasks, pid);
    task->process->references++;
    g_queue_push_tail_link(&task->process->running, &task->link);
    task->older = find_newest_task(tasks, tid);
    if (task->older) {
        task->older->newer = task;
        end_task(tasks, task->older, position); /* its exit record may have been lost */
    }
    g_hash_table_insert(tasks->by_tid, GINT_TO_POINTER(tid), task);
    return task;
}

/* Finds or starts the task that a record names. Idle tasks are not kept by tid, and give NULL. */
static struct task *mention(struct tasks *tasks, int32_t pid, int32_t tid, int64_t position)
{
    if (pid <= 0 || tid <= 0)
        return NULL;
    struct task *task = find_task(tasks, tid);
    if (!task || task->thread.pid != pid)
        return start_task(tasks, pid, tid, NULL, position);
    need_until(task, position); /* a thread runs on in the kernel after its exit record */
    return task;
}

static struct name_change last_name_change(const struct task *task)
{
    guint count = task->name_changes->len;
    return count ? g_array_index(task->name_changes, struct name_change, count - 1)
                 : (struct name_change){0};
}

static void add_name_change(struct tasks *tasks, struct task *task, int64_t position,
                            struct comm *comm, bool exec)
{
    struct name_change last = last_name_change(task);
    struct name_change next = {MAX(position, last.position), comm, last.execs + exec};
    g_array_append_val(task->name_changes, next);
    if (comm)
        comm->interned.uses++;
    usage_count(tasks->usage, RESOURCE_MAPPINGS, 1);
    if (task->name_changes->len > 1 || exec)
        add_expiry(tasks, next.position, task, exec ? task->process : NULL);
}

static struct task *new_trace_only_task(struct tasks *tasks, int32_t tid, int32_t cpu)
{
    struct thread thread = {.pid = tid == 0 ? 0 : NO_ID, .tid = tid, .cpu = tid > 0 ? NO_ID : cpu};
    struct task *task = tasks_new_task(tasks, thread);
    if (tid == 0)
        add_name_change(tasks, task, 0, name_table_intern_comm(tasks->names, "swapper"), false);
    return task;
}

void tasks_apply_comm(struct tasks *tasks, const struct sideband *record, struct comm *comm)
{
    struct task *task = mention(tasks, record->pid, record->tid, record->position);
    if (!task)
        return;
    if (record->exec && task->process != intern_process(tasks, record->pid))
        task = start_task(tasks, record->pid, record->tid, NULL, record->position);
    add_name_change(tasks, task, record->position, comm, record->exec);
    struct process *process = task->process;
    if (record->pid == record->tid)
        set_name(&process->name, comm);
    if (!record->exec)
        return;
    moved_text_set_program(&process->code, NULL);
    if (task->exited) { /* a thread that execs takes over its exited leader's tid */
        task->exited = false;
        g_queue_unlink(&tasks->exited, &task->link);
        g_queue_push_tail_link(&process->running, &task->link);
    }
    if (record->position > 0) /* the old tid of the thread that execs gets no exit record */
        end_other_tasks(tasks, process, task, record->position);
    size_t before = space_size(&process->code.space);
    space_unmap_all(&process->code.space, record->position);
    usage_count_space(tasks->usage, &process->code.space, before);
}

static void start_process(struct tasks *tasks, const struct sideband *record,
                          const struct task *parent)
{
    struct process *previous = g_hash_table_lookup(tasks->by_pid, GINT_TO_POINTER(record->pid));
    if (previous)
        end_other_tasks(tasks, previous, NULL, record->position);
    struct process *process = tasks_new_process(tasks, record->pid);
    if (!parent)
        return;
    set_name(&process->name, last_name_change(parent).comm);
    set_name(&process->service, parent->process->service);
    if (budget_is_spent(tasks->usage->budget, RESOURCE_MAPPINGS)) {
        tasks->usage->shortages[RESOURCE_MAPPINGS]++;
        return;
    }
    moved_text_set_program(&process->code, &parent->process->code.program);
    space_inherit(&process->code.space, &parent->process->code.space, record->position);
    usage_count_space(tasks->usage, &process->code.space, 0);
}

void tasks_apply_fork(struct tasks *tasks, const struct sideband *record)
{
    if (record->position == 0 || record->pid <= 0 || record->tid <= 0) {
        mention(tasks, record->pid, record->tid, record->position);
        return;
    }
    struct task *parent = mention(tasks, record->parent_pid, record->parent_tid, record->position);
    if (record->pid != record->parent_pid)
        start_process(tasks, record, parent);
    struct task *child = start_task(tasks, record->pid, record->tid, parent, record->position);
    if (parent) {
        struct comm *comm = last_name_change(parent).comm;
        add_name_change(tasks, parent, record->position, comm, false);
        add_name_change(tasks, child, record->position, comm, false);
    }
}

void tasks_apply_service(struct tasks *tasks, const struct sideband *record, struct comm *name)
{
    struct process *process = g_hash_table_lookup(tasks->by_pid, GINT_TO_POINTER(record->pid));
    if (process)
        set_name(&process->service, *name->name.text ? name : NULL);
}

void tasks_apply_exit(struct tasks *tasks, const struct sideband *record)
{
    struct task *task = mention(tasks, record->pid, record->tid, record->position);
    if (task)
        end_task(tasks, task, record->position);
}

static void unlink_pid(struct tasks *tasks, const struct process *process)
{
    if (g_hash_table_lookup(tasks->by_pid, GINT_TO_POINTER(process->pid)) == process)
        g_hash_table_remove(tasks->by_pid, GINT_TO_POINTER(process->pid));
}

static void forget_in_process(struct tasks *tasks, struct process *process, int64_t position)
{
    usage_forget_in_space(tasks->usage, &process->code.space, position);
    if (process->is_gone || !g_queue_is_empty(&process->running) || process->last_exit >= position)
        return;
    process->is_gone = true;
    process->references--; /* the expiry still has one */
    empty_process(tasks, process);
    unlink_pid(tasks, process);
}

static void forget_in_task(struct tasks *tasks, struct task *task, int64_t position,
                           const struct visit_check *check)
{
    guint old = MAX(dated_array_count_to(task->name_changes, position - 1), 1) - 1;
    if (old >= task->name_changes->len / 2)
        drop_name_changes(tasks, task, old);
    whereabouts_forget(&task->whereabouts, tasks->usage, position, check);
}

void tasks_forget(struct tasks *tasks, int64_t position, const struct visit_check *check)
{
    for (struct expiry *expiry = NULL;
         (expiry = g_queue_peek_head(&tasks->expiries)) && expiry->position < position;) {
        g_queue_unlink(&tasks->expiries, &expiry->link);
        if (expiry->process)
            forget_in_process(tasks, expiry->process, position);
        if (expiry->task)
            forget_in_task(tasks, expiry->task, position, check);
        release_process(tasks, expiry->process);
        release_task(tasks, expiry->task);
        usage_count(tasks->usage, RESOURCE_MAPPINGS, -1);
        g_free(expiry);
    }
}

static void unlink_tid(struct tasks *tasks, struct task *task)
{
    if (task->older)
        task->older->newer = task->newer;
    if (task->newer)
        task->newer->older = task->older;
    else if (task->older)
        g_hash_table_insert(tasks->by_tid, GINT_TO_POINTER(task->thread.tid), task->older);
    else
        g_hash_table_remove(tasks->by_tid, GINT_TO_POINTER(task->thread.tid));
}

void tasks_list_exited(const struct tasks *tasks, int64_t after, int64_t until, GPtrArray *threads)
{
    for (const GList *link = tasks->exited.tail; link; link = link->prev) {
        struct task *task = link->data;
        if (task->exit_position <= after)
            break;
        if (task->exit_position <= until)
            g_ptr_array_add(threads, &task->thread);
    }
}

void tasks_take_exited(struct tasks *tasks, int64_t position, GPtrArray *threads)
{
    for (GList *link = tasks->exited.head; link;) {
        struct task *task = link->data;
        link = link->next;
        if (task->exit_position >= position)
            break;
        if (task->needed_until >= position)
            continue;
        task->gone_from = position;
        g_queue_unlink(&tasks->exited, &task->link);
        g_queue_push_tail_link(&tasks->gone, &task->link);
        g_ptr_array_add(threads, &task->thread);
        if (g_queue_is_empty(&task->process->running) && task->process->last_exit < position)
            unlink_pid(tasks, task->process);
    }
}

void tasks_take_forgotten(struct tasks *tasks, int64_t position, GPtrArray *threads)
{
    for (GList *link = tasks->gone.head; link;) {
        struct task *task = link->data;
        link = link->next;
        if (task->exit_position >= position)
            break;
        if (task->needed_until >= position)
            continue;
        g_queue_unlink(&tasks->gone, &task->link);
        unlink_tid(tasks, task);
        g_ptr_array_add(threads, &task->thread);
    }
}

void tasks_retain_thread(const struct thread *thread)
{
    ((struct task *)thread)->references++;
}

bool tasks_release_thread(const struct thread *thread)
{
    return --((struct task *)thread)->references == 0;
}

void tasks_free_unused(struct tasks *tasks, const struct thread *thread)
{
    free_task(tasks, (struct task *)thread);
}

void tasks_free_thread(struct tasks *tasks, const struct thread *thread)
{
    struct task *task = (struct task *)thread;
    release_task(tasks, (struct task *)atomic_exchange(&task->thread.parent, NULL));
    release_task(tasks, task);
}

void tasks_apply_mmap(struct tasks *tasks, const struct sideband *record,
                      const struct mapping *mapping)
{
    mention(tasks, record->pid, sideband_tid(record), record->position);
    struct process *process = intern_process(tasks, record->pid);
    add_expiry(tasks, record->position, NULL, process);
    if (!moved_text_note_mapping(&process->code, mapping))
        usage_map(tasks->usage, &process->code.space, mapping);
}

uint64_t tasks_apply_switch(struct tasks *tasks, const struct sideband *record)
{
    struct task *task = mention(tasks, record->pid, record->tid, record->position);
    int64_t ended = 0;
    if (task && whereabouts_apply_switch(&task->whereabouts, tasks->usage, record, &ended))
        add_expiry(tasks, ended, task, NULL);
    return task ? task->whereabouts.off_cpu : 0;
}

bool tasks_apply_untraced(struct tasks *tasks, const struct sideband *record, bool is_late)
{
    struct task *task = is_late ? find_task(tasks, record->tid)
                                : mention(tasks, record->pid, record->tid, record->position);
    if (!task)
        return false;
    whereabouts_apply_untraced(&task->whereabouts, tasks->usage, record);
    add_expiry(tasks, record->position, task, NULL);
    return true;
}

bool tasks_know_tid(const struct tasks *tasks, int32_t tid)
{
    return find_task(tasks, tid) != NULL;
}

static bool is_gone(const struct task *task, const struct moment *moment)
{
    return task->gone_from != 0 && moment->since >= task->gone_from;
}

/* The owner of the tid at the moment or, if it had none yet, its first owner. */
static struct task *find_owner(const struct tasks *tasks, int32_t tid, const struct moment *moment,
                               int64_t *changes)
{
    struct task *task = find_newest_task(tasks, tid);
    while (task && task->thread.born > moment->at && task->older && !is_gone(task->older, moment)) {
        *changes = task->thread.born;
        task = task->older;
    }
    return task && task->thread.born <= moment->horizon && !is_gone(task, moment) ? task : NULL;
}

static const struct name *pin_name(struct comm *comm)
{
    if (comm && !comm->interned.is_pinned)
        comm->interned.is_pinned = true;
    return comm ? &comm->name : NULL;
}

static void view_task(struct task *task, const struct moment *moment, struct thread_view *view)
{
    need_until(task, MAX(moment->at, moment->horizon));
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

/*
 * Damaged trace can name any number of threads. Past the limit, they get the stream's placeholder.
 */
static struct task *intern_trace_only_task(struct tasks *tasks, int32_t tid, int32_t cpu,
                                           uint32_t stream)
{
    gint64 key = trace_only_key(tid, cpu, stream);
    struct task *task = g_hash_table_lookup(tasks->trace_only, &key);
    if (task)
        return task;
    if (tid != 0 && tid != NO_ID && budget_is_spent(tasks->usage->budget, RESOURCE_THREADS)) {
        tasks->usage->shortages[RESOURCE_THREADS]++;
        return intern_trace_only_task(tasks, NO_ID, cpu, stream);
    }
    task = new_trace_only_task(tasks, tid, cpu);
    task->stream = stream;
    g_hash_table_insert(tasks->trace_only, g_memdup2(&key, sizeof key), task);
    return task;
}

struct thread_view tasks_view(const struct tasks *tasks, int32_t tid, int32_t cpu, uint32_t stream,
                              const struct moment *moment)
{
    struct thread_view view = {.changes = POSITION_NEVER};
    struct task *task = find_owner(tasks, tid, moment, &view.changes);
    if (!task)
        task = g_hash_table_lookup(tasks->trace_only, &(gint64){trace_only_key(tid, cpu, stream)});
    if (task)
        view_task(task, moment, &view);
    return view;
}

void tasks_view_trace_only(struct tasks *tasks, int32_t tid, int32_t cpu, uint32_t stream,
                           const struct moment *moment, struct thread_view *view)
{
    view_task(intern_trace_only_task(tasks, tid, cpu, stream), moment, view);
}

const struct process_space *tasks_space_of(const struct thread *thread)
{
    const struct process *process = ((const struct task *)thread)->process;
    return process ? &process->code : NULL;
}

struct thread_names tasks_last_names(const struct thread *thread)
{
    const struct task *task = (const struct task *)thread;
    struct comm *comm = last_name_change(task).comm;
    struct comm *service = task->process ? task->process->service ?: task->process->name : NULL;
    return (struct thread_names){pin_name(comm), pin_name(service ?: comm)};
}

bool tasks_has_exited(const struct thread *thread, int64_t position)
{
    const struct task *task = (const struct task *)thread;
    return task->exited && task->exit_position <= position;
}

struct itinerary tasks_find_itinerary(const struct thread *thread, int64_t from, int64_t until,
                                      GArray *visits)
{
    const struct task *task = (const struct task *)thread;
    struct itinerary itinerary = whereabouts_find(&task->whereabouts, from, until, visits);
    itinerary.is_known |= thread->tid <= 0;
    return itinerary;
}

struct tasks *tasks_new(struct usage *usage, struct name_table *names)
{
    struct tasks *tasks = g_new(struct tasks, 1);
    *tasks = (struct tasks){
        .usage = usage,
        .names = names,
        .by_index = g_ptr_array_new(),
        .spare_indexes = g_array_new(false, false, sizeof(uint32_t)),
        .by_tid = g_hash_table_new(NULL, NULL),
        .trace_only = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
        .processes = g_hash_table_new(NULL, NULL),
        .by_pid = g_hash_table_new(NULL, NULL),
    };
    return tasks;
}

void tasks_free(struct tasks *tasks)
{
    for (GList *link = NULL; (link = g_queue_pop_head_link(&tasks->expiries));)
        g_free(link->data);
    for (guint i = 0; i < tasks->by_index->len; i++) {
        if (tasks->by_index->pdata[i])
            free_task(tasks, tasks->by_index->pdata[i]);
    }
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tasks->processes);
    for (void *process = NULL; g_hash_table_iter_next(&iterator, &process, NULL);) {
        empty_process(tasks, process);
        g_free(process);
    }
    g_hash_table_unref(tasks->by_pid);
    g_hash_table_unref(tasks->processes);
    g_hash_table_unref(tasks->trace_only);
    g_hash_table_unref(tasks->by_tid);
    g_array_unref(tasks->spare_indexes);
    g_ptr_array_unref(tasks->by_index);
    g_free(tasks);
}
