/*
 * The benchmark's program: threads that sort, search a tree, format text and interpret bytecode,
 * all on pseudo-random data, so that the branches follow no short pattern.
 *
 *     workload ROUNDS [THREADS]
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VISIBLE __attribute__((noipa))

enum {
    KEYS = 512,
    PROGRAM_LENGTH = 2048,
    LINES = 32,
    DEFAULT_THREADS = 3,
    MAX_THREADS = 64
};

struct node {
    uint32_t key;
    struct node *left, *right;
};

struct worker {
    pthread_t thread;
    long rounds;
    uint32_t random_state;
    uint32_t checksum;
};

static uint32_t next_random(struct worker *worker)
{
    worker->random_state = worker->random_state * 1664525 + 1013904223;
    return worker->random_state >> 8;
}

VISIBLE static int compare_keys(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

    return (a > b) - (a < b);
}

VISIBLE static uint32_t sort_keys(struct worker *worker)
{
    uint32_t keys[KEYS];

    for (int i = 0; i < KEYS; i++)
        keys[i] = next_random(worker);
    qsort(keys, KEYS, sizeof keys[0], compare_keys);
    return keys[KEYS / 2];
}

VISIBLE static struct node *insert_node(struct node *root, struct node *node)
{
    if (!root)
        return node;
    if (node->key < root->key)
        root->left = insert_node(root->left, node);
    else
        root->right = insert_node(root->right, node);
    return root;
}

VISIBLE static uint32_t tree_height(const struct node *root)
{
    if (!root)
        return 0;
    uint32_t left = tree_height(root->left), right = tree_height(root->right);
    return 1 + (left > right ? left : right);
}

VISIBLE static uint32_t grow_tree(struct worker *worker)
{
    struct node nodes[KEYS], *root = NULL;

    for (int i = 0; i < KEYS; i++) {
        nodes[i] = (struct node){.key = next_random(worker)};
        root = insert_node(root, &nodes[i]);
    }
    return tree_height(root);
}

VISIBLE static uint32_t format_lines(struct worker *worker)
{
    uint32_t sum = 0;

    for (int i = 0; i < LINES; i++) {
        char line[64];
        uint32_t value = next_random(worker);

        snprintf(line, sizeof line, "%x = %u", value, value);
        sum += (uint32_t)strtoul(strchr(line, '=') + 1, NULL, 10);
    }
    return sum;
}

VISIBLE static uint32_t add(uint32_t a, uint32_t b)
{
    return a + b;
}

VISIBLE static uint32_t mix(uint32_t a, uint32_t b)
{
    return (a << 5 | a >> 27) ^ b;
}

VISIBLE static uint32_t common_divisor(uint32_t a, uint32_t b)
{
    for (b %= 256; b != 0;) {
        uint32_t rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

VISIBLE static uint32_t interpret(struct worker *worker)
{
    static uint32_t (*const operations[])(uint32_t, uint32_t) = {add, mix, common_divisor};
    uint32_t accumulator = 1;

    for (int i = 0; i < PROGRAM_LENGTH; i++) {
        uint32_t word = next_random(worker);

        accumulator += operations[word % 3](accumulator, word);
    }
    return accumulator;
}

VISIBLE static void *work(void *argument)
{
    struct worker *worker = argument;

    for (long round = 0; round < worker->rounds; round++) {
        worker->checksum += sort_keys(worker);
        worker->checksum += grow_tree(worker);
        worker->checksum += format_lines(worker);
        worker->checksum += interpret(worker);
    }
    return NULL;
}

/* Returns 0 for anything but a positive number. */
static long parse_count(const char *text)
{
    char *end;
    long count = strtol(text, &end, 10);

    return *end == '\0' && count > 0 ? count : 0;
}

int main(int argc, char **argv)
{
    static struct worker workers[MAX_THREADS];
    long rounds = argc > 1 ? parse_count(argv[1]) : 0;
    long threads = argc > 2 ? parse_count(argv[2]) : DEFAULT_THREADS;
    uint32_t checksum = 0;

    if (argc > 3 || rounds == 0 || threads == 0 || threads > MAX_THREADS) {
        fprintf(stderr, "usage: workload ROUNDS [THREADS], with at most %d threads\n", MAX_THREADS);
        return 2;
    }
    for (long i = 0; i < threads; i++) {
        workers[i] = (struct worker){.rounds = rounds, .random_state = (uint32_t)i};
        if (i > 0 && pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0) {
            fputs("workload: cannot start a thread\n", stderr);
            return EXIT_FAILURE;
        }
    }
    work(&workers[0]);
    for (long i = 0; i < threads; i++) {
        if (i > 0)
            pthread_join(workers[i].thread, NULL);
        checksum += workers[i].checksum;
    }
    printf("checksum %08x\n", checksum);
    return EXIT_SUCCESS;
}
