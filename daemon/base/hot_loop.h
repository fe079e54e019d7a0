/* For the few functions that run for every few bytes of trace. */
#pragma once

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
