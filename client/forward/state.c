#include "client/forward/state.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    APPLICATION_ID = 0x61787466, /* "axtf" */
    FORMAT_VERSION = 2,
    NAME_DIGITS = 16,
};

static const char tables_of_version_1[] =
    "CREATE TABLE daemon (started INTEGER NOT NULL, dropped INTEGER NOT NULL);"
    "CREATE TABLE captures (id INTEGER NOT NULL, opened INTEGER NOT NULL, baseline BLOB NOT NULL,"
    " PRIMARY KEY (id, opened));"
    "CREATE TABLE pieces (id INTEGER PRIMARY KEY, uuid TEXT NOT NULL, labels TEXT NOT NULL,"
    " time INTEGER NOT NULL, duration INTEGER NOT NULL, instructions INTEGER NOT NULL,"
    " taken INTEGER NOT NULL, profile BLOB NOT NULL);"
    "CREATE TABLE doubts (piece INTEGER PRIMARY KEY, since INTEGER NOT NULL);"
    "CREATE TABLE times (series INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,"
    " used INTEGER NOT NULL, PRIMARY KEY (series, first));"
    "CREATE INDEX times_by_use ON times (used);";

static const char tables_of_version_2[] =
    "CREATE TABLE readings (number INTEGER PRIMARY KEY, id INTEGER NOT NULL,"
    " opened INTEGER NOT NULL, profile BLOB NOT NULL);"
    "CREATE INDEX readings_by_capture ON readings (id, opened);";

struct state {
    char *path; /* or NULL */
    sqlite3 *database;
    int64_t first_version; /* when it was opened */
    GError *failure;
};

static void fail(struct state *state, const char *cause)
{
    if (!state->failure)
        g_set_error(&state->failure, G_FILE_ERROR, G_FILE_ERROR_IO, "cannot use the state %s: %s",
                    state->path ?: "in memory", cause);
}

static bool check_result(struct state *state, int result)
{
    if (result == SQLITE_BUSY)
        fail(state, "another forward is using it, and two would send everything twice. If they are "
                    "meant to, give each a --state of its own");
    else if (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE)
        fail(state, sqlite3_errmsg(state->database));
    return !state->failure;
}

static void execute(struct state *state, const char *sql)
{
    if (!state->failure)
        check_result(state, sqlite3_exec(state->database, sql, NULL, NULL, NULL));
}

static int64_t read_number(struct state *state, const char *sql)
{
    g_autoptr(sqlite3_stmt) row = state_query(state, sql, "");
    return state_next_row(state, row) ? sqlite3_column_int64(row, 0) : 0;
}

static void check_format(struct state *state)
{
    int64_t application = read_number(state, "PRAGMA application_id");
    int64_t version = read_number(state, "PRAGMA user_version");
    if (application == 0 && read_number(state, "SELECT count(*) FROM sqlite_master") == 0) {
        g_autofree char *creation = g_strdup_printf(
            "%s %s PRAGMA application_id = %d; PRAGMA user_version = %d;", tables_of_version_1,
            tables_of_version_2, APPLICATION_ID, FORMAT_VERSION);
        execute(state, creation);
    } else if (application != APPLICATION_ID) {
        fail(state, "it is another program's database");
    } else if (version < 1 || version > FORMAT_VERSION) {
        fail(state, "it was written by a later version of auxtrace");
    }
}

static void add_missing_tables(struct state *state)
{
    state->first_version = read_number(state, "PRAGMA user_version");
    if (state->first_version != 1)
        return;
    execute(state, tables_of_version_2);
    execute(state, "PRAGMA user_version = 2");
}

char *state_default_path(const char *purpose, GError **error)
{
    g_auto(GStrv) given = g_strsplit(g_getenv("STATE_DIRECTORY") ?: "", ":", 2);
    g_autofree char *directory =
        given[0] ? g_strdup(given[0]) : g_build_filename(g_get_user_state_dir(), "auxtrace", NULL);
    if (g_mkdir_with_parents(directory, S_IRWXU) != 0 || access(directory, W_OK) != 0) {
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno),
                    "cannot keep state in %s: %s. Give --state FILE", directory, g_strerror(errno));
        return NULL;
    }
    g_autofree char *sum = g_compute_checksum_for_string(G_CHECKSUM_SHA256, purpose, -1);
    return g_strdup_printf("%s/forward-%.*s.db", directory, NAME_DIGITS, sum);
}

