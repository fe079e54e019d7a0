/* Writes an excerpt as a series of the interface file's SavedPart. */
#pragma once

#include "daemon/render/json_writer.h"
#include "daemon/saved/excerpt.h"

/* Set the excerpt, which it borrows, and zero the rest. */
struct saved_writer {
    const struct excerpt *excerpt;
    enum table_id table;
    size_t row;
    GQueue bytes;      /* those that the rows so far have, and that have yet to be written */
    size_t bytes_done; /* of the first of them */
};

void saved_writer_clear(struct saved_writer *writer);

/* Adds the next part to the open object, as "part" and "data". Returns false if there is none. */
bool saved_writer_add_part(struct saved_writer *writer, struct json_writer *json);
