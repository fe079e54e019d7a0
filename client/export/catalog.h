/*
 * The small tables of the SQLite export. Each function gives a row's ID, and inserts the row when
 * it is first asked for, so IDs follow the order of the questions. The main thread.
 */
#pragma once

#include "client/export/database.h"
#include "client/export/history.h"
#include "client/profile/profile.h"

enum {
    CATALOG_HOST = 1,
    CATALOG_BRANCH_EVENT = 1,
    CATALOG_ROOT_PATH = 1,
};

struct catalog_symbol {
    int64_t id;
    int64_t dso_id;
};

typedef struct catalog Catalog;

/* Borrows all three. The profile gives build IDs and link addresses. Thread i gets the ID i + 1. */
Catalog *catalog_new(Database *database, const History *history, const Profile *profile);
void catalog_free(Catalog *catalog);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Catalog, catalog_free)

struct catalog_symbol catalog_symbol(Catalog *catalog, int32_t function);
int64_t catalog_comm(Catalog *catalog, int32_t thread, const char *comm, int64_t time);
int64_t catalog_call_path(Catalog *catalog, int64_t parent, const struct history_record *call);
int64_t catalog_branch_type(Catalog *catalog, unsigned flags);
