/* The radix sort, against GLib's sort. */
#include "daemon/image/ranges.h"

#include <stdbool.h>
#include <string.h>

struct range {
    uint64_t offset;
    uint64_t size;
    uint64_t serial;
};

static int compare_with_sizes(const void *left, const void *right)
{
    const struct range *a = left;
    const struct range *b = right;
    return ranges_compare(a, b) ?: ranges_compare(&a->size, &b->size);
}

static void test_it_is_a_stable_sort(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (unsigned round = 0; round < 1000; round++) {
        /* A few bits, anywhere, make for many ties. */
        uint64_t mask = UINT64_MAX << round % 64 >> g_rand_int_range(random, 0, 64);
        g_autoptr(GArray) actual = g_array_new(false, false, sizeof(struct range));
        for (unsigned i = 0; i < round % 200; i++) {
            uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
            struct range range = {bits | ~mask, g_rand_int(random) % 3, i};
            g_array_append_val(actual, range);
        }
        g_autoptr(GArray) expected = g_array_copy(actual);
        bool breaks_ties = g_rand_boolean(random);
        g_array_sort(expected, breaks_ties ? compare_with_sizes : ranges_compare);
        ranges_sort(actual, breaks_ties ? compare_with_sizes : NULL);
        for (guint i = 0; i < actual->len; i++)
            g_assert_cmpint(memcmp(&g_array_index(actual, struct range, i),
                                   &g_array_index(expected, struct range, i), sizeof(struct range)),
                            ==, 0);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/sort", test_it_is_a_stable_sort);
    return g_test_run();
}