struct state *state_open(const char *path, GError **error)
{
    g_autoptr(State) state = g_new0(struct state, 1);
    /* SQLite gives some relative names a meaning of their own. */
    state->path = path ? g_canonicalize_filename(path, NULL) : NULL;
    /* Profiles show what all users ran, and SQLite would let everyone read a new file. */
    int fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR) : -1;
    if (fd >= 0)
        close(fd);
    else if (path)
        fail(state, g_strerror(errno));
    if (!state->failure)
        check_result(state, sqlite3_open(state->path ?: ":memory:", &state->database));
    execute(state, "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE");
    check_format(state);
    execute(state, "COMMIT; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                   "PRAGMA journal_size_limit = 8388608; PRAGMA secure_delete = OFF");
    state_begin(state);
    add_missing_tables(state);
    return state_check(state, error) ? g_steal_pointer(&state) : NULL;
}

void state_free(struct state *state)
{
    sqlite3_close(state->database);
    g_clear_error(&state->failure);
    g_free(state->path);
    g_free(state);
}

int64_t state_first_version(const struct state *state)
{
    return state->first_version;
}

bool state_is_file(const struct state *state)
{
    return state->path != NULL;
}

static int bind_bytes(sqlite3_stmt *statement, int index, GBytes *bytes)
{
    return sqlite3_bind_blob64(statement, index, g_bytes_get_data(bytes, NULL),
                               g_bytes_get_size(bytes), SQLITE_STATIC);
}

static sqlite3_stmt *prepare(struct state *state, const char *sql, const char *types,
                             va_list values)
{
    sqlite3_stmt *statement = NULL;
    if (!state->failure)
        check_result(state, sqlite3_prepare_v2(state->database, sql, -1, &statement, NULL));
    for (int i = 0; types[i] && !state->failure; i++) {
        if (types[i] == 'i')
            check_result(state, sqlite3_bind_int64(statement, i + 1, va_arg(values, int64_t)));
        else if (types[i] == 's')
            check_result(state, sqlite3_bind_text(statement, i + 1, va_arg(values, const char *),
                                                  -1, SQLITE_STATIC));
        else
            check_result(state, bind_bytes(statement, i + 1, va_arg(values, GBytes *)));
    }
    return statement;
}

sqlite3_stmt *state_query(struct state *state, const char *sql, const char *types, ...)
{
    va_list values;
    va_start(values, types);
    sqlite3_stmt *rows = prepare(state, sql, types, values);
    va_end(values);
    return rows;
}

void state_run(struct state *state, const char *sql, const char *types, ...)
{
    va_list values;
    va_start(values, types);
    g_autoptr(sqlite3_stmt) statement = prepare(state, sql, types, values);
    va_end(values);
    state_next_row(state, statement);
}

bool state_next_row(struct state *state, sqlite3_stmt *rows)
{
    int result = state->failure ? SQLITE_DONE : sqlite3_step(rows);
    return check_result(state, result) && result == SQLITE_ROW;
}

const char *state_text(sqlite3_stmt *row, int column)
{
    return (const char *)sqlite3_column_text(row, column) ?: "";
}

GBytes *state_bytes(sqlite3_stmt *row, int column)
{
    const void *bytes = sqlite3_column_blob(row, column);
    return g_bytes_new(bytes, sqlite3_column_bytes(row, column));
}

int64_t state_last_row_id(const struct state *state)
{
    return sqlite3_last_insert_rowid(state->database);
}

void state_begin(struct state *state)
{
    execute(state, "SAVEPOINT change");
}

void state_commit(struct state *state)
{
    execute(state, "RELEASE change");
}

void state_note_damage(struct state *state)
{
    fail(state, "it is damaged. Delete it, and start with --skip-existing");
}

bool state_check(const struct state *state, GError **error)
{
    if (state->failure)
        g_propagate_error(error, g_error_copy(state->failure));
    return !state->failure;
}
