/* Arenas, numberings and shared sets. */
#include "daemon/base/arena.h"
#include "daemon/base/numbering.h"
#include "daemon/base/shared_set.h"

#include <string.h>

enum {
    ITEMS = 20000
};

static uint32_t items[ITEMS]; /* each holds its own index */

static void test_arena_items_do_not_overlap(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct arena arena = {0};
    for (int round = 0; round < 2; round++) {
        uint8_t *taken[1000];
        size_t sizes[G_N_ELEMENTS(taken)];
        for (size_t i = 0; i < G_N_ELEMENTS(taken); i++) {
            /* A few are larger than any slab. */
            sizes[i] = (size_t)g_rand_int_range(random, 1, i % 100 == 0 ? 300000 : 200);
            taken[i] = memset(arena_take(&arena, sizes[i]), (uint8_t)i, sizes[i]);
            g_assert_cmpuint((uintptr_t)taken[i] % sizeof(void *), ==, 0);
        }
        for (size_t i = 0; i < G_N_ELEMENTS(taken); i++) {
            for (size_t j = 0; j < sizes[i]; j++)
                g_assert_cmpuint(taken[i][j], ==, (uint8_t)i);
        }
        arena_clear(&arena);
    }
}

static void test_numbers_are_unique_and_are_used_again(void)
{
    static uint32_t numbers[ITEMS]; /* 0 for an item that has none */
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct numbering numbering = {0};
    uint32_t count = 0;
    uint32_t most = 0;
    for (int step = 0; step < 5 * ITEMS; step++) {
        size_t i = g_rand_int(random) % ITEMS;
        if (numbers[i] != 0) {
            g_assert_true(numbering_get(&numbering, numbers[i]) == &items[i]);
            numbering_remove(&numbering, numbers[i]);
            numbers[i] = 0;
            count--;
            continue;
        }
        numbers[i] = numbering_add(&numbering, &items[i]);
        count++;
        most = MAX(most, count);
        g_assert_true(numbers[i] > 0 && numbers[i] <= most);
    }
    for (size_t i = 0; i < ITEMS; i++)
        g_assert_true(numbers[i] == 0 || numbering_get(&numbering, numbers[i]) == &items[i]);
    numbering_clear(&numbering);
    g_assert_cmpuint(numbering_add(&numbering, items), ==, 1);
    numbering_clear(&numbering);
}

/* Four items share each hash, and every other four want the same place. */
static uint64_t hash_item(const void *item)
{
    uint32_t group = *(const uint32_t *)item / 4;
    return group % 2 ? shared_set_near(7, shared_set_mix(0, group)) : shared_set_mix(0, group);
}

static bool matches(const void *item, const void *key)
{
    return *(const uint32_t *)item == *(const uint32_t *)key;
}

static const void *find(const struct shared_set *set, uint32_t key)
{
    return shared_set_find(set, hash_item(&key), matches, &key);
}

static uint64_t visited_sum;

static void visit(const void *item)
{
    visited_sum += *(const uint32_t *)item + 1;
}

static void test_set_finds_only_what_was_added(void)
{
    struct shared_set set;
    shared_set_init(&set, hash_item);
    for (uint32_t i = 0; i < ITEMS; i++) {
        g_assert_null(find(&set, i));
        shared_set_add(&set, &items[i]);
        g_assert_true(find(&set, i) == &items[i] && find(&set, i / 2) == &items[i / 2]);
    }
    shared_set_clear(&set, visit);
    g_assert_cmpuint(visited_sum, ==, (uint64_t)ITEMS * (ITEMS + 1) / 2);
}

struct growing {
    struct shared_set set;
    struct numbering numbering;
    atomic_uint added;
};

static void *search_while_it_grows(void *argument)
{
    struct growing *growing = argument;
    for (uint32_t added = 0, step = 0; added < ITEMS; step += 7919) {
        added = growing->added;
        uint32_t known = step % added;
        g_assert_true(find(&growing->set, known) == &items[known]);
        g_assert_true(numbering_get(&growing->numbering, known + 1) == &items[known]);
        const void *next = find(&growing->set, added);
        g_assert_true(!next || next == &items[added]);
    }
    return NULL;
}

static void test_searches_need_no_lock(void)
{
    struct growing growing = {.added = 0};
    shared_set_init(&growing.set, hash_item);
    GThread *reader = NULL;
    for (uint32_t i = 0; i < ITEMS; i++) {
        shared_set_add(&growing.set, &items[i]);
        numbering_add(&growing.numbering, &items[i]);
        growing.added++;
        reader = reader ?: g_thread_new("reader", search_while_it_grows, &growing);
    }
    g_thread_join(reader);
    shared_set_clear(&growing.set, NULL);
    numbering_clear(&growing.numbering);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (uint32_t i = 0; i < ITEMS; i++)
        items[i] = i;
    g_test_add_func("/arena", test_arena_items_do_not_overlap);
    g_test_add_func("/numbering", test_numbers_are_unique_and_are_used_again);
    g_test_add_func("/shared-set", test_set_finds_only_what_was_added);
    g_test_add_func("/no-lock", test_searches_need_no_lock);
    return g_test_run();
}
