// Leaves functions in every way that it can, and prints its own backtrace at each checkpoint().
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#define APART __attribute__((noinline))

static volatile int sink;
static unsigned seed = 1;

static int pick(int count)
{
    seed = seed * 1103515245 + 12345;
    return (seed >> 16) % count;
}

static _Unwind_Reason_Code print_frame(_Unwind_Context *context, void *)
{
    printf(" %lx", (unsigned long)_Unwind_GetIP(context));
    return _URC_NO_REASON;
}

extern "C" APART void checkpoint(const char *label)
{
    printf("%s %p", label, (void *)checkpoint);
    _Unwind_Backtrace(print_frame, nullptr);
    puts("");
    sink++;
}

APART static void descend(int depth, void (*bottom)())
{
    if (depth > 0)
        descend(depth - 1, bottom);
    else
        bottom();
    sink++;
}

static jmp_buf recovery;

APART static void jumps()
{
    if (!setjmp(recovery))
        descend(pick(4), [] { longjmp(recovery, 1); });
    checkpoint("after-longjmp");
    if (!sigsetjmp(recovery, 1))
        descend(pick(4), [] { siglongjmp(recovery, 1); });
    checkpoint("after-siglongjmp");
    sink++;
}

struct Guard {
    const char *label;
    ~Guard() { checkpoint(label); }
};

// The pads follow each other, so one is where the other's call of the unwinder would return to.
APART static void guarded(int depth)
{
    if (depth == 0)
        throw 1;
    if (depth % 2) {
        Guard guard{"odd-destructor"};
        guarded(depth - 1);
    } else {
        Guard guard{"even-destructor"};
        guarded(depth - 1);
        sink++;
    }
}

APART static void rethrows(int depth)
{
    try {
        if (depth > 0)
            rethrows(depth - 1);
        else
            guarded(3 + pick(2));
    } catch (const char *) {
        abort();
    } catch (int) {
        checkpoint("rethrow");
        throw;
    }
}

APART static void exceptions()
{
    try {
        rethrows(1 + pick(2));
    } catch (int) {
        checkpoint("catch");
    }
    checkpoint("after-catch");
    sink++;
}

APART static void arrays(int depth)
{
    char *kept = (char *)alloca(16 + pick(64));
    for (int i = 0; i < 2; i++) {
        {
            char scoped[16 + pick(64)];
            snprintf(scoped, sizeof scoped, "%p", kept);
        }
        switch (sink & 7) {
        case 0: sink += 3; break;
        case 1: sink ^= 5; break;
        case 2: sink *= 7; break;
        case 3: sink -= 9; break;
        case 4: sink |= 2; break;
        case 5: sink <<= 1; break;
        case 6: sink /= 3; break;
        case 7: sink %= 5; break;
        }
        checkpoint("array");
    }
    if (depth > 0)
        arrays(depth - 1);
    sink++;
}

static ucontext_t scheduler, fibers[3];
static int running, unfinished;

static void fiber()
{
    checkpoint("fiber-start");
    for (int i = 0; i < 2; i++) {
        descend(pick(40), [] {
            swapcontext(&fibers[running], &scheduler);
            checkpoint("fiber-resumed");
            sink++;
        });
    }
    unfinished--;
}

APART static void schedule()
{
    static char stacks[3][1 << 16];
    for (int i = 0; i < 3; i++) {
        getcontext(&fibers[i]);
        fibers[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
        fibers[i].uc_link = &scheduler;
        makecontext(&fibers[i], fiber, 0);
    }
    for (unfinished = 3; unfinished > 0; running = (running + 1) % 3) {
        swapcontext(&scheduler, &fibers[running]);
        checkpoint("scheduler");
    }
}

APART static void in_thread(void (*ending)())
{
    pthread_t thread;
    auto body = [](void *bottom) -> void * {
        Guard guard{"thread-destructor"};
        descend(2, (void (*)())bottom);
        return nullptr;
    };
    pthread_create(&thread, nullptr, body, (void *)ending);
    pthread_join(thread, nullptr);
}

APART static void threads()
{
    in_thread([] { pthread_exit(nullptr); });
    in_thread([] {
        pthread_cancel(pthread_self());
        pthread_testcancel();
    });
}

APART static void callbacks()
{
    int values[] = {3, 1, 2};
    qsort(values, 3, sizeof *values, [](const void *a, const void *b) {
        checkpoint("qsort");
        return *(const int *)a - *(const int *)b;
    });
#ifndef STATIC
    // The loader leaves a failed dlopen by longjmp.
    if (dlopen("libabsent.so", RTLD_LAZY))
        abort();
    checkpoint("after-dlopen");
#endif
    sink++;
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    seed = atoi(arguments[1]);
    for (int round = atoi(arguments[2]); round > 0; round--) {
        descend(pick(3), jumps);
        descend(pick(3), exceptions);
        descend(pick(3), [] { arrays(1); });
        descend(pick(3), schedule);
        descend(pick(3), callbacks);
    }
    jumps();
    threads();
    atexit([] { checkpoint("exit"); });
}
