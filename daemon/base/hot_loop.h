/* For the few functions that run for every few bytes of trace. */
#pragma once

enum {
    CACHE_LINE = 64
};

/*
 * On x86-64 such a function is compiled twice, and the loader picks the version for the processor.
 * The newer shifts and masks save about a fifth of its instructions. A sanitizer is not ready when
 * the loader does that.
 */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) &&                \
    !defined(__SANITIZE_THREAD__)
#define HOT_LOOP __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define HOT_LOOP __attribute__((noinline))
#endif

/* A part of such a function, which must be compiled with it. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))

/*
 * The same value, of which the compiler then knows nothing. It must keep it as it is, and cannot
 * work it out again in each round of a loop.
 */
#define OPAQUE(value)                                                                              \
    ({                                                                                             \
        __auto_type opaque_ = (value);                                                             \
        __asm__("" : "+r"(opaque_));                                                               \
        opaque_;                                                                                   \
    })

/* Stronger than G_UNLIKELY(): the rest of the loop should give up no register for this case. */
#define SELDOM(condition) __builtin_expect_with_probability(condition, 0, 0.999)
