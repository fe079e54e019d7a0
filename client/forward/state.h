/*
 * The SQLite file in which the forwarder keeps what it has taken from the daemon and what it has
 * yet to send. Users keep these files across upgrades, so the format, which docs/operations.md
 * gives, must not change without a new version. After a failure nothing more is written. One thread
 * at a time may call.
 */
#pragma once

#include <glib.h>
#include <sqlite3.h>
#include <stdbool.h>

struct state;

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_finalize)

/*
 * Returns the default path of the state, for the caller to free, and makes its directory. The file
 * is named after a hash of `purpose`.
 */
char *state_default_path(const char *purpose, GError **error);

/*
 * Creates the file if it is absent, and locks it against other processes. With a NULL path, the
 * state is in memory.
 *
 * It begins a transaction, in which it adds the tables that an earlier format lacks. Upgrade the
 * rows (migration.h) and load them, and then call state_commit(). A file that turns out to be
 * damaged is so left as it was.
 */
struct state *state_open(const char *path, GError **error);
void state_free(struct state *state);
typedef struct state State;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(State, state_free)

/* The version that its format had when it was opened. */
int64_t state_first_version(const struct state *state);

/* Whether it outlasts the process. */
bool state_is_file(const struct state *state);

/*
 * `types` has a letter for each parameter: i for an int64_t, s for a string and b for a GBytes.
 * Pass the result of state_query() to state_next_row(), even if it is NULL.
 */
void state_run(struct state *state, const char *sql, const char *types, ...);
sqlite3_stmt *state_query(struct state *state, const char *sql, const char *types, ...);
bool state_next_row(struct state *state, sqlite3_stmt *rows);

/* The text is valid until the next row, and is never NULL. The bytes are new. */
const char *state_text(sqlite3_stmt *row, int column);
GBytes *state_bytes(sqlite3_stmt *row, int column);

int64_t state_last_row_id(const struct state *state);

/* What is done between these is kept whole or not at all. They may be nested. */
void state_begin(struct state *state);
void state_commit(struct state *state);

/* Fails the state, because one of its rows is invalid. */
void state_note_damage(struct state *state);

/* Fails if anything has failed. */
bool state_check(const struct state *state, GError **error);
