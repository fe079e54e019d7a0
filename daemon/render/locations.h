/*
 * The three tables of a Profile, which its call trees refer to by index: images, locations (places
 * in code) and names (the aliases of functions). An entry is named and written when it is first
 * asked for.
 */
#pragma once

#include "daemon/names/naming.h"
#include "daemon/render/json_writer.h"

struct locations;

/* Borrows the naming. Past `max_size` bytes of text, places get indexes but no entries. */
struct locations *locations_new(const struct naming *naming, size_t max_size);
void locations_free(struct locations *locations);

/* Each gives an index into its table. A place's dso may be NULL, and its offset NO_OFFSET. */
int64_t locations_image(struct locations *locations, const struct dso *dso, bool privileged);
int64_t locations_place(struct locations *locations, const struct dso *dso, uint64_t offset,
                        uint8_t mode, bool privileged);

/* Adds the three tables to the open object. Nothing can be asked for after this. */
void locations_write(struct locations *locations, struct json_writer *json);
