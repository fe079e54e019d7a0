#include "daemon/machine/tasks.h"

#include "daemon/base/lock.h"
#include "daemon/machine/dated_array.h"
#include "daemon/machine/moved_text.h"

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

static void empty_process(struct machine *machine, struct process *process)
{
    size_t before = space_size(&process->space);
    space_clear(&process->space);
    moved_text_set_program(process, NULL);
    machine_count_space(machine, &process->space, before);
}

static void release_process(struct machine *machine, struct process *process)
{
    if (!process || --process->references > 0)
        return;
    empty_process(machine, process);
    set_name(&process->name, NULL);
    set_name(&process->service, NULL);
    g_hash_table_remove(machine->processes, process);
    machine_count(machine, RESOURCE_MAPPINGS, -1);
    g_free(process);
}

static struct process *new_process(struct machine *machine, int32_t pid)
{
    struct process *process = g_new(struct process, 1);
    *process = (struct process){.pid = pid, .references = 1, .last_exit = POSITION_NEVER};
    g_hash_table_add(machine->processes, process);
    machine_count(machine, RESOURCE_MAPPINGS, 1);
    g_hash_table_insert(machine->by_pid, GINT_TO_POINTER(pid), process);
    return process;
}

struct process *tasks_process(struct machine *machine, int32_t pid)
{
    struct process *process = g_hash_table_lookup(machine->by_pid, GINT_TO_POINTER(pid));
    return process ? process : new_process(machine, pid);
}

static struct task *new_task(struct machine *machine, struct thread thread)
{
    struct task *task = g_new0(struct task, 1);
    task->thread = thread;
    task->references = 1;
    task->name_changes = g_array_new(false, false, sizeof(struct name_change));
    task->link.data = task;
    GArray *spare = machine->spare_indexes;
    if (spare->len > 0) {
        task->thread.index = g_array_index(spare, uint32_t, spare->len - 1);
        g_array_set_size(spare, spare->len - 1);
        machine->tasks->pdata[task->thread.index] = task;
    } else {
        task->thread.index = machine->tasks->len;
        g_ptr_array_add(machine->tasks, task);
    }
    machine_count(machine, RESOURCE_THREADS, 1);
    return task;
}

static void drop_name_changes(struct machine *machine, struct task *task, guint count)
{
    for (guint i = 0; i < count; i++) {
        struct comm *comm = g_array_index(task->name_changes, struct name_change, i).comm;
        if (comm)
            comm->interned.uses--;
    }
    g_array_remove_range(task->name_changes, 0, count);
    machine_count(machine, RESOURCE_MAPPINGS, -(int64_t)count);
}

static void free_spans(struct machine *machine, GArray *spans)
{
    machine_count(machine, RESOURCE_MAPPINGS, -(int64_t)dated_array_length(spans));
    g_clear_pointer(&spans, g_array_unref);
}

static void free_task(struct machine *machine, struct task *task)
{
    drop_name_changes(machine, task, task->name_changes->len);
    g_array_unref(task->name_changes);
    free_spans(machine, task->visits);
    free_spans(machine, task->untraced);
    release_process(machine, task->process);
    machine->tasks->pdata[task->thread.index] = NULL;
    g_array_append_val(machine->spare_indexes, task->thread.index);
    machine_count(machine, RESOURCE_THREADS, -1);
    g_free(task);
}

static void release_task(struct machine *machine, struct task *task)
{
    if (task && --task->references == 0)
        free_task(machine, task);
}

void tasks_add_expiry(struct machine *machine, int64_t position, struct task *task,
                      struct process *process)
{
    struct expiry *expiry = g_new(struct expiry, 1);
    *expiry = (struct expiry){position, task, process, {.data = expiry}};
    if (task)
        task->references++;
    if (process)
        process->references++;
    g_queue_push_tail_link(&machine->expiries, &expiry->link);
    machine_count(machine, RESOURCE_MAPPINGS, 1);
}

void tasks_need_until(struct task *task, int64_t position)
{
    int64_t known = task->needed_until;
    while (known < position && !atomic_compare_exchange_weak(&task->needed_until, &known, position))
        continue;
}

static void end_task(struct machine *machine, struct task *task, int64_t position)
{
    if (task->exited)
        return;
    task->exited = true;
    task->exit_position = task->process->last_exit = position;
    g_queue_unlink(&task->process->running, &task->link);
    g_queue_push_tail_link(&machine->exited, &task->link);
    if (g_queue_is_empty(&task->process->running))
        tasks_add_expiry(machine, position, NULL, task->process);
}

static void end_other_tasks(struct machine *machine, struct process *process,
                            const struct task *survivor, int64_t position)
{
    for (GList *link = process->running.head; link;) {
        struct task *task = link->data;
        link = link->next;
        if (task != survivor)
            end_task(machine, task, position);
    }
}

