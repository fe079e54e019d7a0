/* Numbers the images, places and names of a profile. One worker at a time may use it. */
#pragma once

#include "daemon/flow/flow.h"
#include "daemon/names/naming.h"

#define NO_OFFSET UINT64_MAX

struct locations {
    const struct naming *naming;
    GHashTable *image_indexes;
    GHashTable *place_indexes;
    GHashTable *inlined_indexes; /* into the names, by mangled name; -1 for none */
    json_t *images;
    GString *places; /* these two are the arrays' elements */
    GString *names;
    json_int_t name_count;
    size_t max_size; /* once they are longer than this, no more are written */
};

void locations_init(struct locations *locations, const struct naming *naming, size_t max_size);
void locations_clear(struct locations *locations);

/* Each gives an index into its array, and adds the thing if it is new. */
json_int_t locations_image(struct locations *locations, const struct dso *dso, bool privileged);
json_int_t locations_place(struct locations *locations, const struct dso *dso, uint64_t offset,
                           uint8_t mode, bool privileged);

/* The image must have code at the offset, or else that is the answer. */
uint64_t link_address(const struct image *image, uint64_t offset);
