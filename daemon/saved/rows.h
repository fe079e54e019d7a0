/* Copies structs into an excerpt's tables and back, as their columns say. For workers. */
#pragma once

#include "daemon/machine/machine.h"
#include "daemon/saved/excerpt.h"

struct row_writer {
    struct excerpt *excerpt;
    /* From each thread and dso to its row, from 1. The caller adds the threads. */
    GHashTable *numbers;
    GPtrArray *dsos;          /* those that rows have named, in that order */
    GPtrArray *named_offsets; /* by dso, an array of the offsets that rows name */
};

void row_writer_init(struct row_writer *writer, struct excerpt *excerpt);
void row_writer_clear(struct row_writer *writer);

/* Adds the row, and those that it has in other tables. */
void rows_write(struct row_writer *writer, enum table_id id, const void *row);

/* It starts zeroed, but for the first two. The caller fills the arrays before rows need them. */
struct row_reader {
    const struct excerpt *excerpt;
    struct machine *machine;
    GPtrArray *dsos;
    GPtrArray *threads;
    size_t next[TABLE_COUNT];
    GError *error; /* the first fault */
};

static inline bool rows_are_left(const struct row_reader *reader, enum table_id table)
{
    return !reader->error && reader->next[table] < excerpt_row_count(reader->excerpt, table);
}

/*
 * Reads the table's next row into a zeroed struct, with its lists and rows, and checks each value
 * by itself. Even if it fails, the caller must free what the struct then has. Texts are borrowed.
 */
bool rows_read(struct row_reader *reader, enum table_id id, void *row);

/* Notes a fault if a table from `first` up to `end` has rows that have not been read. */
void rows_expect_end(struct row_reader *reader, enum table_id first, enum table_id end);

/* Notes a fault of the table, unless there has been one. Returns false. */
bool rows_refuse(struct row_reader *reader, enum table_id table, const char *reason);
