#include "client/export/sql_ids.h"

enum {
    GLOBAL_BINDING = 1,
    BRANCH_TYPE_COUNT = 2 * BRANCH_TRACE_END,
};

struct pair {
    int64_t first;
    int64_t second;
};

struct call_path {
    int64_t parent;
    int64_t symbol;
    uint64_t ip;
};

struct sql_ids {
    struct database *database;
    const struct sample_log *log;
    const struct profile *profile;
    GHashTable *locations;          /* the profile's functions: a GPtrArray for each name */
    struct sql_ids_symbol *symbols; /* by function; zero until inserted */
    int64_t symbol_count;
    struct row_table dsos;
    struct row_table comms;
    struct row_table comm_threads;
    struct row_table call_paths;
    bool has_branch_type[BRANCH_TYPE_COUNT];
};

static void insert_threads(struct sql_ids *ids)
{
    const struct row_table *threads = &ids->log->threads;
    for (int32_t first = 0, end = 0; first < row_table_count(threads); first = end) {
        const struct logged_thread *group = row_table_at(threads, 0);
        int32_t leader = -1;
        for (; end < row_table_count(threads) && group[end].pid == group[first].pid; end++) {
            if (leader < 0 && group[end].tid == group[end].pid)
                leader = end;
        }
        for (int32_t i = first; i < end; i++)
            DATABASE_INSERT(ids->database, "threads", NUMBER(i + 1), NUMBER(SQL_ID_HOST),
                            NUMBER(leader + 1), NUMBER(group[i].pid), NUMBER(group[i].tid));
    }
}

struct sql_ids *sql_ids_new(struct database *database, const struct sample_log *log,
                            const struct profile *profile)
{
    struct sql_ids *ids = g_new(struct sql_ids, 1);
    *ids = (struct sql_ids){
        .database = database,
        .log = log,
        .profile = profile,
        .locations =
            g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ptr_array_unref),
        .symbols = g_new0(struct sql_ids_symbol, row_table_count(&log->functions) + 1),
        .dsos = ROW_TABLE_OF_KEYS(const char *),
        .comms = ROW_TABLE_OF_KEYS(struct pair),
        .comm_threads = ROW_TABLE_OF_KEYS(struct pair),
        .call_paths = ROW_TABLE_OF_KEYS(struct call_path),
    };
    for (int32_t i = 0; i < profile->location_count; i++) {
        struct profile_location *location = &profile->locations[i];
        if (!location->sym || location->image < 0 || location->address != location->start)
            continue;
        if (!g_hash_table_contains(ids->locations, location->sym))
            g_hash_table_insert(ids->locations, (void *)location->sym, g_ptr_array_new());
        g_ptr_array_add(g_hash_table_lookup(ids->locations, location->sym), location);
    }
    insert_threads(ids);
    return ids;
}

void sql_ids_free(struct sql_ids *ids)
{
    g_hash_table_unref(ids->locations);
    g_free(ids->symbols);
    row_table_clear(&ids->dsos);
    row_table_clear(&ids->comms);
    row_table_clear(&ids->comm_threads);
    row_table_clear(&ids->call_paths);
    g_free(ids);
}

/* Sets *id to the row's index plus one. True if the row is new. */
static bool enter(struct row_table *table, const void *row, int64_t *id)
{
    int32_t count = row_table_count(table);
    *id = row_table_intern(table, row) + 1;
    return *id > count;
}

static int64_t dso_id(struct sql_ids *ids, const char *path)
{
    int64_t id = 0;
    if (!path || !enter(&ids->dsos, &path, &id))
        return id;
    const char *build_id = NULL;
    for (int32_t i = 0; i < ids->profile->image_count && !build_id; i++) {
        if (g_str_equal(ids->profile->images[i].path, path))
            build_id = ids->profile->images[i].build_id;
    }
    DATABASE_INSERT(ids->database, "dsos", NUMBER(id), NUMBER(SQL_ID_HOST),
                    TEXT(profile_base_name(path)), TEXT(path), TEXT(build_id ?: ""));
    return id;
}

