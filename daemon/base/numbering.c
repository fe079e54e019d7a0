#include "daemon/base/numbering.h"

#include <glib.h>

void numbering_clear(struct numbering *numbering)
{
    for (unsigned i = 0; i < NUMBERING_SEGMENTS; i++)
        g_free(numbering->segments[i]);
    *numbering = (struct numbering){0};
}

uint32_t numbering_add(struct numbering *numbering, const void *item)
{
    uint32_t number = numbering->first_free;
    if (number != 0) {
        numbering->first_free = numbering_entry(numbering, number)->next_free;
    } else {
        number = ++numbering->highest;
        unsigned top_bit = g_bit_storage(number + (1 << NUMBERING_FIRST_BITS)) - 1;
        union numbered **segment = &numbering->segments[top_bit - NUMBERING_FIRST_BITS];
        if (!*segment)
            *segment = g_new(union numbered, (size_t)1 << top_bit);
    }
    numbering_entry(numbering, number)->item = item;
    return number;
}

void numbering_remove(struct numbering *numbering, uint32_t number)
{
    numbering_entry(numbering, number)->next_free = numbering->first_free;
    numbering->first_free = number;
}
