/* Whose history goes when a budget is exceeded. Each holder is a letter, and drops a byte at a
 * time. */
#include "daemon/pass/history/room.h"

#include <string.h>

enum {
    USERS = 2,
    MOST_HOLDERS = 4,
};

struct holding {
    int user;
    const char *serials; /* a digit for each of its bytes, oldest first */
    bool is_closed;
    bool is_pinned; /* it can drop nothing */
};

struct made_up_pass {
    struct history_holder holder;
    struct holding holding;
    char name;
    int references;
    GString *log;
};

static bool try_to_retain(void *pass)
{
    ((struct made_up_pass *)pass)->references++;
    return true;
}

static void publish_oldest(struct made_up_pass *pass)
{
    char serial = *pass->holding.serials;
    pass->holder.oldest = serial && !pass->holding.is_pinned ? (uint64_t)(serial - '0') : 0;
}

static void give_way(void *pointer)
{
    struct made_up_pass *pass = pointer;
    g_assert_cmpint(pass->references--, ==, 1);
    g_string_append_c(pass->log, pass->name);
    budget_give(pass->holder.budget, RESOURCE_HISTORY_BYTES, 1);
    pass->holding.serials++;
    publish_oldest(pass);
}

struct limits {
    uint64_t user;
    uint64_t overall;
};

/* It is the first user whose history has grown. */
static void assert_order(const struct holding holdings[MOST_HOLDERS], struct limits limits,
                         const char *expected)
{
    struct budget overall = {.limits[RESOURCE_HISTORY_BYTES] = limits.overall};
    struct budget users[USERS] = {
        [0 ... USERS - 1] = {&overall, .limits[RESOURCE_HISTORY_BYTES] = limits.user}};
    g_autoptr(GString) log = g_string_new(NULL);
    struct made_up_pass passes[MOST_HOLDERS];
    size_t count = 0;
    for (; count < MOST_HOLDERS && holdings[count].serials; count++) {
        struct holding holding = holdings[count];
        struct made_up_pass *pass = &passes[count];
        *pass = (struct made_up_pass){
            {&users[holding.user], 0, holding.is_closed, try_to_retain, give_way, pass},
            holding,
            (char)('a' + count),
            .log = log};
        publish_oldest(pass);
        budget_charge(pass->holder.budget, RESOURCE_HISTORY_BYTES, strlen(holding.serials));
        history_room_add(&pass->holder);
    }
    history_room_make(&users[0]);
    g_assert_cmpstr(log->str, ==, expected);
    for (size_t i = 0; i < count; i++) {
        g_assert_cmpint(passes[i].references, ==, 0);
        history_room_remove(&passes[i].holder);
    }
}

static void test_the_oldest_goes_first(void)
{
    const struct holding holdings[MOST_HOLDERS] = {{.serials = "236"}, {.serials = "145"}};
    assert_order(holdings, (struct limits){6, 6}, "");
    assert_order(holdings, (struct limits){5, 100}, "b");
    assert_order(holdings, (struct limits){0, 100}, "baabba");
    assert_order(holdings, (struct limits){100, 2}, "baab");
}

static void test_closed_goes_before_open(void)
{
    const struct holding holdings[MOST_HOLDERS] = {{.serials = "14"},
                                                   {.serials = "68", .is_closed = true},
                                                   {.serials = "23"},
                                                   {.serials = "57", .is_closed = true}};
    assert_order(holdings, (struct limits){0, 100}, "dbdbacca");
}

static void test_a_user_over_the_limit_costs_no_other_anything(void)
{
    const struct holding holdings[MOST_HOLDERS] = {{1, "12", .is_closed = true},
                                                   {.serials = "3456"}};
    assert_order(holdings, (struct limits){2, 4}, "bb");
}

static void test_overall_the_user_with_most_gives_way(void)
{
    const struct holding holdings[MOST_HOLDERS] = {
        {0, "12", .is_closed = true}, {1, .serials = "345"}, {1, "89", .is_closed = true}};
    assert_order(holdings, (struct limits){100, 4}, "ccb");
}

static void test_what_cannot_go_is_passed_over(void)
{
    const struct holding holdings[MOST_HOLDERS] = {{0, "123", true, .is_pinned = true},
                                                   {.serials = "45"}};
    assert_order(holdings, (struct limits){1, 100}, "bb");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/oldest", test_the_oldest_goes_first);
    g_test_add_func("/closed", test_closed_goes_before_open);
    g_test_add_func("/user", test_a_user_over_the_limit_costs_no_other_anything);
    g_test_add_func("/overall", test_overall_the_user_with_most_gives_way);
    g_test_add_func("/pinned", test_what_cannot_go_is_passed_over);
    return g_test_run();
}