static uint64_t link_address(const struct sql_ids *ids, const struct logged_function *function)
{
    const GPtrArray *namesakes =
        function->sym ? g_hash_table_lookup(ids->locations, function->sym) : NULL;
    for (unsigned i = 0; namesakes && i < namesakes->len; i++) {
        const struct profile_location *location = namesakes->pdata[i];
        if ((location->start & SAMPLE_LOG_PAGE_MASK) == function->start_in_page &&
            g_strcmp0(ids->profile->images[location->image].path, function->dso) == 0)
            return location->start;
    }
    return 0;
}

struct sql_ids_symbol sql_ids_symbol(struct sql_ids *ids, int32_t function)
{
    const struct logged_function *names = row_table_at(&ids->log->functions, function);
    struct sql_ids_symbol *symbol = &ids->symbols[function];
    if (symbol->id == 0 && (names->sym || names->dso)) {
        *symbol = (struct sql_ids_symbol){++ids->symbol_count, dso_id(ids, names->dso)};
        bool has_start = names->start != PROFILE_NO_ADDRESS;
        g_autofree char *unnamed =
            has_start ? profile_name_for_unnamed(names->dso, names->start) : g_strdup("unknown");
        DATABASE_INSERT(ids->database, "symbols", NUMBER(symbol->id), NUMBER(symbol->dso_id),
                        NUMBER(has_start ? names->start : link_address(ids, names)), NUMBER(0),
                        NUMBER(GLOBAL_BINDING), TEXT(names->sym ?: unnamed));
    }
    return *symbol;
}

int64_t sql_ids_comm(struct sql_ids *ids, int32_t thread, const char *comm, int64_t time)
{
    const struct logged_thread *owner = row_table_at(&ids->log->threads, thread);
    int64_t id = 0;
    if (enter(&ids->comms, &(struct pair){owner->pid, (intptr_t)comm}, &id))
        DATABASE_INSERT(ids->database, "comms", NUMBER(id), TEXT(comm ?: "[unknown]"),
                        NUMBER(thread + 1), NUMBER(time), NUMBER(false), NUMBER(false));
    int64_t link = 0;
    if (enter(&ids->comm_threads, &(struct pair){id, thread}, &link))
        DATABASE_INSERT(ids->database, "comm_threads", NUMBER(link), NUMBER(id),
                        NUMBER(thread + 1));
    return id;
}

int64_t sql_ids_call_path(struct sql_ids *ids, int64_t parent, const struct logged_sample *call)
{
    const struct logged_function *names = row_table_at(&ids->log->functions, call->function);
    struct call_path path = {parent, sql_ids_symbol(ids, call->function).id,
                             names->sym || names->start != PROFILE_NO_ADDRESS ? 0 : call->ip};
    int64_t id = 0;
    bool is_new = enter(&ids->call_paths, &path, &id);
    id += SQL_ID_ROOT_PATH;
    if (is_new)
        DATABASE_INSERT(ids->database, "call_paths", NUMBER(id), NUMBER(parent),
                        NUMBER(path.symbol), NUMBER(path.ip));
    return id;
}

static const char *name_of_branch(unsigned flags)
{
    bool returns = flags & BRANCH_RETURN;
    if (flags & BRANCH_SYSCALL)
        return returns ? "return from system call" : "system call";
    if (flags & BRANCH_ASYNC)
        return "hardware interrupt";
    if (flags & BRANCH_INTERRUPT)
        return returns ? "return from interrupt" : "software interrupt";
    if (flags & (BRANCH_CALL | BRANCH_RETURN))
        return returns ? "return" : "call";
    return flags & BRANCH_CONDITIONAL ? "conditional jump" : "unconditional jump";
}

int64_t sql_ids_branch_type(struct sql_ids *ids, unsigned flags)
{
    if (ids->has_branch_type[flags])
        return flags;
    ids->has_branch_type[flags] = true;
    g_autoptr(GString) name = g_string_new(flags & BRANCH_TRACE_BEGIN ? "trace begin / " : "");
    if ((flags & (BRANCH_TRACE_BEGIN - 1)) != BRANCH_ANY || flags == BRANCH_ANY)
        g_string_append_printf(name, "%s / ", name_of_branch(flags));
    if (flags & BRANCH_TRACE_END)
        g_string_append(name, "trace end");
    else
        g_string_truncate(name, name->len - strlen(" / "));
    DATABASE_INSERT(ids->database, "branch_types", NUMBER(flags), TEXT(name->str));
    return flags;
}
