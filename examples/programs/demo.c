/*
 * The tutorial's program: one thread ranks numbers by the length of their Collatz sequence, while
 * another solves the Towers of Hanoi. Neither returns at the end, so both leave a stack to see.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Keeps a function whole and under its own name at any optimisation level. */
#define VISIBLE __attribute__((noipa))

enum {
    NUMBERS = 1200,
    DISCS = 13
};

struct entry {
    unsigned number;
    unsigned steps;
};

static struct entry ranking[NUMBERS];
static unsigned discs_on[3] = {DISCS, 0, 0};
static unsigned moves;

VISIBLE static unsigned collatz_steps(unsigned long number)
{
    unsigned steps = 0;

    for (; number != 1; steps++)
        number = number % 2 ? 3 * number + 1 : number / 2;
    return steps;
}

VISIBLE static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    return (a->steps < b->steps) - (a->steps > b->steps);
}

VISIBLE static struct entry rank_numbers(void)
{
    for (unsigned i = 0; i < NUMBERS; i++)
        ranking[i] = (struct entry){i + 1, collatz_steps(i + 1)};
    qsort(ranking, NUMBERS, sizeof ranking[0], compare_entries);
    return ranking[0];
}

VISIBLE static void move_disc(int from, int to)
{
    discs_on[from]--;
    discs_on[to]++;
    moves++;
    /* pthread_exit would unwind the stack first. */
    if (discs_on[2] == DISCS)
        syscall(SYS_exit, 0);
}

VISIBLE static unsigned move_tower(int height, int from, int to)
{
    int spare = 3 - from - to;
    unsigned count = 1;

    if (height > 1)
        count += move_tower(height - 1, from, spare);
    move_disc(from, to);
    if (height > 1)
        count += move_tower(height - 1, spare, to);
    return count;
}

VISIBLE static void *solve_hanoi(void *unused)
{
    move_tower(DISCS, 0, 2);
    return unused;
}

VISIBLE static void report_and_exit(struct entry best)
{
    printf("%u takes %u Collatz steps; %d discs take %u moves\n", best.number, best.steps, DISCS,
           moves);
    exit(EXIT_SUCCESS);
}

int main(void)
{
    pthread_t hanoi;

    if (pthread_create(&hanoi, NULL, solve_hanoi, NULL) != 0) {
        fputs("demo: cannot start a thread\n", stderr);
        return EXIT_FAILURE;
    }
    struct entry best = rank_numbers();
    pthread_join(hanoi, NULL);
    report_and_exit(best);
    return EXIT_FAILURE;
}
