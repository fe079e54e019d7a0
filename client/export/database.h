/*
 * A new SQLite database in an unnamed file in $TMPDIR. libsqlite3 is loaded on first use, so that
 * other commands start sooner. After a failure, calls do nothing, and database_copy() reports it.
 * One thread at a time may call.
 */
#pragma once

#include "client/base/output.h"

struct database;

/* For database_insert(). */
struct database_value {
    int64_t number;
    const char *text; /* if it is not NULL, the value is this */
};

struct database *database_new(GError **error);
void database_free(struct database *database);
typedef struct database Database;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Database, database_free)

void database_execute(struct database *database, const char *sql);

/* `table` is a constant, and there is a value for each of its columns. */
void database_insert(struct database *database, const char *table,
                     const struct database_value *values, size_t count);

#define NUMBER(value) ((struct database_value){.number = (int64_t)(value)})
#define TEXT(value) ((struct database_value){.text = (value)})
#define DATABASE_INSERT(database, table, ...)                                                      \
    do {                                                                                           \
        const struct database_value values[] = {__VA_ARGS__};                                      \
        database_insert(database, table, values, G_N_ELEMENTS(values));                            \
    } while (0)

bool database_has_failed(const struct database *database);

/* Writes the whole file, or reports the first failure. */
bool database_copy(struct database *database, struct output *output, GError **error);
