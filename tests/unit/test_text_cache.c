/* A cache of text may forget, but must never give another key's text, or bytes from elsewhere. */
#include "daemon/render/text_cache.h"

#include <stdbool.h>

enum {
    LONGEST = 3000,
    UNTOUCHED = '#',
};

/* Keys differ in any one word or in their count, and many have the same hash. */
static struct text_key key_of(unsigned number, uint64_t words[3])
{
    words[0] = number / 64;
    words[1] = number / 32 % 2;
    words[2] = number % 32;
    return (struct text_key){words, words[2] == 0 ? 2 : 3};
}

static char *text_of(unsigned number)
{
    return g_strdup_printf("%*u", (int)(number % 97 == 0 ? LONGEST : number % 200), number);
}

/* Returns whether the cache had it. If not, it is added. */
static bool look_up(struct text_cache *cache, unsigned number)
{
    uint64_t words[3];
    struct text_key key = key_of(number, words);
    g_autofree char *expected = text_of(number);
    struct padded_text text = text_cache_find(cache, key);
    if (!text.bytes) {
        text_cache_add(cache, key, expected, expected + strlen(expected));
        return false;
    }
    char copy[LONGEST + TEXT_PIECE];
    memset(copy, UNTOUCHED, sizeof copy);
    const char *end = padded_text_put(copy, text);
    g_assert_cmpmem(copy, (int)(end - copy), expected, (int)strlen(expected));
    for (size_t i = 0; i < TEXT_PIECE; i++)
        g_assert_true(end[i] == '\0' || end[i] == UNTOUCHED);
    return true;
}

static void test_random_keys(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct text_cache cache = {0};
    unsigned found = 0;
    for (unsigned i = 0; i < 50000; i++)
        found += look_up(&cache, g_rand_int_range(random, 0, 1 << g_rand_int_range(random, 1, 16)));
    g_assert_cmpuint(found, >, 5000);
    text_cache_clear(&cache);
}

static void test_a_loop_is_kept(void)
{
    struct text_cache cache = {0};
    for (unsigned round = 0; round < 3; round++) {
        for (unsigned i = 1; i < 90; i++)
            g_assert_true(look_up(&cache, 32 * i) || round < 2);
    }
    text_cache_clear(&cache);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/random-keys", test_random_keys);
    g_test_add_func("/loop", test_a_loop_is_kept);
    return g_test_run();
}
