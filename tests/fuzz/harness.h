/* What every fuzzing harness is, and how it takes its input apart. For the main thread. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* libFuzzer's entry point. A finding is a crash, a failed assertion or a sanitizer's report. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct span {
    const uint8_t *at;
    size_t size;
};

/* These take from the front, and give less, or zeros, when the input has run out. */

static inline struct span span_take(struct span *input, size_t size)
{
    struct span taken = {input->at, MIN(size, input->size)};
    input->at += taken.size;
    input->size -= taken.size;
    return taken;
}

static inline uint64_t span_number(struct span *input, size_t size)
{
    struct span bytes = span_take(input, size);
    uint64_t number = 0;
    for (size_t i = 0; i < bytes.size; i++)
        number |= (uint64_t)bytes.at[i] << 8 * i;
    return number;
}

/* Two bytes of length, and then that many. */
static inline struct span span_field(struct span *input)
{
    return span_take(input, span_number(input, 2));
}
