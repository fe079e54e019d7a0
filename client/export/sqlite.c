/* Every branch and call, in the tables of perf's export-to-sqlite.py. */
#include "client/export/assets.h"
#include "client/export/call_order.h"
#include "client/export/formats.h"
#include "client/export/sql_ids.h"
#include "client/profile/merger.h"
#include "client/session/query.h"
#include "proto/wire.h"

enum call_flag {
    CALL_NOT_SEEN = 1,
    RETURN_NOT_SEEN = 2,
    ENTERED_BY_JUMP = 4 | RETURN_NOT_SEEN,
};

struct sql_call {
    int64_t id;
    int64_t path;
    int64_t comm;
    int64_t sample; /* the branch that entered it, or 0 */
};

/* Threads are merged by time, because perf's viewer expects sample IDs to grow with it. */
struct thread_cursor {
    int32_t thread;
    struct call_order order;
    struct call_order_step step; /* the next to write */
    int64_t time;                /* never decreases */
    GArray *open_calls;
    int64_t last_sample;
};

struct exporter {
    struct database *database;
    struct sql_ids *ids;
    int64_t samples;
    int64_t calls;
    int64_t gaps;
};

static void write_branch(struct exporter *exporter, struct thread_cursor *cursor)
{
    const struct logged_sample *record = &cursor->step.record;
    struct sql_ids *ids = exporter->ids;
    int64_t time = MAX(record->time, 0);
    int64_t comm = sql_ids_comm(ids, cursor->thread, record->comm, time);
    struct sql_ids_symbol from = sql_ids_symbol(ids, record->function);
    struct sql_ids_symbol to = sql_ids_symbol(ids, record->branch.addr_function);
    int64_t type = sql_ids_branch_type(ids, record->branch.flags);
    cursor->last_sample = ++exporter->samples;
    DATABASE_INSERT(exporter->database, "samples", NUMBER(cursor->last_sample),
                    NUMBER(SQL_ID_BRANCH_EVENT), NUMBER(SQL_ID_HOST), NUMBER(cursor->thread + 1),
                    NUMBER(comm), NUMBER(from.dso_id), NUMBER(from.id),
                    NUMBER(record->branch.symoff), NUMBER(record->ip), NUMBER(time),
                    NUMBER(record->cpu), NUMBER(to.dso_id), NUMBER(to.id),
                    NUMBER(record->branch.addr_symoff), NUMBER(record->branch.addr), NUMBER(type),
                    NUMBER(false), NUMBER(0), NUMBER(0), NUMBER(0), NUMBER(record->branch.flags));
}

static struct sql_call innermost_call(const struct thread_cursor *cursor)
{
    const GArray *open = cursor->open_calls;
    return open->len > 0 ? g_array_index(open, struct sql_call, open->len - 1)
                         : (struct sql_call){.path = SQL_ID_ROOT_PATH};
}

static void enter_call(struct exporter *exporter, struct thread_cursor *cursor)
{
    const struct call_order_step *step = &cursor->step;
    struct sql_call caller = innermost_call(cursor);
    struct sql_call call = {
        .id = ++exporter->calls,
        .path = sql_ids_call_path(exporter->ids, caller.path, &step->record),
        /* perf's viewer finds a call's callees only if they have the same comm. */
        .comm = caller.comm,
        .sample = step->follows_branch ? cursor->last_sample : 0,
    };
    if (caller.id == 0)
        call.comm =
            sql_ids_comm(exporter->ids, cursor->thread, step->record.comm, MAX(step->time, 0));
    g_array_append_val(cursor->open_calls, call);
}

static void leave_call(struct exporter *exporter, struct thread_cursor *cursor)
{
    const struct logged_sample *record = &cursor->step.record;
    struct sql_call call = innermost_call(cursor);
    g_array_set_size(cursor->open_calls, cursor->open_calls->len - 1);
    struct sql_call caller = innermost_call(cursor);
    unsigned flags = (record->call.call_seen ? 0 : CALL_NOT_SEEN) |
                     (record->call.return_seen ? 0 : RETURN_NOT_SEEN);
    DATABASE_INSERT(exporter->database, "calls", NUMBER(call.id), NUMBER(cursor->thread + 1),
                    NUMBER(call.comm), NUMBER(call.path), NUMBER(MAX(record->call.entry_time, 0)),
                    NUMBER(MAX(record->time, 0)), NUMBER(record->call.taken_branches),
                    NUMBER(call.sample), NUMBER(record->call.return_seen ? cursor->last_sample : 0),
                    NUMBER(caller.path), NUMBER(record->call.jumped ? ENTERED_BY_JUMP : flags),
                    NUMBER(caller.id), NUMBER(record->call.instructions), NUMBER(0));
}

