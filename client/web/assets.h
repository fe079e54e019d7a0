/* The files of client/web/assets/, which the build turns into data. */
#pragma once

#include <stddef.h>

struct asset {
    const char *name;
    size_t size;
    const unsigned char *bytes;
};

/* Ends with an entry that has no name. */
extern const struct asset assets[];
