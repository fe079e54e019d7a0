#include "client/input/perf/running_threads.h"

#include "client/input/perf/positions.h"

/* The thread that last came to a unit's CPU. */
struct running_thread {
    int32_t cpu;
    int32_t tid;
    int64_t arrived;
    /* These two are about the time since the CPU's last AUX record. */
    bool has_started;
    bool has_switched;
};

struct perf_running_threads {
    const struct perf_units *units;
    GArray *by_unit; /* struct running_thread */
};

struct perf_running_threads *perf_running_threads_new(const struct perf_units *units)
{
    struct perf_running_threads *threads = g_new(struct perf_running_threads, 1);
    *threads = (struct perf_running_threads){
        units, g_array_new(false, true, sizeof(struct running_thread))};
    return threads;
}

void perf_running_threads_free(struct perf_running_threads *threads)
{
    if (!threads)
        return;
    g_array_unref(threads->by_unit);
    g_free(threads);
}

/* NULL if the CPU has no unit. */
static struct running_thread *thread_on(struct perf_running_threads *threads, int32_t cpu)
{
    const struct perf_unit *unit = perf_units_find(threads->units, cpu);
    if (!unit)
        return NULL;
    if (unit->index >= threads->by_unit->len)
        g_array_set_size(threads->by_unit, unit->index + 1);
    return &g_array_index(threads->by_unit, struct running_thread, unit->index);
}

void perf_running_threads_arrive(struct perf_running_threads *threads, const struct perf_mark *mark)
{
    struct running_thread *thread = thread_on(threads, mark->cpu);
    if (!thread)
        return;
    bool begins_range = mark->kind == PERF_MARK_START && !thread->has_started;
    thread->has_switched = !begins_range && (thread->has_switched || mark->tid != thread->tid);
    thread->has_started |= begins_range;
    thread->cpu = mark->cpu;
    thread->tid = mark->tid;
    thread->arrived = mark->position;
}

bool perf_running_threads_end_range(struct perf_running_threads *threads,
                                    const struct perf_mark *drain)
{
    struct running_thread *thread = thread_on(threads, drain->cpu);
    if (!thread)
        return false;
    bool is_of_one_thread = !thread->has_switched && thread->tid == drain->tid;
    thread->has_started = thread->has_switched = false;
    return is_of_one_thread;
}

/*
 * Some CPUs' records have been read further than others, so pick the CPU that the thread reached
 * last.
 */
static const struct running_thread *find_running(const struct perf_running_threads *threads,
                                                 const struct perf_mark *mark)
{
    const struct running_thread *found = NULL;
    for (guint i = 0; i < threads->by_unit->len; i++) {
        const struct running_thread *thread =
            &g_array_index(threads->by_unit, struct running_thread, i);
        if (thread->has_started && thread->tid == mark->tid && thread->arrived <= mark->position &&
            (!found || thread->arrived > found->arrived))
            found = thread;
    }
    return found;
}

int32_t perf_running_threads_find_handover(const struct perf_running_threads *threads,
                                           const struct perf_mark *before,
                                           const struct perf_mark *in)
{
    if (before->kind != PERF_MARK_SWITCH_OUT || before->position > in->position ||
        in->position - before->position > PERF_SAME_KERNEL_ENTRY_NS)
        return AUXTRACE_NONE;
    const struct running_thread *own = find_running(threads, in);
    if (own && in->position - own->arrived <= PERF_SAME_KERNEL_ENTRY_NS)
        return own->cpu;
    const struct running_thread *left = find_running(threads, before);
    return left ? left->cpu : AUXTRACE_NONE;
}
