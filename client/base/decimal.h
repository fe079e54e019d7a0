/* Writes whole numbers, many times as fast as printf(). Any thread may call. */
#pragma once

#include <stdint.h>

#define DECIMAL_MAX_LENGTH (sizeof "-9223372036854775808" - 1)

/* Writes the number so that it ends just before `end`, with no NUL. Returns where it starts. */
static inline char *decimal_format(char *end, int64_t value)
{
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do {
        *--end = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    if (value < 0)
        *--end = '-';
    return end;
}
