#include "client/export/catalog.h"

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

struct catalog {
    Database *database;
    const History *history;
    const Profile *profile;
    GHashTable *locations;          /* the profile's functions: a GPtrArray for each name */
    struct catalog_symbol *symbols; /* by function; zero until inserted */
    int64_t symbol_count;
    Table dsos;
    Table comms;
    Table comm_threads;
    Table call_paths;
    bool has_branch_type[BRANCH_TYPE_COUNT];
};

static void insert_threads(Catalog *catalog)
{
    const Table *threads = &catalog->history->threads;
    for (int32_t first = 0, end = 0; first < table_count(threads); first = end) {
        const struct history_thread *group = table_row(threads, 0);
        int32_t leader = -1;
        for (; end < table_count(threads) && group[end].pid == group[first].pid; end++) {
            if (leader < 0 && group[end].tid == group[end].pid)
                leader = end;
        }
        for (int32_t i = first; i < end; i++)
            DATABASE_INSERT(catalog->database, "threads", NUMBER(i + 1), NUMBER(CATALOG_HOST),
                            NUMBER(leader + 1), NUMBER(group[i].pid), NUMBER(group[i].tid));
    }
}

Catalog *catalog_new(Database *database, const History *history, const Profile *profile)
{
    Catalog *catalog = g_new(Catalog, 1);
    *catalog = (Catalog){
        .database = database,
        .history = history,
        .profile = profile,
        .locations =
            g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ptr_array_unref),
        .symbols = g_new0(struct catalog_symbol, table_count(&history->functions) + 1),
        .dsos = TABLE_OF_KEYS(const char *),
        .comms = TABLE_OF_KEYS(struct pair),
        .comm_threads = TABLE_OF_KEYS(struct pair),
        .call_paths = TABLE_OF_KEYS(struct call_path),
    };
    for (int32_t i = 0; i < profile->location_count; i++) {
        struct profile_location *location = &profile->locations[i];
        if (!location->sym || location->image < 0 || location->address != location->start)
            continue;
        if (!g_hash_table_contains(catalog->locations, location->sym))
            g_hash_table_insert(catalog->locations, (void *)location->sym, g_ptr_array_new());
        g_ptr_array_add(g_hash_table_lookup(catalog->locations, location->sym), location);
    }
    insert_threads(catalog);
    return catalog;
}

void catalog_free(Catalog *catalog)
{
    g_hash_table_unref(catalog->locations);
    g_free(catalog->symbols);
    table_clear(&catalog->dsos);
    table_clear(&catalog->comms);
    table_clear(&catalog->comm_threads);
    table_clear(&catalog->call_paths);
    g_free(catalog);
}

/* Sets *id, from 1. True if the row is new. */
static bool enter(Table *table, const void *row, int64_t *id)
{
    int32_t count = table_count(table);
    *id = table_intern(table, row) + 1;
    return *id > count;
}

static int64_t dso_id(Catalog *catalog, const char *path)
{
    int64_t id = 0;
    if (!path || !enter(&catalog->dsos, &path, &id))
        return id;
    const char *build_id = NULL;
    for (int32_t i = 0; i < catalog->profile->image_count && !build_id; i++) {
        if (g_str_equal(catalog->profile->images[i].path, path))
            build_id = catalog->profile->images[i].build_id;
    }
    DATABASE_INSERT(catalog->database, "dsos", NUMBER(id), NUMBER(CATALOG_HOST),
                    TEXT(profile_base_name(path)), TEXT(path), TEXT(build_id ?: ""));
    return id;
}

static uint64_t link_address(const Catalog *catalog, const struct history_function *function)
{
    const GPtrArray *namesakes =
        function->sym ? g_hash_table_lookup(catalog->locations, function->sym) : NULL;
    for (unsigned i = 0; namesakes && i < namesakes->len; i++) {
        const struct profile_location *location = namesakes->pdata[i];
        if ((location->start & HISTORY_PAGE_MASK) == function->start_in_page &&
            g_strcmp0(catalog->profile->images[location->image].path, function->dso) == 0)
            return location->start;
    }
    return 0;
}

struct catalog_symbol catalog_symbol(Catalog *catalog, int32_t function)
{
    const struct history_function *names = table_row(&catalog->history->functions, function);
    struct catalog_symbol *symbol = &catalog->symbols[function];
    if (symbol->id == 0 && (names->sym || names->dso)) {
        *symbol = (struct catalog_symbol){++catalog->symbol_count, dso_id(catalog, names->dso)};
        bool has_start = names->start != PROFILE_NO_ADDRESS;
        g_autofree char *unnamed =
            has_start ? profile_name_for_unnamed(names->dso, names->start) : g_strdup("unknown");
        DATABASE_INSERT(catalog->database, "symbols", NUMBER(symbol->id), NUMBER(symbol->dso_id),
                        NUMBER(has_start ? names->start : link_address(catalog, names)), NUMBER(0),
                        NUMBER(GLOBAL_BINDING), TEXT(names->sym ?: unnamed));
    }
    return *symbol;
}

int64_t catalog_comm(Catalog *catalog, int32_t thread, const char *comm, int64_t time)
{
    const struct history_thread *owner = table_row(&catalog->history->threads, thread);
    int64_t id = 0;
    if (enter(&catalog->comms, &(struct pair){owner->pid, (intptr_t)comm}, &id))
        DATABASE_INSERT(catalog->database, "comms", NUMBER(id), TEXT(comm ?: "[unknown]"),
                        NUMBER(thread + 1), NUMBER(time), NUMBER(false), NUMBER(false));
    int64_t link = 0;
    if (enter(&catalog->comm_threads, &(struct pair){id, thread}, &link))
        DATABASE_INSERT(catalog->database, "comm_threads", NUMBER(link), NUMBER(id),
                        NUMBER(thread + 1));
    return id;
}

int64_t catalog_call_path(Catalog *catalog, int64_t parent, const struct history_record *call)
{
    const struct history_function *names = table_row(&catalog->history->functions, call->function);
    struct call_path path = {parent, catalog_symbol(catalog, call->function).id,
                             names->sym || names->start != PROFILE_NO_ADDRESS ? 0 : call->ip};
    int64_t id = 0;
    bool is_new = enter(&catalog->call_paths, &path, &id);
    id += CATALOG_ROOT_PATH;
    if (is_new)
        DATABASE_INSERT(catalog->database, "call_paths", NUMBER(id), NUMBER(parent),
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

int64_t catalog_branch_type(Catalog *catalog, unsigned flags)
{
    if (catalog->has_branch_type[flags])
        return flags;
    catalog->has_branch_type[flags] = true;
    g_autoptr(GString) name = g_string_new(flags & BRANCH_TRACE_BEGIN ? "trace begin / " : "");
    if ((flags & (BRANCH_TRACE_BEGIN - 1)) != BRANCH_ANY || flags == BRANCH_ANY)
        g_string_append_printf(name, "%s / ", name_of_branch(flags));
    if (flags & BRANCH_TRACE_END)
        g_string_append(name, "trace end");
    else
        g_string_truncate(name, name->len - strlen(" / "));
    DATABASE_INSERT(catalog->database, "branch_types", NUMBER(flags), TEXT(name->str));
    return flags;
}
