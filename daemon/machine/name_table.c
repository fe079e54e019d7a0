#include "daemon/machine/name_table.h"

#include "daemon/image/registry.h"

#include <stdlib.h>
#include <string.h>

enum {
    LETTERS_PER_UNIT = 32, /* a name is kept in up to four forms */
    FEW_NAMES = 256,
};

/* g_str_hash() would let a client make every name collide. */
static guint hash_text(const void *text)
{
    static _Atomic uint64_t secret;
    if (!secret)
        atomic_compare_exchange_strong(&secret, &(uint64_t){0},
                                       (uint64_t)arc4random() << 32 | arc4random() | 1);
    uint64_t hash = secret;
    for (const unsigned char *at = text; *at; at++) {
        hash = (hash ^ *at) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return (guint)hash;
}

void name_table_init(struct name_table *names, struct usage *usage)
{
    *names = (struct name_table){
        .usage = usage,
        .comms = g_hash_table_new(hash_text, g_str_equal),
        .dsos = g_hash_table_new(hash_text, g_str_equal),
        .idle = {usage->budget, .round = 1},
    };
}

static void start_interned(struct name_table *names, struct interned *interned, const char *key)
{
    size_t length = strlen(key);
    interned->strings = g_string_chunk_new(2 * (length + 1));
    interned->cost = NAME_COST + length / LETTERS_PER_UNIT;
    usage_count(names->usage, RESOURCE_MAPPINGS, (int64_t)interned->cost);
}

static char *key_of_dso(const char *path, const char *build_id)
{
    return g_strconcat(build_id ? build_id : "", ":", path, NULL);
}

struct dso *name_table_find_dso(const struct name_table *names, const char *path,
                                const char *build_id)
{
    g_autofree char *key = key_of_dso(path, build_id);
    return g_hash_table_lookup(names->dsos, key);
}

void name_table_hide_dso(struct name_table *names, const char *path, const char *build_id)
{
    g_autofree char *key = key_of_dso(path, build_id);
    struct dso *dso = g_hash_table_lookup(names->dsos, key);
    g_hash_table_remove(names->dsos, key);
    g_autofree char *hidden = g_strdup_printf("%p", (void *)dso); /* it has no colon */
    g_hash_table_insert(names->dsos, g_string_chunk_insert(dso->interned.strings, hidden), dso);
}

struct dso *name_table_intern_dso(struct name_table *names, const char *path, const char *build_id)
{
    g_autofree char *key = key_of_dso(path, build_id);
    struct dso *dso = g_hash_table_lookup(names->dsos, key);
    if (dso)
        return dso;
    dso = g_new0(struct dso, 1);
    start_interned(names, &dso->interned, key);
    GStringChunk *strings = dso->interned.strings;
    dso->path = name_make(strings, path);
    const char *slash = strrchr(dso->path.text, '/');
    dso->idle_dsos = &names->idle;
    dso->is_trampoline = g_str_equal(path, TRAMPOLINE_PATH);
    dso->base_name = slash ? slash + 1 : dso->path.text;
    dso->build_id = build_id ? g_string_chunk_insert(strings, build_id) : NULL;
    g_hash_table_insert(names->dsos, g_string_chunk_insert(strings, key), dso);
    return dso;
}

struct comm *name_table_intern_comm(struct name_table *names, const char *comm)
{
    struct comm *entry = g_hash_table_lookup(names->comms, comm);
    if (entry)
        return entry;
    entry = g_new0(struct comm, 1);
    start_interned(names, &entry->interned, comm);
    GStringChunk *strings = entry->interned.strings;
    entry->name = name_make(strings, comm);
    g_hash_table_insert(names->comms, g_string_chunk_insert(strings, comm), entry);
    return entry;
}

static void free_outline(void *pointer)
{
    g_autofree struct kept_outline *outline = pointer;
    image_free(outline->image);
}

static void clear_dso(struct name_table *names, struct dso *dso)
{
    if (dso_holds_image(dso))
        registry_release(dso->image, names->usage->budget);
    g_slist_free_full(dso->outlines, free_outline);
    g_free(dso->idle);
    if (dso->poked)
        g_hash_table_unref(dso->poked);
}

static void sweep(struct name_table *names, GHashTable *table, bool all)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, table);
    for (void *value = NULL; g_hash_table_iter_next(&iterator, NULL, &value);) {
        struct interned *interned = value;
        bool has_image = table == names->dsos && ((const struct dso *)value)->image;
        if (!all && (interned->uses > 0 || interned->is_pinned || has_image))
            continue;
        g_hash_table_iter_remove(&iterator);
        if (table == names->dsos)
            clear_dso(names, value);
        usage_count(names->usage, RESOURCE_MAPPINGS, -(int64_t)interned->cost);
        g_string_chunk_free(interned->strings);
        g_free(value);
    }
}

static guint count_names(const struct name_table *names)
{
    return g_hash_table_size(names->dsos) + g_hash_table_size(names->comms);
}

void name_table_sweep(struct name_table *names, bool now)
{
    if (!now && count_names(names) < 2 * names->names_after_sweep + FEW_NAMES)
        return;
    sweep(names, names->dsos, false);
    sweep(names, names->comms, false);
    names->names_after_sweep = count_names(names);
}

void name_table_clear(struct name_table *names)
{
    sweep(names, names->dsos, true);
    sweep(names, names->comms, true);
    g_hash_table_unref(names->dsos);
    g_hash_table_unref(names->comms);
}

static int compare_dsos(const void *left, const void *right)
{
    const struct dso *a = *(const struct dso *const *)left;
    const struct dso *b = *(const struct dso *const *)right;
    int order = strcmp(a->path.text, b->path.text);
    return order ? order : g_strcmp0(a->build_id, b->build_id);
}

GPtrArray *name_table_list_missed(const struct name_table *names)
{
    GPtrArray *missed = g_ptr_array_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, names->dsos);
    for (void *dso = NULL; g_hash_table_iter_next(&iterator, NULL, &dso);) {
        if (((struct dso *)dso)->missed)
            g_ptr_array_add(missed, dso);
    }
    g_ptr_array_sort(missed, compare_dsos);
    return missed;
}
