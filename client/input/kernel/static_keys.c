#include "client/input/kernel/static_keys.h"

#include "client/input/common/cursor.h"

enum {
    ENTRY_BYTES = 16, /* struct jump_entry: distances to the site, its target and its key */
    KEY_FLAGS = 3,
    MAX_TABLE_BYTES = 16 << 20,
};

struct static_key {
    GArray *sites;
    uint32_t opcode;  /* at the first site */
    bool is_flipping; /* it changed at the last poll, when other sites may have lagged */
};

struct static_keys {
    GArray *list;
};

static void clear_key(void *key)
{
    g_array_unref(((struct static_key *)key)->sites);
}

static void add_site(struct static_keys *keys, GHashTable *indexes, uint64_t key, uint64_t site,
                     const struct kcore *kcore)
{
    guint index = GPOINTER_TO_UINT(g_hash_table_lookup(indexes, GSIZE_TO_POINTER(key)));
    if (index == 0) {
        struct static_key new = {g_array_new(false, false, sizeof site), 0, false};
        kcore_read(kcore, site, &new.opcode, sizeof new.opcode);
        g_array_append_val(keys->list, new);
        index = keys->list->len;
        g_hash_table_insert(indexes, GSIZE_TO_POINTER(key), GUINT_TO_POINTER(index));
    }
    g_array_append_val(g_array_index(keys->list, struct static_key, index - 1).sites, site);
}

struct static_keys *static_keys_read(const struct kcore *kcore)
{
    struct static_keys *keys = g_new(struct static_keys, 1);
    keys->list = g_array_new(false, false, sizeof(struct static_key));
    g_array_set_clear_func(keys->list, clear_key);
    const struct kallsyms *kallsyms = kcore_symbols(kcore);
    uint64_t start = kallsyms_bound(kallsyms, "__start___jump_table");
    uint64_t size = kallsyms_bound(kallsyms, "__stop___jump_table") - start;
    g_autofree uint8_t *bytes = size <= MAX_TABLE_BYTES ? g_malloc(size) : NULL;
    if (!bytes || !kcore_read(kcore, start, bytes, size))
        return keys;
    /* The code beyond _etext is freed after boot. */
    uint64_t text_end = kallsyms_bound(kallsyms, "_etext");
    g_autoptr(GHashTable) indexes = g_hash_table_new(NULL, NULL);
    for (uint64_t at = 0; at + ENTRY_BYTES <= size; at += ENTRY_BYTES) {
        struct cursor entry = {.at = bytes + at, .left = ENTRY_BYTES};
        uint64_t site = start + at + (uint64_t)(int32_t)cursor_u32(&entry);
        cursor_skip(&entry, sizeof(uint32_t));
        uint64_t key = (start + at + 2 * sizeof(uint32_t) + cursor_u64(&entry)) | KEY_FLAGS;
        if (site % sizeof(uint32_t) == 0 && (text_end == 0 || site < text_end))
            add_site(keys, indexes, key, site, kcore);
    }
    return keys;
}

void static_keys_free(struct static_keys *keys)
{
    if (!keys)
        return;
    g_array_unref(keys->list);
    g_free(keys);
}

GArray *static_keys_poll(struct static_keys *keys, const struct kcore *kcore)
{
    GArray *sites = g_array_new(false, false, sizeof(uint64_t));
    for (guint i = 0; i < keys->list->len; i++) {
        struct static_key *key = &g_array_index(keys->list, struct static_key, i);
        uint32_t opcode = key->opcode;
        kcore_read(kcore, g_array_index(key->sites, uint64_t, 0), &opcode, sizeof opcode);
        if (key->is_flipping || opcode != key->opcode)
            g_array_append_vals(sites, key->sites->data, key->sites->len);
        key->is_flipping = opcode != key->opcode;
        key->opcode = opcode;
    }
    return sites;
}
