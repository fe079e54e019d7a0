/* Each vector routine that this processor can run, against the plain one. */
#include "daemon/decode/coresight/simd/simd.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

static void test_deframing(const void *user_data)
{
    const struct simd_routines *routines = user_data;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    size_t most = 0;
    for (unsigned round = 0; round < 3000; round++) {
        size_t count = (size_t)g_rand_int_range(random, 0, 12);
        g_autofree uint8_t *bytes = g_malloc(count * FORMATTER_FRAME_SIZE + 1);
        uint8_t *packed = bytes + 1; /* not aligned */
        for (size_t i = 0; i < count * FORMATTER_FRAME_SIZE; i++) {
            bool may_be_id = i % 2 == 1 || g_rand_int_range(random, 0, 1 + (int)round % 60) == 0;
            packed[i] = (uint8_t)(g_rand_int(random) & (may_be_id ? 0xff : 0xfe));
        }
        g_autofree uint8_t *expected = g_malloc(count * FORMATTER_FRAME_DATA_SIZE + 1);
        g_autofree uint8_t *actual = g_malloc(count * FORMATTER_FRAME_DATA_SIZE + 1);
        g_autofree struct frame_with_ids *expected_ids = g_new(struct frame_with_ids, count);
        g_autofree struct frame_with_ids *actual_ids = g_new(struct frame_with_ids, count);
        size_t wanted = simd_plain.restore_frames(packed, count, expected, expected_ids);
        size_t found = routines->restore_frames(packed, count, actual, actual_ids);
        g_assert_cmpuint(found, ==, wanted);
        g_assert_true(found == 0 ||
                      memcmp(actual_ids, expected_ids, found * sizeof *actual_ids) == 0);
        g_assert_cmpint(memcmp(actual, expected, count * FORMATTER_FRAME_DATA_SIZE), ==, 0);
        most = MAX(most, found);
    }
    g_assert_cmpuint(most, ==, 11);
}

static void test_sync_search(const void *user_data)
{
    static const uint8_t sync[12] = {[11] = 0x80};
    const struct simd_routines *routines = user_data;
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    unsigned found = 0;
    for (unsigned round = 0; round < 20000; round++) {
        size_t size = (size_t)g_rand_int_range(random, 1, 150);
        g_autofree uint8_t *bytes = g_malloc(size);
        for (size_t i = 0; i < size; i++) { /* near misses abound */
            int dice = g_rand_int_range(random, 0, 16);
            bytes[i] = dice < 12 ? 0 : dice < 14 ? 0x80 : (uint8_t)g_rand_int(random);
        }
        const uint8_t *expected = memmem(bytes, size, sync, sizeof sync);
        g_assert_true(routines->find_sync(bytes, bytes + size) == expected);
        found += expected != NULL;
    }
    g_assert_cmpuint(found, >, 1000);
    g_assert_cmpuint(found, <, 19000);
}

static void test_a_vector_routine_comes_first(void)
{
#if defined(__x86_64__) || defined(__aarch64__)
    g_assert_true(simd_choices()[0] != &simd_plain);
#else
    g_test_skip("this architecture has only the plain routines");
#endif
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/vector/choice", test_a_vector_routine_comes_first);
    for (const struct simd_routines *const *routines = simd_choices(); *routines; routines++) {
        g_autofree char *packed = g_strdup_printf("/vector/%s/frames", (*routines)->name);
        g_autofree char *sync = g_strdup_printf("/vector/%s/sync", (*routines)->name);
        if (*routines != &simd_plain)
            g_test_add_data_func(packed, *routines, test_deframing);
        g_test_add_data_func(sync, *routines, test_sync_search);
    }
    return g_test_run();
}
