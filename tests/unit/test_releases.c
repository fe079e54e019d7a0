/* Which of a machine's images give way, and what stays of them. */
#include "daemon/image/functions.h"
#include "daemon/image/registry.h"
#include "daemon/image/symbols.h"
#include "daemon/machine/machine.h"

enum {
    KIB = 1024,
    ADDRESS = 0x10000,
    FUNCTION_SIZE = 16,
};

static struct budget budget;
static struct machine *machine;
static int64_t now;

static void begin(void)
{
    budget = (struct budget){.limits = {[0 ... RESOURCE_COUNT - 1] = INT64_MAX}};
    budget.limits[RESOURCE_IMAGE_BYTES] = 1600 * KIB;
    machine = machine_new(&budget);
    now = 0;
}

static void finish(void)
{
    machine_free(machine);
    registry_forget_keys();
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        g_assert_cmpuint(budget.used[resource], ==, 0);
    g_assert_cmpuint(budget.cached_image_bytes, ==, 0);
}

/* Its functions are "a", "b" and "c", and its content depends on its path. */
static struct image *image_for(const char *path, size_t size)
{
    struct image *image = image_new_raw(memset(g_malloc(size), path[0], size), size);
    g_auto(Reservation) reservation = {.budget = &budget};
    g_auto(Candidates) candidates = candidates_new(&reservation);
    static const char *const names[] = {"a", "b", "c"};
    for (uint64_t i = 0; i < G_N_ELEMENTS(names); i++) {
        struct candidate one = {i * FUNCTION_SIZE, i * FUNCTION_SIZE, FUNCTION_SIZE, FUNCTION_SIZE,
                                .name = names[i]};
        g_assert_true(candidates_add(&candidates, one, ""));
    }
    symbols_settle(image, &candidates);
    functions_settle(image, NULL);
    return image;
}

static void add(const char *path, size_t size)
{
    struct image *image = image_for(path, size);
    machine_continue_names(machine, path, NULL, image);
    image = registry_share(image, &budget, NULL);
    registry_remember(image, &budget, path);
    g_assert_true(machine_add_image(machine, path, NULL, image, NULL));
}

/* Maps the file for all code, in place of the last. */
static void map(const char *path)
{
    struct sideband record = {SIDEBAND_MMAP,     ++now,        .pid = NO_ID,
                              .tid = NO_ID,      .cpu = NO_ID, .address = ADDRESS,
                              .length = 1 << 20, .path = path, .domain = NO_DOMAIN};
    g_assert_true(machine_add_sideband(machine, &record, 1, NULL));
    machine_advance(machine, now);
    machine_end_round(machine);
}

static struct mapped_range resolve(void)
{
    struct moment moment = {now, now, now};
    return machine_resolve(machine, machine_view_thread(machine, 1, 0, 0, &moment).thread, 0,
                           NO_DOMAIN, ADDRESS, &moment, &(int64_t){POSITION_NEVER});
}

static void unmap_and_forget(void)
{
    map("-");
    machine_forget(machine, now + 1, NULL);
}

/* Releases what is chosen, and gives the first letters of those paths. */
static const char *release(const struct dso *needed_dso, bool for_image)
{
    static char letters[32];
    g_autoptr(GHashTable) needed = g_hash_table_new(NULL, NULL);
    g_hash_table_add(needed, (void *)needed_dso);
    g_autoptr(GPtrArray) chosen = machine_choose_releases(machine, needed, for_image);
    memset(letters, 0, sizeof letters);
    for (guint i = 0; i < chosen->len; i++) {
        struct dso *dso = chosen->pdata[i];
        letters[i] = dso->path.text[0];
        struct released_image released;
        g_assert_true(machine_release_image(machine, dso, &released));
        registry_discard(released.image, &budget);
    }
    return letters;
}

static void add_and_map(const char *paths, size_t size)
{
    for (; *paths; paths++) {
        char path[] = {*paths, '\0'};
        add(path, size);
        map(path);
    }
}

static void test_only_the_forgotten_past_gives_way(void)
{
    begin();
    add_and_map("abc", 50 * KIB);
    g_assert_cmpstr(release(NULL, true), ==, "");
    machine_forget(machine, now, NULL);
    g_assert_cmpstr(release(NULL, true), ==, "a");
    machine_forget(machine, now + 1, NULL);
    g_assert_cmpstr(release(NULL, true), ==, "b");
    finish();
}

static void test_pressure_begins_at_half_for_an_agent_that_renews(void)
{
    begin();
    g_assert_false(machine_renew_image(machine, "a", NULL));
    add_and_map("abcdefg", 100 * KIB);
    unmap_and_forget();
    g_assert_false(machine_image_pressure(machine).is_due);
    add_and_map("h", 100 * KIB);
    g_assert_true(machine_image_pressure(machine).is_due);
    g_assert_cmpstr(release(NULL, false), ==, "abc");
    g_assert_false(machine_image_pressure(machine).is_due);
    g_assert_cmpuint(budget.used[RESOURCE_IMAGE_BYTES], <, 600 * KIB);
    finish();
}

