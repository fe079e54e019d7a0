/* Preloaded into a program, so that a test can ask how many bytes it has yet to free. */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

static int test_socket;

/* Each byte from the test is a question. */
static void *answer_questions(void *unused)
{
    char question;
    while (read(test_socket, &question, 1) == 1) {
        struct mallinfo2 heap = mallinfo2();
        uint64_t in_use = heap.uordblks + heap.hblkhd;
        if (write(test_socket, &in_use, sizeof in_use) != sizeof in_use)
            break;
    }
    return unused;
}

__attribute__((constructor)) static void start_meter(void)
{
    const char *descriptor = getenv("HEAP_METER_FD");
    if (!descriptor)
        return;
    test_socket = (int)strtol(descriptor, NULL, 10);
    unsetenv("HEAP_METER_FD"); /* the program's children have other descriptors */

    /* The thread inherits this mask, and so leaves every signal to the program. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, answer_questions, NULL) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
