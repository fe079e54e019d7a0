#include "daemon/machine/task_copies.h"

#include "daemon/machine/dated_array.h"
#include "daemon/machine/task.h"

static const struct name *name_of(struct comm *comm)
{
    if (comm)
        comm->interned.is_pinned = true;
    return comm ? &comm->name : NULL;
}

static struct comm *use_comm(const struct name *name)
{
    struct comm *comm = name ? (void *)((char *)name - offsetof(struct comm, name)) : NULL;
    if (comm)
        comm->interned.uses++;
    return comm;
}

static int compare_births(const void *left, const void *right)
{
    const struct task *a = *(const struct task *const *)left;
    const struct task *b = *(const struct task *const *)right;
    if (a->thread.born != b->thread.born)
        return a->thread.born < b->thread.born ? -1 : 1;
    return a->newer == b ? -1 : b->newer == a;
}

static GPtrArray *choose_tasks(const struct tasks *tasks, struct copied_span span,
                               GHashTable *wanted)
{
    g_autofree bool *is_chosen = g_new0(bool, tasks->by_index->len + 1);
    GPtrArray *chosen = g_ptr_array_new();
    for (guint i = 0; i < tasks->by_index->len; i++) {
        const struct task *task = tasks->by_index->pdata[i];
        if (!task)
            continue;
        bool may_run = task->thread.born <= span.until &&
                       (task->gone_from == 0 || task->gone_from > span.from);
        if (!may_run && !g_hash_table_contains(wanted, &task->thread))
            continue;
        for (const struct thread *thread = &task->thread; thread && !is_chosen[thread->index];
             thread = thread->parent) {
            is_chosen[thread->index] = true;
            g_ptr_array_add(chosen, (void *)thread);
        }
    }
    g_ptr_array_sort(chosen, compare_births);
    return chosen;
}

static uint32_t copy_process(const struct process *process, struct copied_span span,
                             GHashTable *numbers, struct machine_copy *copy)
{
    if (process && !g_hash_table_contains(numbers, process)) {
        struct process_copy own = {process->pid, name_of(process->name), name_of(process->service),
                                   process->code.program,
                                   space_copy_of(&process->code.space, span)};
        ARRAY_ADD(&copy->processes, &own);
        g_hash_table_insert(numbers, (void *)process, GUINT_TO_POINTER(copy->processes->len));
    }
    return GPOINTER_TO_UINT(g_hash_table_lookup(numbers, process));
}

static void copy_past(const struct task *task, struct copied_span span, struct thread_copy *copy)
{
    g_autoptr(GArray) changes = dated_array_copy(task->name_changes, span, 1);
    ARRAY_FOR_EACH(const struct name_change, change, changes) {
        struct name_copy name = {change->position, name_of(change->comm), change->execs};
        ARRAY_ADD(&copy->names, &name);
    }
    const struct whereabouts *where = &task->whereabouts;
    copy->visits = dated_array_copy(where->visits, span, 1);
    copy->untraced = dated_array_copy(where->untraced, span, 1);
    copy->untraced_until = whereabouts_untraced_until(where, span.from, span.check);
}

void task_copies_make(const struct tasks *tasks, struct copied_span span, GHashTable *wanted,
                      struct machine_copy *copy)
{
    g_autoptr(GPtrArray) chosen = choose_tasks(tasks, span, wanted);
    g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < chosen->len; i++)
        g_hash_table_insert(numbers, chosen->pdata[i], GUINT_TO_POINTER(i + 1));
    for (guint i = 0; i < chosen->len; i++) {
        const struct task *task = chosen->pdata[i];
        const struct thread *thread = &task->thread;
        struct thread_copy own = {
            thread,
            thread->pid,
            thread->tid,
            thread->cpu,
            thread->born,
            .parent = GPOINTER_TO_UINT(g_hash_table_lookup(numbers, thread->parent)),
            .process = copy_process(task->process, span, numbers, copy),
            .stream = task->stream,
            .exit_position = task->exited ? task->exit_position : POSITION_NEVER,
            .gone_from = task->gone_from,
        };
        copy_past(task, span, &own);
        ARRAY_ADD(&copy->threads, &own);
    }
}

static struct process *restore_process(struct tasks *tasks, const struct process_copy *copy,
                                       struct pokes *pokes)
{
    struct process *process = tasks_new_process(tasks, copy->pid);
    process->name = use_comm(copy->name);
    process->service = use_comm(copy->service);
    moved_text_set_program(&process->code, &copy->program);
    space_copy_restore(&copy->space, &process->code.space, pokes);
    return process;
}

static void make_findable(struct tasks *tasks, struct task *task)
{
    const struct thread *thread = &task->thread;
    if (!task->process) {
        gint64 key = trace_only_key(thread->tid, thread->cpu, task->stream);
        g_hash_table_insert(tasks->trace_only, g_memdup2(&key, sizeof key), task);
        return;
    }
    task->process->references++;
    task->older = g_hash_table_lookup(tasks->by_tid, GINT_TO_POINTER(thread->tid));
    if (task->older)
        task->older->newer = task;
    g_hash_table_insert(tasks->by_tid, GINT_TO_POINTER(thread->tid), task);
}

static const struct thread *restore_thread(struct tasks *tasks, const struct thread_copy *copy,
                                           struct process *process)
{
    struct task *task = tasks_new_task(
        tasks,
        (struct thread){.pid = copy->pid, .tid = copy->tid, .cpu = copy->cpu, .born = copy->born});
    task->process = process;
    task->stream = copy->stream;
    task->exited = copy->exit_position < POSITION_NEVER;
    task->exit_position = copy->exit_position;
    task->gone_from = copy->gone_from;
    task->whereabouts = (struct whereabouts){usage_share_array(tasks->usage, copy->visits),
                                             usage_share_array(tasks->usage, copy->untraced),
                                             .untraced_until = copy->untraced_until};
    ARRAY_FOR_EACH(const struct name_copy, name, copy->names) {
        struct name_change change = {name->position, use_comm(name->comm), name->execs};
        g_array_append_val(task->name_changes, change);
    }
    usage_count(tasks->usage, RESOURCE_MAPPINGS, task->name_changes->len);
    make_findable(tasks, task);
    return &task->thread;
}

static int compare_exits(const void *left, const void *right, void *user_data G_GNUC_UNUSED)
{
    int64_t a = ((const struct task *)left)->exit_position;
    int64_t b = ((const struct task *)right)->exit_position;
    return (a > b) - (a < b);
}

void task_copies_restore(struct tasks *tasks, struct machine_copy *copy, struct pokes *pokes)
{
    g_autoptr(GPtrArray) processes = g_ptr_array_new();
    g_ptr_array_add(processes, NULL);
    ARRAY_FOR_EACH(const struct process_copy, process, copy->processes)
        g_ptr_array_add(processes, restore_process(tasks, process, pokes));
    ARRAY_FOR_EACH(struct thread_copy, own, copy->threads)
        own->thread = restore_thread(tasks, own, processes->pdata[own->process]);
    ARRAY_FOR_EACH(const struct thread_copy, own, copy->threads) {
        struct task *task = (struct task *)own->thread;
        if (own->parent > 0) {
            task->thread.parent =
                g_array_index(copy->threads, struct thread_copy, own->parent - 1).thread;
            tasks_retain_thread(task->thread.parent);
        }
        if (task->exited)
            g_queue_push_tail_link(&tasks->exited, &task->link);
    }
    g_queue_sort(&tasks->exited, compare_exits, NULL);
}
