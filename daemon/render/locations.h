/*
 * The three tables of a Profile, which its call trees refer to by index: images, locations (places
 * in code) and names (the aliases of functions).
 *
 * A place first gets a number, which is cheap. It is named and written, and gets its index, only if
 * the profile comes to show it.
 */
#pragma once

#include "daemon/names/naming.h"
#include "daemon/render/json_writer.h"

enum {
    NO_PLACE = 0,
    NO_INDEX = -1,
};

struct locations;

/*
 * Borrows the naming. Past `max_size` bytes of text, places get indexes but no entries. With
 * `merges_alike`, places in different dsos have one number if they have the same path, build ID,
 * address and symbol.
 */
struct locations *locations_new(const struct naming *naming, size_t max_size, bool merges_alike);
void locations_free(struct locations *locations);

/* A place's number. Its dso may be NULL, and its offset NO_OFFSET. */
uint32_t locations_place(struct locations *locations, const struct dso *dso, uint64_t offset,
                         uint8_t mode, bool privileged);

/* The number for a frame that is in no code. The name is borrowed. */
uint32_t locations_made_up(struct locations *locations, const char *name);

/* One more than the highest number so far. */
uint32_t locations_end(const struct locations *locations);

/* Each gives an index into its table. NO_PLACE gives NO_INDEX. */
int32_t locations_index(struct locations *locations, uint32_t place);
int64_t locations_image(struct locations *locations, const struct dso *dso, bool privileged);

/*
 * Also writes each function for which has_run[place] is set, if a client might take its name for
 * that of one that has been written.
 */
void locations_add_namesakes(struct locations *locations, const bool *has_run);

/* Adds the three tables to the open object. Nothing can be asked for after this. */
void locations_write(struct locations *locations, struct json_writer *json);