static void write_step(struct exporter *exporter, struct thread_cursor *cursor)
{
    const struct logged_sample *record = &cursor->step.record;
    if (record->kind == LOGGED_BRANCH)
        write_branch(exporter, cursor);
    else if (record->kind == LOGGED_CALL)
        (cursor->step.enters ? enter_call : leave_call)(exporter, cursor);
    else
        DATABASE_INSERT(exporter->database, "gaps", NUMBER(++exporter->gaps),
                        NUMBER(cursor->thread + 1), NUMBER(MAX(record->time, 0)),
                        NUMBER(record->cpu), TEXT(record->gap.reason), NUMBER(record->gap.lost));
}

static bool step_on(struct thread_cursor *cursor)
{
    if (!call_order_next(&cursor->order, &cursor->step))
        return false;
    cursor->time = MAX(cursor->time, cursor->step.time);
    return true;
}

static int compare_cursors(const void *one, const void *other)
{
    const struct thread_cursor *a = one;
    const struct thread_cursor *b = other;
    RETURN_IF_UNEQUAL(a->time, b->time);
    return a->thread - b->thread;
}

static void write_log(struct exporter *exporter, const struct sample_log *log)
{
    int32_t count = row_table_count(&log->threads);
    g_autofree struct thread_cursor *cursors = g_new0(struct thread_cursor, count + 1);
    g_autoptr(GTree) waiting = g_tree_new(compare_cursors);
    for (int32_t i = 0; i < count; i++) {
        cursors[i].thread = i;
        call_order_init(&cursors[i].order, row_table_at(&log->threads, i));
        cursors[i].open_calls = g_array_new(FALSE, FALSE, sizeof(struct sql_call));
        if (step_on(&cursors[i]))
            g_tree_insert(waiting, &cursors[i], NULL);
    }
    while (g_tree_nnodes(waiting) > 0 && !database_has_failed(exporter->database)) {
        struct thread_cursor *cursor = g_tree_node_key(g_tree_node_first(waiting));
        g_tree_remove(waiting, cursor);
        GTreeNode *rival = g_tree_node_first(waiting);
        bool has_more = false;
        do {
            write_step(exporter, cursor);
            has_more = step_on(cursor);
        } while (has_more && (!rival || compare_cursors(cursor, g_tree_node_key(rival)) < 0));
        if (has_more)
            g_tree_insert(waiting, cursor, NULL);
    }
    for (int32_t i = 0; i < count; i++) {
        call_order_clear(&cursors[i].order);
        g_array_unref(cursors[i].open_calls);
    }
}

bool export_sqlite(struct session *session, struct output *output, GError **error)
{
    g_autoptr(Database) database = database_new(error);
    struct sample_log_request request = {"--format sqlite", .all_branches = true};
    g_autoptr(SampleLog) log =
        database ? sample_log_collect(session, &request, output, error) : NULL;
    if (!log || output->failure)
        return log != NULL;
    /* If the daemon has already dropped the capture, only build IDs and addresses are missing. */
    g_autoptr(GPtrArray) profiles = query_unfiltered_profiles(session, NULL) ?: g_ptr_array_new();
    g_autoptr(Profile) profile = profile_merge_all(profiles, error);
    if (!profile)
        return false;
    database_execute(database, SCHEMA_SQL);
    g_autoptr(SqlIds) ids = sql_ids_new(database, log, profile);
    write_log(&(struct exporter){.database = database, .ids = ids}, log);
    database_execute(database, "CREATE INDEX pcpid_idx ON calls (parent_call_path_id);"
                               "CREATE INDEX pid_idx ON calls (parent_id);"
                               "UPDATE comms SET has_calls = 1 WHERE id IN (SELECT comm_id FROM "
                               "calls WHERE id > 0 AND parent_id = 0)");
    return spool_file_check(&log->file, error) && database_copy(database, output, error);
}
