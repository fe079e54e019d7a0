#include "daemon/base/heap.h"
#include "daemon/base/large_array.h"

#include <glib.h>
#include <sys/mman.h>
#include <unistd.h>

static void test_elements_survive_any_change_of_size(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 20; round++) {
        uint32_t count = g_rand_int(random) >> g_rand_int_range(random, 13, 32);
        uint32_t *array = large_array_new_zeroed(count, sizeof *array);
        for (uint32_t i = 0; i < count; i++) {
            g_assert_cmpuint(array[i], ==, 0);
            array[i] = i;
        }
        for (int change = 0; change < 6; change++) {
            uint32_t next = g_rand_int(random) >> (13 + 3 * g_rand_int_range(random, 0, 3));
            array = g_rand_boolean(random) ? large_array_resize(array, next, sizeof *array)
                                           : large_array_finish(array, next, sizeof *array);
            for (uint32_t i = count; i < next; i++)
                array[i] = i;
            count = next;
        }
        for (uint32_t i = 0; i < count; i++)
            g_assert_cmpuint(array[i], ==, i);
        large_array_free(array);
    }
}

static bool is_mapped(char *address)
{
    return msync(address - (uintptr_t)address % (uintptr_t)getpagesize(), 1, MS_ASYNC) == 0;
}

/* A heap would keep the hole between the two. Its pages must go even after many arrays have. */
static void test_a_finished_array_leaves_no_hole(void)
{
    if (!heap_maps_large_arrays()) {
        g_test_skip("malloc is not glibc's");
        return;
    }
    enum {
        SIZE = 64 << 10
    };
    for (int i = 0; i < 17000; i++)
        large_array_free(large_array_resize(NULL, 2 << 20, 1));
    char *first = large_array_finish(large_array_resize(NULL, SIZE, 1), SIZE, 1);
    char *second = large_array_finish(NULL, SIZE, 1);
    g_assert_true(is_mapped(first));
    large_array_free(first);
    g_assert_false(is_mapped(first));
    large_array_free(second);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    heap_configure(false);
    g_test_add_func("/large-array/resizing", test_elements_survive_any_change_of_size);
    g_test_add_func("/large-array/no-hole", test_a_finished_array_leaves_no_hole);
    return g_test_run();
}
