/* Really faults, a few calls deep, in the way that its argument names. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Keeps a function whole and under its own name at any optimisation level. */
#define VISIBLE __attribute__((noipa))

/* The C library's headers leave it out. */
#define SA_RESTORER 0x04000000

struct order {
    int *price;
    int (*discount)(int price);
};

static int list_price = 100;
static int *guarded_page;
static pthread_barrier_t started;
static sigjmp_buf recovery;

VISIBLE static int no_discount(int price)
{
    return price;
}

/* Each adds to its callee's result, so that no call becomes a jump. */
VISIBLE static int read_price(const struct order *order)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.*): the faults are the point */
    return order->discount(*order->price) + 1;
}

VISIBLE static int add_tax(const struct order *order)
{
    return read_price(order) + 1;
}

VISIBLE static int check_out(int *price, int (*discount)(int))
{
    return add_tax(&(struct order){price, discount}) + 1;
}

VISIBLE static void *bystander(void *unused)
{
    check_out(&list_price, no_discount);
    pthread_barrier_wait(&started);
    pause();
    return unused;
}

VISIBLE static void *culprit(void *unused)
{
    pthread_barrier_wait(&started);
    check_out(NULL, no_discount);
    return unused;
}

static void fault_in_a_thread(void)
{
    pthread_t thread;

    pthread_barrier_init(&started, NULL, 2);
    pthread_create(&thread, NULL, bystander, NULL);
    pthread_create(&thread, NULL, culprit, NULL);
    pthread_join(thread, NULL);
}

VISIBLE static void open_page(int number)
{
    (void)number;
    mprotect(guarded_page, sizeof *guarded_page, PROT_READ);
}

/* Stands in for the vdso's rt_sigreturn, which QEMU lacks. */
void return_from_handler(void);
__asm__(".pushsection .text\n"
        ".type return_from_handler, %function\n"
        "return_from_handler: mov x8, #139; svc #0\n"
        ".size return_from_handler, 8\n"
        ".popsection");

static void fault_and_retry(void)
{
    struct sigaction action = {
        .sa_handler = open_page,
        .sa_flags = SA_RESTORER,
        .sa_restorer = return_from_handler,
    };

    guarded_page = mmap(NULL, sizeof *guarded_page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &action, NULL);
    check_out(guarded_page, no_discount);
}

VISIBLE static void give_up(int number)
{
    siglongjmp(recovery, number);
}

static void fault_and_give_up(void)
{
    signal(SIGSEGV, give_up);
    if (sigsetjmp(recovery, 1) == 0)
        check_out(NULL, no_discount);
}

int main(int argc, char **argv)
{
    const char *way = argc > 1 ? argv[1] : "";

    check_out(&list_price, no_discount);
    if (strcmp(way, "load") == 0)
        check_out(NULL, no_discount);
    else if (strcmp(way, "call") == 0)
        check_out(&list_price, NULL);
    else if (strcmp(way, "thread") == 0)
        fault_in_a_thread();
    else if (strcmp(way, "retry") == 0)
        fault_and_retry();
    else if (strcmp(way, "give-up") == 0)
        fault_and_give_up();
    return EXIT_SUCCESS;
}
