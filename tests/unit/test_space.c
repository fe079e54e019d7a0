/* Address spaces, and their history. */
#include "daemon/machine/space.h"

typedef struct space Space;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Space, space_clear)

static struct dso first, second;

static void map(Space *space, struct dso *dso, uint64_t start, uint64_t end, int64_t from)
{
    struct mapping mapping = {.start = start, .end = end, .from = from, .dso = dso, .base = start};
    space_map(space, &mapping);
}

static struct mapped_range resolve(const Space *space, uint64_t address, struct moment moment)
{
    return space_resolve(&space, 1, address, &moment, &(int64_t){POSITION_NEVER});
}

static struct moment exactly(int64_t at)
{
    return (struct moment){.at = at, .since = at, .horizon = at};
}

static const struct dso *dso_at(const Space *space, uint64_t address, int64_t at)
{
    return resolve(space, address, exactly(at)).dso;
}

static void test_a_reused_address_keeps_its_history(void)
{
    g_auto(Space) space = {0};
    map(&space, &first, 0x1000, 0x4000, 10);
    map(&space, &second, 0x2000, 0x3000, 20);
    g_assert_null(dso_at(&space, 0x2000, 9));
    g_assert_true(dso_at(&space, 0x2000, 19) == &first);
    g_assert_true(dso_at(&space, 0x2000, 20) == &second);
    g_assert_true(dso_at(&space, 0x1fff, 20) == &first);
    g_assert_true(dso_at(&space, 0x3000, 20) == &first);

    g_assert_true(space_forget(&space, 15));
    g_assert_true(dso_at(&space, 0x2000, 19) == &first);
    g_assert_false(space_forget(&space, 21));
    g_assert_null(dso_at(&space, 0x2000, 19));
    g_assert_true(dso_at(&space, 0x3000, 21) == &first);
}

static void test_a_child_keeps_what_its_parent_had(void)
{
    g_auto(Space) parent = {0}, child = {0};
    map(&parent, &first, 0x1000, 0x2000, 10);
    space_inherit(&child, &parent, 20);
    space_unmap_all(&parent, 30);
    g_assert_true(dso_at(&parent, 0x1000, 29) == &first);
    g_assert_null(dso_at(&parent, 0x1000, 30));
    g_assert_null(dso_at(&child, 0x1000, 19));
    g_assert_true(dso_at(&child, 0x1000, 30) == &first);
}

static void test_an_unmapped_address_looks_back_and_then_ahead(void)
{
    g_auto(Space) space = {0};
    map(&space, &first, 0x1000, 0x2000, 10);
    space_unmap_all(&space, 20);
    map(&space, &second, 0x1000, 0x2000, 40);
    struct moment moment = {.at = 30, .since = 15, .horizon = 40};
    g_assert_true(resolve(&space, 0x1000, moment).dso == &first);
    moment.since = 20;
    g_assert_true(resolve(&space, 0x1000, moment).dso == &second);
    moment.horizon = 39;
    g_assert_null(resolve(&space, 0x1000, moment).dso);
}

static void test_a_process_hides_the_global_space(void)
{
    g_auto(Space) process = {0}, global = {.is_global = true};
    map(&global, &first, 0x1000, 0x4000, 0);
    map(&process, &second, 0x2000, 0x3000, 10);
    const Space *spaces[] = {&process, &global};
    struct moment before = exactly(5), after = exactly(10);
    int64_t changes = POSITION_NEVER;

    struct mapped_range range = space_resolve(spaces, 2, 0x2000, &after, &changes);
    g_assert_true(range.dso == &second && !range.global);
    range = space_resolve(spaces, 2, 0x1000, &after, &changes);
    g_assert_true(range.dso == &first && range.global);
    g_assert_cmphex(range.size, ==, 0x1000);
    g_assert_cmpint(changes, ==, POSITION_NEVER);

    g_assert_true(space_resolve(spaces, 2, 0x2000, &before, &changes).dso == &first);
    g_assert_cmpint(changes, ==, 10);
}

/* The model is a table of who had each address at each position. */
static void test_against_a_table(void)
{
    enum {
        ADDRESSES = 24,
        POSITIONS = 30
    };
    static struct dso dsos[POSITIONS];
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (unsigned round = 0; round < 30; round++) {
        g_auto(Space) space = {0};
        const struct dso *table[POSITIONS][ADDRESSES] = {0};
        for (int at = 1; at < POSITIONS; at++) {
            int start = g_rand_int_range(random, 0, ADDRESSES);
            int end = g_rand_int_range(random, start + 1, ADDRESSES + 1);
            bool exec = g_rand_int_range(random, 0, 10) == 0;
            if (exec)
                space_unmap_all(&space, at);
            map(&space, &dsos[at], start, end, at);
            for (int address = 0; address < ADDRESSES; address++) {
                const struct dso *kept = exec ? NULL : table[at - 1][address];
                table[at][address] = start <= address && address < end ? &dsos[at] : kept;
            }
        }
        int forgotten = g_rand_int_range(random, 0, POSITIONS);
        space_forget(&space, forgotten);
        for (int at = forgotten; at < POSITIONS; at++) {
            for (int address = 0; address < ADDRESSES; address++) {
                struct mapped_range range = resolve(&space, address, exactly(at));
                g_assert_true(mapped_range_holds(&range, address));
                for (int other = 0; other < ADDRESSES; other++)
                    g_assert_true(!mapped_range_holds(&range, other) ||
                                  range.dso == table[at][other]);
            }
        }
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/history", test_a_reused_address_keeps_its_history);
    g_test_add_func("/fork-and-exec", test_a_child_keeps_what_its_parent_had);
    g_test_add_func("/near-misses", test_an_unmapped_address_looks_back_and_then_ahead);
    g_test_add_func("/layers", test_a_process_hides_the_global_space);
    g_test_add_func("/against-a-table", test_against_a_table);
    return g_test_run();
}
