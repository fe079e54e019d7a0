/*
 * Puts an excerpt together from the parts of a saved capture, as the interface file's SavedPart
 * describes them. It checks only that they make up tables: install.h checks what is in those. What
 * it holds counts as clip bytes. One worker at a time may use it.
 */
#pragma once

#include "daemon/saved/excerpt.h"

struct loader;

struct loader *loader_new(struct budget *budget);
void loader_free(struct loader *loader);

/* All is borrowed. */
struct saved_part {
    const char *table; /* NULL if the data is bytes for earlier rows */
    GPtrArray *columns;
    GPtrArray *texts;
    const uint8_t *data;
    size_t size;
};

/* After either of these has failed, the loader can only be freed. */
bool loader_add(struct loader *loader, const struct saved_part *part, GError **error);

/* Call once, after the last part. The excerpt is the loader's. */
const struct excerpt *loader_finish(struct loader *loader, GError **error);
