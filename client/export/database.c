#include "client/export/database.h"

#include <errno.h>
#include <sqlite3.h>
#include <unistd.h>

#include "client/base/shared_library.h"

#define LIBRARY "libsqlite3.so.0"

struct library {
    __typeof__(sqlite3_open) *open;
    __typeof__(sqlite3_close) *close;
    __typeof__(sqlite3_exec) *exec;
    __typeof__(sqlite3_errmsg) *errmsg;
    __typeof__(sqlite3_prepare_v2) *prepare_v2;
    __typeof__(sqlite3_bind_int64) *bind_int64;
    __typeof__(sqlite3_bind_text) *bind_text;
    __typeof__(sqlite3_step) *step;
    __typeof__(sqlite3_reset) *reset;
    __typeof__(sqlite3_finalize) *finalize;
};

struct database {
    struct library library;
    sqlite3 *handle;
    int fd;
    GHashTable *inserts; /* statements, by table */
    char *failure;
};

static bool load(struct library *library, GError **error)
{
#define FUNCTION(name)                                                                             \
    {                                                                                              \
        "sqlite3_" #name, &library->name                                                           \
    }
    const struct shared_library_function functions[] = {
        FUNCTION(open),       FUNCTION(close),      FUNCTION(exec),      FUNCTION(errmsg),
        FUNCTION(prepare_v2), FUNCTION(bind_int64), FUNCTION(bind_text), FUNCTION(step),
        FUNCTION(reset),      FUNCTION(finalize),
    };
#undef FUNCTION
    if (shared_library_load(LIBRARY, functions, G_N_ELEMENTS(functions), error))
        return true;
    g_prefix_error(error, "this format needs SQLite's library: ");
    return false;
}

static void check(struct database *database, int result)
{
    if (result != SQLITE_OK && result != SQLITE_DONE && !database->failure)
        database->failure = g_strdup(database->library.errmsg(database->handle));
}

struct database *database_new(GError **error)
{
    struct library library;
    if (!load(&library, error))
        return NULL;
    g_autofree char *path = NULL;
    int fd = g_file_open_tmp("auxtrace-XXXXXX", &path, error);
    if (fd < 0)
        return NULL;
    struct database *database = g_new(struct database, 1);
    *database =
        (struct database){library, .fd = fd, .inserts = g_hash_table_new(g_str_hash, g_str_equal)};
    check(database, library.open(path, &database->handle));
    /* With no journal, SQLite does not need the file's name again. */
    database_execute(database, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                               "PRAGMA locking_mode = EXCLUSIVE; PRAGMA user_version = 1; BEGIN");
    unlink(path);
    return database;
}

void database_free(struct database *database)
{
    if (!database)
        return;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, database->inserts);
    for (void *statement; g_hash_table_iter_next(&iterator, NULL, &statement);)
        database->library.finalize(statement);
    g_hash_table_unref(database->inserts);
    database->library.close(database->handle);
    close(database->fd);
    g_free(database->failure);
    g_free(database);
}

void database_execute(struct database *database, const char *sql)
{
    if (!database->failure)
        check(database, database->library.exec(database->handle, sql, NULL, NULL, NULL));
}

static sqlite3_stmt *insert_into(struct database *database, const char *table, size_t count)
{
    sqlite3_stmt *statement = g_hash_table_lookup(database->inserts, table);
    if (statement)
        return statement;
    g_autoptr(GString) sql = g_string_new(NULL);
    g_string_printf(sql, "INSERT INTO %s VALUES (?", table);
    for (size_t i = 1; i < count; i++)
        g_string_append(sql, ",?");
    g_string_append_c(sql, ')');
    check(database, database->library.prepare_v2(database->handle, sql->str, -1, &statement, NULL));
    g_hash_table_insert(database->inserts, (void *)table, statement);
    return statement;
}

void database_insert(struct database *database, const char *table,
                     const struct database_value *values, size_t count)
{
    const struct library *library = &database->library;
    sqlite3_stmt *statement = database->failure ? NULL : insert_into(database, table, count);
    if (!statement)
        return;
    for (int i = 0; i < (int)count; i++)
        check(database, values[i].text ? library->bind_text(statement, i + 1, values[i].text, -1,
                                                            SQLITE_STATIC)
                                       : library->bind_int64(statement, i + 1, values[i].number));
    check(database, library->step(statement));
    library->reset(statement);
}

bool database_has_failed(const struct database *database)
{
    return database->failure != NULL;
}

bool database_copy(struct database *database, struct output *output, GError **error)
{
    database_execute(database, "COMMIT");
    while (!database->failure && output_flush(output)) {
        ssize_t got = TEMP_FAILURE_RETRY(read(database->fd, output->buffer, sizeof output->buffer));
        if (got == 0)
            break;
        if (got < 0)
            database->failure = g_strdup(g_strerror(errno));
        else
            output->used = got;
    }
    if (database->failure)
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_FAILED,
                    "cannot build the database in %s (see $TMPDIR): %s", g_get_tmp_dir(),
                    database->failure);
    return !database->failure;
}