static struct task *find_task(const struct machine *machine, int32_t tid)
{
    return g_hash_table_lookup(machine->by_tid, GINT_TO_POINTER(tid));
}

static struct task *start_task(struct machine *machine, int32_t pid, int32_t tid,
                               struct task *parent, int64_t position)
{
    struct task *task = new_task(machine, (struct thread){
                                              .pid = pid,
                                              .tid = tid,
                                              .cpu = NO_ID,
                                              .parent = parent ? &parent->thread : NULL,
                                              .born = position,
                                          });
    if (parent)
        parent->references++;
    task->process = tasks_process(machine, pid);
    task->process->references++;
    g_queue_push_tail_link(&task->process->running, &task->link);
    task->older = find_task(machine, tid);
    if (task->older) {
        task->older->newer = task;
        end_task(machine, task->older, position); /* its exit record may have been lost */
    }
    g_hash_table_insert(machine->by_tid, GINT_TO_POINTER(tid), task);
    return task;
}

struct task *tasks_mention(struct machine *machine, int32_t pid, int32_t tid, int64_t position)
{
    if (pid <= 0 || tid <= 0)
        return NULL;
    struct task *task = find_task(machine, tid);
    if (!task || task->thread.pid != pid)
        return start_task(machine, pid, tid, NULL, position);
    tasks_need_until(task, position); /* a thread runs on in the kernel after its exit record */
    return task;
}

static struct name_change last_name_change(const struct task *task)
{
    guint count = task->name_changes->len;
    return count ? g_array_index(task->name_changes, struct name_change, count - 1)
                 : (struct name_change){0};
}

static void add_name_change(struct machine *machine, struct task *task, int64_t position,
                            struct comm *comm, bool exec)
{
    struct name_change last = last_name_change(task);
    struct name_change next = {MAX(position, last.position), comm, last.execs + exec};
    g_array_append_val(task->name_changes, next);
    if (comm)
        comm->interned.uses++;
    machine_count(machine, RESOURCE_MAPPINGS, 1);
    if (task->name_changes->len > 1 || exec)
        tasks_add_expiry(machine, next.position, task, exec ? task->process : NULL);
}

struct task *tasks_add_trace_only(struct machine *machine, int32_t tid, int32_t cpu)
{
    struct thread thread = {.pid = tid == 0 ? 0 : NO_ID, .tid = tid, .cpu = tid > 0 ? NO_ID : cpu};
    struct task *task = new_task(machine, thread);
    if (tid == 0)
        add_name_change(machine, task, 0, machine_intern_comm(machine, "swapper"), false);
    return task;
}

void tasks_apply_comm(struct machine *machine, const struct sideband *record, struct comm *comm)
{
    struct task *task = tasks_mention(machine, record->pid, record->tid, record->position);
    if (!task)
        return;
    if (record->exec && task->process != tasks_process(machine, record->pid))
        task = start_task(machine, record->pid, record->tid, NULL, record->position);
    add_name_change(machine, task, record->position, comm, record->exec);
    struct process *process = task->process;
    if (record->pid == record->tid)
        set_name(&process->name, comm);
    if (!record->exec)
        return;
    moved_text_set_program(process, NULL);
    if (task->exited) { /* a thread that execs takes over its exited leader's tid */
        task->exited = false;
        g_queue_unlink(&machine->exited, &task->link);
        g_queue_push_tail_link(&process->running, &task->link);
    }
    if (record->position > 0) /* its own old tid gets no exit record */
        end_other_tasks(machine, process, task, record->position);
    size_t before = space_size(&process->space);
    space_unmap_all(&process->space, record->position);
    machine_count_space(machine, &process->space, before);
}

static void start_process(struct machine *machine, const struct sideband *record,
                          const struct task *parent)
{
    struct process *previous = g_hash_table_lookup(machine->by_pid, GINT_TO_POINTER(record->pid));
    if (previous)
        end_other_tasks(machine, previous, NULL, record->position);
    struct process *process = new_process(machine, record->pid);
    if (!parent)
        return;
    set_name(&process->name, last_name_change(parent).comm);
    set_name(&process->service, parent->process->service);
    if (budget_is_spent(machine->budget, RESOURCE_MAPPINGS)) {
        machine->shortages[RESOURCE_MAPPINGS]++;
        return;
    }
    moved_text_set_program(process, &parent->process->program);
    space_inherit(&process->space, &parent->process->space, record->position);
    machine_count_space(machine, &process->space, 0);
}