static void test_another_agent_keeps_them_until_an_image_needs_room(void)
{
    begin();
    add_and_map("abcdefghijklmn", 100 * KIB);
    unmap_and_forget();
    g_assert_false(machine_image_pressure(machine).is_due);
    g_assert_cmpstr(release(NULL, false), ==, "");
    g_assert_cmpstr(release(NULL, true), ==, "ab");
    finish();
}

static void test_the_newest_stay_when_others_fill_the_budget(void)
{
    begin();
    machine_renew_image(machine, "a", NULL);
    add_and_map("abc", 50 * KIB);
    add_and_map("z", 1000 * KIB);
    machine_forget(machine, now + 1, NULL);
    g_assert_false(machine_image_pressure(machine).is_due);
    finish();
}

static void test_large_ones_go_before_slightly_older_ones(void)
{
    begin();
    add_and_map("a", KIB);
    add_and_map("b", 150 * KIB);
    add_and_map("c", 10 * KIB);
    add_and_map("d", 150 * KIB);
    unmap_and_forget();
    g_assert_cmpstr(release(NULL, true), ==, "bd");
    finish();
}

static void test_needed_and_offered_ones_stay(void)
{
    begin();
    add_and_map("a", KIB);
    const struct dso *needed = resolve().dso;
    add_and_map("bc", KIB);
    unmap_and_forget();
    g_assert_true(machine_renew_image(machine, "b", NULL));
    add("d", KIB);
    g_assert_cmpstr(release(needed, true), ==, "c");
    machine_end_round(machine);
    g_assert_cmpstr(release(needed, true), ==, "bd");
    finish();
}

static void test_one_that_was_never_reached_leaves_nothing(void)
{
    begin();
    add_and_map("a", KIB);
    unmap_and_forget();
    g_assert_cmpstr(release(NULL, true), ==, "a");
    g_assert_cmpuint(budget.used[RESOURCE_IMAGE_BYTES], ==, 0);
    g_assert_cmpuint(budget.used[RESOURCE_PROFILE_BYTES], ==, 0);
    finish();
}

static void test_names_that_were_used_outlast_the_image(void)
{
    begin();
    add_and_map("a", KIB);
    const struct dso *dso = resolve().dso;
    const struct symbol *first = image_symbol_at(dso->image, 0);
    const struct function *second = image_function_at(dso->image, FUNCTION_SIZE);
    uint64_t kept_bytes = 0;
    for (int round = 0; round < 3; round++) {
        unmap_and_forget();
        g_assert_cmpstr(release(NULL, true), ==, "a");
        g_assert_cmpuint(budget.used[RESOURCE_IMAGE_BYTES], ==, 0);
        kept_bytes = kept_bytes ?: budget.used[RESOURCE_PROFILE_BYTES];
        g_assert_cmpuint(budget.used[RESOURCE_PROFILE_BYTES], ==, kept_bytes);
        g_assert_cmpstr(first->name.text, ==, "a");
        g_assert_true(image_symbol_at(dso->image, 0) == first);
        g_assert_cmpstr(image_symbol_at(dso->image, second->offset)->name.text, ==, "b");
        g_assert_null(image_symbol_at(dso->image, 2 * FUNCTION_SIZE));

        map("a");
        g_assert_null(resolve().image);
        add("a", KIB);
        g_assert_true(resolve().dso == dso);
        g_assert_true(image_function_at(resolve().image, FUNCTION_SIZE) == second);
    }
    finish();
}

static void test_other_code_cannot_take_a_name_that_is_mapped(void)
{
    begin();
    add_and_map("a", KIB);
    resolve();
    unmap_and_forget();
    release(NULL, true);
    map("a");
    struct image *other = registry_share(image_for("a", 2 * KIB), &budget, NULL);
    g_assert_false(machine_add_image(machine, "a", NULL, other, NULL));
    finish();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/forgotten", test_only_the_forgotten_past_gives_way);
    g_test_add_func("/pressure", test_pressure_begins_at_half_for_an_agent_that_renews);
    g_test_add_func("/last-resort", test_another_agent_keeps_them_until_an_image_needs_room);
    g_test_add_func("/newest", test_the_newest_stay_when_others_fill_the_budget);
    g_test_add_func("/order", test_large_ones_go_before_slightly_older_ones);
    g_test_add_func("/needed", test_needed_and_offered_ones_stay);
    g_test_add_func("/never-reached", test_one_that_was_never_reached_leaves_nothing);
    g_test_add_func("/names", test_names_that_were_used_outlast_the_image);
    g_test_add_func("/other-code", test_other_code_cannot_take_a_name_that_is_mapped);
    return g_test_run();
}
