#include "daemon/base/heap.h"

#include <glib.h>

struct simulated {
    struct heap_trims trims;
    int64_t now;
    int64_t cpu_time;
};

/* Asks ten times a second, and returns how many trims were due. */
static unsigned run_for(struct simulated *daemon, unsigned seconds, unsigned percent_busy)
{
    unsigned count = 0;
    for (unsigned tick = 0; tick < 10 * seconds; tick++) {
        daemon->now += G_USEC_PER_SEC / 10;
        daemon->cpu_time += (int64_t)percent_busy * G_USEC_PER_SEC / 1000;
        count += heap_trim_is_due(&daemon->trims, daemon->now, daemon->cpu_time);
    }
    return count;
}

static void test_only_a_quiet_daemon_trims_often(void)
{
    struct simulated daemon = {0};
    g_assert_cmpuint(run_for(&daemon, 60, 10), ==, 12);
    g_assert_cmpuint(run_for(&daemon, 700, 150), ==, 2);
    g_assert_cmpuint(run_for(&daemon, 1, 0), ==, 1);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/heap/trims", test_only_a_quiet_daemon_trims_often);
    return g_test_run();
}
