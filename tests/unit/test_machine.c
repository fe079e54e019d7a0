/* The machine: kernels by exception level, what it frees, and what it costs at scale. */
#include "daemon/machine/machine.h"

static struct budget budget = {.limits = {[0 ... RESOURCE_COUNT - 1] = INT64_MAX}};

static struct sideband record_of(enum sideband_type type, int64_t position, int32_t pid)
{
    return (struct sideband){.type = type,
                             .position = position,
                             .pid = pid,
                             .tid = pid,
                             .cpu = NO_ID,
                             .domain = NO_DOMAIN};
}

static void apply(struct machine *machine, struct sideband record)
{
    g_assert_true(machine_add_sideband(machine, &record, 1, NULL));
    machine_advance(machine, record.position);
}

static void map(struct machine *machine, int64_t position, int32_t pid, int domain,
                uint64_t address, const char *path)
{
    struct sideband record = record_of(SIDEBAND_MMAP, position, pid);
    record.domain = domain;
    record.address = address;
    record.length = 0x100;
    record.path = path;
    apply(machine, record);
}

static void start(struct machine *machine, int64_t position, int32_t pid, int32_t tid,
                  int32_t parent)
{
    struct sideband record = record_of(SIDEBAND_FORK, position, pid);
    record.tid = tid;
    record.parent_pid = record.parent_tid = parent;
    apply(machine, record);
}

static void exec(struct machine *machine, int64_t position, int32_t pid, const char *comm)
{
    struct sideband record = record_of(SIDEBAND_COMM, position, pid);
    record.comm = comm;
    record.exec = true;
    apply(machine, record);
}

static struct thread_view view(struct machine *machine, int32_t tid, int64_t at)
{
    return machine_view_thread(machine, tid, 0, 0, &(struct moment){at, at, at});
}

static const char *path_at(struct machine *machine, int32_t tid, int domain, uint64_t address,
                           int64_t at)
{
    struct mapped_range range =
        machine_resolve(machine, view(machine, tid, at).thread, 0, domain, address,
                        &(struct moment){at, at, at}, &(int64_t){POSITION_NEVER});
    return range.dso ? range.dso->path.text : NULL;
}

static guint retire(struct machine *machine, int64_t position)
{
    g_autoptr(GPtrArray) threads = g_ptr_array_new();
    g_autoptr(GPtrArray) exited = g_ptr_array_new();
    machine_take_exited(machine, position, exited);
    machine_forget(machine, position, NULL);
    machine_take_forgotten(machine, position, threads);
    g_assert_cmpuint(threads->len, ==, exited->len);
    for (guint i = 0; i < threads->len; i++)
        machine_free_thread(machine, threads->pdata[i]);
    return threads->len;
}

static void finish(struct machine *machine)
{
    machine_free(machine);
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        g_assert_cmpuint(budget.used[resource], ==, 0);
}

static void test_each_level_sees_its_own_kernel(void)
{
    struct machine *machine = machine_new(&budget);
    map(machine, 0, NO_ID, 2, 0x1000, "host");
    map(machine, 0, NO_ID, 2, 0x2000, "module");
    map(machine, 0, NO_ID, 1, 0x1000, "guest");
    map(machine, 0, NO_ID, NO_DOMAIN, 0x3000, "firmware");
    g_assert_cmpstr(path_at(machine, 1, 2, 0x1000, 1), ==, "host");
    g_assert_cmpstr(path_at(machine, 1, 1, 0x1000, 1), ==, "guest");
    g_assert_cmpstr(path_at(machine, 1, NO_DOMAIN, 0x1000, 1), ==, "host");
    g_assert_cmpstr(path_at(machine, 1, 1, 0x3000, 1), ==, "firmware");
    g_assert_null(path_at(machine, 1, 1, 0x2000, 1));
    finish(machine);
}

static void test_processes_that_come_and_go_leave_nothing(void)
{
    struct machine *machine = machine_new(&budget);
    exec(machine, 0, 1, "shell");
    map(machine, 0, 1, NO_DOMAIN, 0x1000, "shell");
    for (int32_t pid = 2; pid < 20000; pid++) {
        int64_t at = 10 * pid;
        g_autofree char *name = g_strdup_printf("job %d", pid);
        start(machine, at, pid, pid, 1);
        exec(machine, at + 1, pid, name);
        map(machine, at + 2, pid, NO_DOMAIN, 0x1000, name);
        struct sideband turn = record_of(SIDEBAND_SWITCH_IN, at + 3, pid);
        turn.cpu = 0;
        apply(machine, turn);
        apply(machine, record_of(SIDEBAND_EXIT, at + 4, pid));
        g_assert_cmpuint(retire(machine, at + 5), ==, 1);
        g_assert_cmpuint(budget.used[RESOURCE_THREADS], ==, 1);
        g_assert_cmpuint(budget.used[RESOURCE_MAPPINGS], <, 1000);
    }
    g_assert_cmpstr(path_at(machine, 1, 0, 0x1000, 200000), ==, "shell");
    g_assert_cmpstr(view(machine, 1, 200000).comm->text, ==, "shell");
    g_assert_cmpint(view(machine, 1, 200000).since, ==, 199990);
    finish(machine);
}

