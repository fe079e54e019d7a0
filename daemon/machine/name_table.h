/*
 * A machine's dsos with their images, and the names of its threads. Each is kept once. A sweep
 * frees those that have no uses and no image, and that no lookup has returned. The machine does the
 * locking.
 */
#pragma once

#include "daemon/machine/dso.h"
#include "daemon/machine/usage.h"

enum {
    NAME_COST = 3 /* of a short name, in units of RESOURCE_MAPPINGS */
};

struct comm {
    struct interned interned;
    struct name name;
};

struct name_table {
    struct usage *usage;
    GHashTable *comms; /* by text */
    GHashTable *dsos;  /* by "BUILD_ID:PATH" */
    struct idle_dsos idle;
    guint names_after_sweep;
};

void name_table_init(struct name_table *names, struct usage *usage);
void name_table_clear(struct name_table *names);

/* These find the name, or else make it. */
struct dso *name_table_intern_dso(struct name_table *names, const char *path, const char *build_id);
struct comm *name_table_intern_comm(struct name_table *names, const char *comm);

/* NULL if there is none. */
struct dso *name_table_find_dso(const struct name_table *names, const char *path,
                                const char *build_id);

/* The dso of this name stays, but the name will make a new one. */
void name_table_hide_dso(struct name_table *names, const char *path, const char *build_id);

/* Frees unused names, if `now` or if their number has more than doubled since the last sweep. */
void name_table_sweep(struct name_table *names, bool now);

/* See machine_list_missed(). */
GPtrArray *name_table_list_missed(const struct name_table *names);
