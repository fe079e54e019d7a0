/*
 * The demo's program: a shop that answers requests for prices from a cache. The exchange rate
 * changes once, and the next request has to rebuild the whole cache before it can answer.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* Keeps a function whole and under its own name at any optimisation level. */
#define VISIBLE __attribute__((noipa))

enum {
    REQUESTS = 3000,
    REQUEST_AFTER_NEW_RATE = 2024,
    PRODUCTS = 500
};

struct price {
    unsigned product;
    unsigned cents;
};

static unsigned exchange_rate = 108; /* in per cent */
static struct {
    unsigned exchange_rate;
    struct price prices[PRODUCTS]; /* sorted by product */
} cache;

/* The product numbers are in no order. */
static unsigned product_number(unsigned row)
{
    return 10000 + row * 7919 % 90000;
}

VISIBLE static int compare_products(const void *left, const void *right)
{
    const struct price *a = left, *b = right;

    return (a->product > b->product) - (a->product < b->product);
}

VISIBLE static void convert_prices(void)
{
    for (unsigned row = 0; row < PRODUCTS; row++)
        cache.prices[row] = (struct price){product_number(row), (99 + row) * exchange_rate / 100};
}

VISIBLE static void rebuild_cache(void)
{
    convert_prices();
    qsort(cache.prices, PRODUCTS, sizeof cache.prices[0], compare_products);
    cache.exchange_rate = exchange_rate;
}

VISIBLE static const struct price *find_price(unsigned product)
{
    struct price key = {.product = product};

    if (cache.exchange_rate != exchange_rate)
        rebuild_cache();
    return bsearch(&key, cache.prices, PRODUCTS, sizeof key, compare_products);
}

VISIBLE static bool handle_request(unsigned product, unsigned *cents)
{
    const struct price *price = find_price(product);

    if (!price)
        return false;
    *cents = price->cents;
    return true;
}

int main(void)
{
    unsigned total = 0;

    rebuild_cache();
    for (unsigned request = 1; request <= REQUESTS; request++) {
        unsigned cents;

        if (request == REQUEST_AFTER_NEW_RATE)
            exchange_rate = 109;
        if (handle_request(product_number(request % PRODUCTS), &cents))
            total += cents;
    }
    printf("%d requests, for %u cents in all\n", REQUESTS, total);
    return EXIT_SUCCESS;
}