static void test_what_trace_may_need_stays(void)
{
    struct machine *machine = machine_new(&budget);
    map(machine, 0, 1, NO_DOMAIN, 0x1000, "app");
    start(machine, 10, 1, 2, 1);
    start(machine, 11, 3, 3, 1);
    apply(machine, record_of(SIDEBAND_EXIT, 20, 1));
    g_assert_cmpuint(retire(machine, 20), ==, 0);
    const struct thread *leader = view(machine, 1, 25).thread;
    g_assert_cmpuint(retire(machine, 25), ==, 0);
    g_assert_cmpuint(retire(machine, 26), ==, 1);
    g_assert_cmpstr(path_at(machine, 2, 0, 0x1000, 30), ==, "app");

    start(machine, 40, 4, 4, 3);
    g_assert_true(view(machine, 3, 40).thread->parent == leader);
    g_assert_cmpint(leader->tid, ==, 1);
    g_assert_cmpuint(view(machine, 4, 40).thread->index, !=, leader->index);
    finish(machine);
}

static void test_threads_end_without_an_exit_record(void)
{
    struct machine *machine = machine_new(&budget);
    start(machine, 10, 1, 2, 1);
    apply(machine, record_of(SIDEBAND_EXIT, 20, 1));
    exec(machine, 21, 1, "by thread 2");
    g_assert_cmpuint(retire(machine, 30), ==, 1);
    g_assert_false(machine_has_exited(machine, view(machine, 1, 30).thread, POSITION_NEVER));

    start(machine, 40, 5, 5, 1);
    start(machine, 50, 5, 5, 1);
    g_assert_cmpuint(retire(machine, 60), ==, 1);
    g_assert_cmpint(view(machine, 5, 60).thread->born, ==, 50);
    finish(machine);
}

static void test_trace_cannot_invent_threads_past_the_limit(void)
{
    budget.limits[RESOURCE_THREADS] = 10;
    struct machine *machine = machine_new(&budget);
    for (int32_t tid = 1; tid < 100; tid++)
        g_assert_cmpint(view(machine, tid, 0).thread->tid, ==, tid <= 10 ? tid : NO_ID);
    finish(machine);
    budget.limits[RESOURCE_THREADS] = INT64_MAX;
}

/* A linear search would take minutes here. */
static void test_many_mappings(void)
{
    enum {
        COUNT = 50000,
        STRIDE = 7919
    };
    struct machine *machine = machine_new(&budget);
    for (int64_t i = 0; i < 2 * COUNT; i++)
        map(machine, i + 1, 1, NO_DOMAIN, i * STRIDE % COUNT * 0x200, i < COUNT ? "old" : "new");
    for (int64_t i = 0; i < COUNT; i++) {
        uint64_t address = i * STRIDE % COUNT * 0x200;
        g_assert_null(path_at(machine, 1, 0, address, i));
        g_assert_cmpstr(path_at(machine, 1, 0, address, COUNT + i), ==, "old");
        g_assert_cmpstr(path_at(machine, 1, 0, address, COUNT + i + 1), ==, "new");
        machine_forget(machine, i, NULL);
    }
    finish(machine);
}

static void test_many_processes(void)
{
    enum {
        COUNT = 100000
    };
    struct machine *machine = machine_new(&budget);
    map(machine, 0, 1, NO_DOMAIN, 0x1000, "app");
    for (int32_t pid = 2; pid < COUNT; pid++)
        start(machine, pid, pid, pid, 1);
    for (int32_t pid = 2; pid < COUNT; pid++) {
        g_assert_cmpstr(path_at(machine, pid, 0, 0x1000, pid), ==, "app");
        g_assert_cmpuint(retire(machine, pid), ==, 0);
    }
    finish(machine);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/levels", test_each_level_sees_its_own_kernel);
    g_test_add_func("/flat-memory", test_processes_that_come_and_go_leave_nothing);
    g_test_add_func("/still-needed", test_what_trace_may_need_stays);
    g_test_add_func("/no-exit-record", test_threads_end_without_an_exit_record);
    g_test_add_func("/strangers", test_trace_cannot_invent_threads_past_the_limit);
    g_test_add_func("/many-mappings", test_many_mappings);
    g_test_add_func("/many-processes", test_many_processes);
    return g_test_run();
}
