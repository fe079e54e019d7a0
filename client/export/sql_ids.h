/*
 * The small tables of the SQLite export. Each function returns a row's ID, and inserts the row the
 * first time, so IDs are in order of first use. Only the main thread may call.
 */
#pragma once

#include "client/export/database.h"
#include "client/export/sample_log.h"
#include "client/profile/profile.h"

enum {
    SQL_ID_HOST = 1,
    SQL_ID_BRANCH_EVENT = 1,
    SQL_ID_ROOT_PATH = 1,
};

struct sql_ids_symbol {
    int64_t id;
    int64_t dso_id;
};

struct sql_ids;

/*
 * Borrows all three. The profile gives build IDs and addresses as linked. The log's thread i gets
 * the ID i + 1.
 */
struct sql_ids *sql_ids_new(struct database *database, const struct sample_log *log,
                            const struct profile *profile);
void sql_ids_free(struct sql_ids *ids);
typedef struct sql_ids SqlIds;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SqlIds, sql_ids_free)

struct sql_ids_symbol sql_ids_symbol(struct sql_ids *ids, int32_t function);
int64_t sql_ids_comm(struct sql_ids *ids, int32_t thread, const char *comm, int64_t time);
int64_t sql_ids_call_path(struct sql_ids *ids, int64_t parent, const struct logged_sample *call);
int64_t sql_ids_branch_type(struct sql_ids *ids, unsigned flags);