void tasks_apply_fork(struct machine *machine, const struct sideband *record)
{
    if (record->position == 0 || record->pid <= 0 || record->tid <= 0) {
        tasks_mention(machine, record->pid, record->tid, record->position);
        return;
    }
    struct task *parent =
        tasks_mention(machine, record->parent_pid, record->parent_tid, record->position);
    if (record->pid != record->parent_pid)
        start_process(machine, record, parent);
    struct task *child = start_task(machine, record->pid, record->tid, parent, record->position);
    if (parent) {
        struct comm *comm = last_name_change(parent).comm;
        add_name_change(machine, parent, record->position, comm, false);
        add_name_change(machine, child, record->position, comm, false);
    }
}

void tasks_apply_service(struct machine *machine, const struct sideband *record, struct comm *name)
{
    struct process *process = g_hash_table_lookup(machine->by_pid, GINT_TO_POINTER(record->pid));
    if (process)
        set_name(&process->service, *name->name.text ? name : NULL);
}

void tasks_apply_exit(struct machine *machine, const struct sideband *record)
{
    struct task *task = tasks_mention(machine, record->pid, record->tid, record->position);
    if (task)
        end_task(machine, task, record->position);
}

static void forget_in_process(struct machine *machine, struct process *process, int64_t position)
{
    machine_forget_in_space(machine, &process->space, position);
    if (process->is_gone || !g_queue_is_empty(&process->running) || process->last_exit >= position)
        return;
    process->is_gone = true;
    process->references--; /* the expiry still has one */
    empty_process(machine, process);
    if (g_hash_table_lookup(machine->by_pid, GINT_TO_POINTER(process->pid)) == process)
        g_hash_table_remove(machine->by_pid, GINT_TO_POINTER(process->pid));
}

static void forget_in_task(struct machine *machine, struct task *task, int64_t position,
                           const struct visit_check *check)
{
    guint old = MAX(dated_array_count_to(task->name_changes, position - 1), 1) - 1;
    if (old >= task->name_changes->len / 2)
        drop_name_changes(machine, task, old);
    /* The thread may sleep for long after a visit that nothing saw, with its old frames. */
    guint begun = dated_array_count_to(task->visits, position);
    for (; check && task->checked_visits + 1 < begun; task->checked_visits++) {
        const struct time_span *visit =
            &g_array_index(task->visits, struct time_span, task->checked_visits);
        if (!check->was_traced(check->user_data, visit))
            task->untraced_until = visit->until;
    }
    guint visits = dated_array_length(task->visits);
    machine_forget_spans(machine, task->visits, position);
    task->checked_visits -= MIN(task->checked_visits, visits - dated_array_length(task->visits));
    machine_forget_spans(machine, task->untraced, position);
}

void tasks_forget(struct machine *machine, int64_t position, const struct visit_check *check)
{
    for (struct expiry *expiry = NULL;
         (expiry = g_queue_peek_head(&machine->expiries)) && expiry->position < position;) {
        g_queue_unlink(&machine->expiries, &expiry->link);
        if (expiry->process)
            forget_in_process(machine, expiry->process, position);
        if (expiry->task)
            forget_in_task(machine, expiry->task, position, check);
        release_process(machine, expiry->process);
        release_task(machine, expiry->task);
        machine_count(machine, RESOURCE_MAPPINGS, -1);
        g_free(expiry);
    }
}

static void disown_tid(struct machine *machine, struct task *task)
{
    if (task->older)
        task->older->newer = task->newer;
    if (task->newer)
        task->newer->older = task->older;
    else if (task->older)
        g_hash_table_insert(machine->by_tid, GINT_TO_POINTER(task->thread.tid), task->older);
    else
        g_hash_table_remove(machine->by_tid, GINT_TO_POINTER(task->thread.tid));
}

void machine_take_exited(struct machine *machine, int64_t position, GPtrArray *threads)
{
    WITH_WRITE_LOCK(&machine->lock);
    for (GList *link = machine->exited.head; link;) {
        struct task *task = link->data;
        link = link->next;
        if (task->exit_position >= position)
            break;
        if (task->needed_until >= position)
            continue;
        g_queue_unlink(&machine->exited, &task->link);
        disown_tid(machine, task);
        g_ptr_array_add(threads, &task->thread);
    }
}

void machine_free_thread(struct machine *machine, const struct thread *thread)
{
    WITH_WRITE_LOCK(&machine->lock);
    struct task *task = (struct task *)thread;
    release_task(machine, (struct task *)g_steal_pointer(&task->thread.parent));
    release_task(machine, task);
}

void tasks_free_all(struct machine *machine)
{
    for (GList *link = NULL; (link = g_queue_pop_head_link(&machine->expiries));)
        g_free(link->data);
    for (guint i = 0; i < machine->tasks->len; i++) {
        if (machine->tasks->pdata[i])
            free_task(machine, machine->tasks->pdata[i]);
    }
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, machine->processes);
    for (void *process = NULL; g_hash_table_iter_next(&iterator, &process, NULL);) {
        empty_process(machine, process);
        g_free(process);
    }
}
