#include "daemon/base/lock.h"

static struct mutex pass = MUTEX_OF(LOCK_PASS);
static struct mutex other_pass = MUTEX_OF(LOCK_PASS);
static struct rwlock machine = {PTHREAD_RWLOCK_INITIALIZER, LOCK_MACHINE};
static struct mutex mailbox = MUTEX_OF(LOCK_MAILBOX);

static void expect_breach(void)
{
    g_test_expect_message(NULL, G_LOG_LEVEL_CRITICAL, "a lock of rank * is taken while *");
}

static void test_only_the_order_is_allowed(void)
{
    {
        WITH_MUTEX(&pass);
        WITH_READ_LOCK(&machine);
        WITH_MUTEX(&mailbox);
    }
    WITH_WRITE_LOCK(&machine);
    expect_breach();
    WITH_MUTEX(&other_pass);
    g_test_assert_expected_messages();
}

static void test_two_of_one_rank_are_a_breach(void)
{
    WITH_MUTEX(&pass);
    expect_breach();
    WITH_MUTEX(&other_pass);
    g_test_assert_expected_messages();
}

static void test_event_loop_takes_only_brief_locks(void)
{
    lock_rank_enter(LOCK_EVENT_LOOP);
    mutex_lock(&mailbox);
    mutex_unlock(&mailbox);
    expect_breach();
    mutex_lock(&pass);
    mutex_unlock(&pass);
    g_test_assert_expected_messages();
    lock_rank_leave(LOCK_EVENT_LOOP);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/lock/order", test_only_the_order_is_allowed);
    g_test_add_func("/lock/same-rank", test_two_of_one_rank_are_a_breach);
    g_test_add_func("/lock/event-loop", test_event_loop_takes_only_brief_locks);
    return g_test_run();
}
