/* How the workers are shared out. */
#include "daemon/base/cpu_time.h"
#include "daemon/base/pool.h"

#include <glib.h>
#include <semaphore.h>
#include <stdatomic.h>

struct gate {
    sem_t reached;
    sem_t opened;
    atomic_uint arrivals;
};

static void gate_init(struct gate *gate)
{
    sem_init(&gate->reached, 0, 0);
    sem_init(&gate->opened, 0, 0);
    gate->arrivals = 0;
}

static void wait_at_gate(void *context)
{
    struct gate *gate = context;
    gate->arrivals++;
    sem_post(&gate->reached);
    sem_wait(&gate->opened);
}

static void gate_open(struct gate *gate, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        sem_post(&gate->opened);
}

static void test_a_queue_of_one_user_holds_up_no_other(void)
{
    struct gate many;
    struct gate one;
    gate_init(&many);
    gate_init(&one);
    struct pool *pool = pool_new(1);
    struct pool_share *busy = pool_add_share(pool);
    for (unsigned i = 0; i < 100; i++)
        pool_run(busy, wait_at_gate, &many);
    sem_wait(&many.reached);
    pool_run(pool_add_share(pool), wait_at_gate, &one);
    g_usleep(10); /* so that the task has taken some time */
    gate_open(&many, 100);
    sem_wait(&one.reached);
    g_assert_cmpuint(many.arrivals, ==, 1);
    gate_open(&one, 1);
    pool_free(pool);
    g_assert_cmpuint(many.arrivals, ==, 100);
}

static void test_late_tasks_cost_only_their_own_share(void)
{
    struct gate stuck;
    struct gate other;
    gate_init(&stuck);
    gate_init(&other);
    struct pool *pool = pool_new(1);
    struct pool_share *share = pool_add_share(pool);
    for (unsigned i = 0; i < 20; i++)
        pool_run(share, wait_at_gate, &stuck);
    for (unsigned i = 0; i < 1 + POOL_MAX_LATE; i++) {
        sem_wait(&stuck.reached);
        pool_replace_late_workers(pool, 0);
    }
    pool_run(pool_add_share(pool), wait_at_gate, &other);
    sem_wait(&other.reached);
    gate_open(&other, 1);
    g_usleep(20000);
    g_assert_cmpuint(stuck.arrivals, ==, 1 + POOL_MAX_LATE);
    gate_open(&stuck, 20);
    pool_free(pool);
    g_assert_cmpuint(stuck.arrivals, ==, 20);
}

struct cost {
    int64_t began;
    int64_t charged;
    int64_t ended;
};

static void note_cost(void *context)
{
    struct cost *cost = context;
    cost->began = thread_cpu_time();
    cost->charged = pool_task_cpu_time();
    cost->ended = thread_cpu_time();
}

static void test_a_task_pays_for_its_workers_start_but_not_for_other_tasks(void)
{
    struct cost first;
    struct cost second;
    struct pool *pool = pool_new(1);
    struct pool_share *share = pool_add_share(pool);
    pool_run(share, note_cost, &first);
    pool_run(share, note_cost, &second);
    pool_free(pool);
    g_assert_cmpint(first.charged, >=, first.began);
    g_assert_cmpint(second.charged, <=, second.ended - first.ended);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/pool/turns", test_a_queue_of_one_user_holds_up_no_other);
    g_test_add_func("/pool/late", test_late_tasks_cost_only_their_own_share);
    g_test_add_func("/pool/cost", test_a_task_pays_for_its_workers_start_but_not_for_other_tasks);
    return g_test_run();
}
