/*
 * Writes its registers and its stack to standard output, from main > outer > middle > inner > dump.
 * It needs no C library. With LEAF, dump() calls nothing.
 */
#define KEEP __attribute__((noinline, used))

typedef unsigned long word;

enum {
    STACK_BYTES = 1024
};

static struct {
    word pc, sp, lr, fp, r7;
    volatile unsigned char stack[STACK_BYTES];
} state;

static volatile int sink;

static inline __attribute__((always_inline)) void system_call(word number, word a, word b, word c)
{
    (void)number, (void)a, (void)b, (void)c; /* where it is only linted */
#ifdef __aarch64__
    __asm__ volatile("mov x8, %0; mov x0, %1; mov x1, %2; mov x2, %3; svc #0"
                     :
                     : "r"(number), "r"(a), "r"(b), "r"(c)
                     : "x0", "x1", "x2", "x8", "memory");
#elif defined(__arm__)
    __asm__ volatile("push {r7}; mov r0, %1; mov r1, %2; mov r2, %3; mov r7, %0; svc #0; pop {r7}"
                     :
                     : "r"(number), "r"(a), "r"(b), "r"(c)
                     : "r0", "r1", "r2", "memory");
#endif
}

/* Leaves return addresses behind, where the next function's locals will be. */
KEEP static int litter(int depth)
{
    sink = depth > 0 ? litter(depth - 1) : 0;
    return sink + 1;
}

KEEP static void dump(void)
{
#ifndef LEAF
    litter(2);
#endif
#ifdef __aarch64__
    __asm__ volatile("adr x9, .; mov x10, sp; stp x9, x10, [%0]; stp x30, x29, [%0, #16]"
                     :
                     : "r"(&state)
                     : "x9", "x10", "memory");
#elif defined(__arm__)
    __asm__ volatile("mov r2, pc; str r2, [%0]; mov r2, sp; str r2, [%0, #4]; str lr, [%0, #8];"
                     "str r11, [%0, #12]; str r7, [%0, #16]"
                     :
                     : "r"(&state)
                     : "r2", "memory");
#endif
    for (int i = 0; i < STACK_BYTES; i++)
        state.stack[i] = ((volatile unsigned char *)state.sp)[i];
}

KEEP static int inner(int seed)
{
    volatile int unset[6];
    dump();
    return unset[seed & 3] & 0;
}

static int (*volatile indirect)(int) = inner;

KEEP static int middle(int seed)
{
    volatile int unset[4];
    unset[3] = litter(6);
    return indirect(seed) + unset[3];
}

KEEP static int outer(int seed)
{
    return litter(8) + middle(seed) + sink;
}

KEEP int main(void)
{
    sink = outer(sink);
#ifdef __aarch64__
    system_call(64, 1, (word)&state, sizeof state);
    system_call(93, 0, 0, 0);
#else
    system_call(4, 1, (word)&state, sizeof state);
    system_call(1, 0, 0, 0);
#endif
    return 0;
}

/* The room above main's frame is there to be copied. */
#ifdef __aarch64__
__asm__(".text; .globl _start; .type _start, %function\n"
        "_start: sub sp, sp, #1024; mov x29, #0; mov x30, #0; bl main; brk #0\n"
        ".size _start, . - _start");
#elif defined(__arm__)
__asm__(".text; .globl _start; .type _start, %function\n"
        "_start: sub sp, sp, #1024; mov r11, #0; mov r7, #0; bl main; bkpt #0\n"
        ".size _start, . - _start");
#endif
