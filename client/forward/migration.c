#include "client/forward/migration.h"

#include "client/base/compress.h"
#include "client/base/member.h"
#include "proto/wire.h"

struct capture_key {
    int64_t id;
    int64_t opened;
};

static json_t *read_baseline(struct state *state, struct capture_key key)
{
    g_autoptr(sqlite3_stmt) row =
        state_query(state, "SELECT baseline FROM captures WHERE id = ? AND opened = ?", "ii",
                    key.id, key.opened);
    if (!state_next_row(state, row))
        return NULL;
    g_autoptr(GBytes) bytes = state_bytes(row, 0);
    g_autofree char *text = compress_unpack(bytes);
    return text ? json_loads(text, 0, NULL) : NULL;
}

static GBytes *pack(const json_t *value)
{
    g_autoptr(GString) text = g_string_new(NULL);
    wire_append(text, value);
    return compress_pack(text->str);
}

/* The profile's columns are strings of their numbers, so jansson reads even a large one quickly. */
static void move_profile(struct state *state, struct capture_key key)
{
    g_autoptr(json_t) baseline = read_baseline(state, key);
    const json_t *profile = json_object_get(baseline, "profile");
    if (!json_is_object(profile)) {
        state_note_damage(state);
        return;
    }
    if (!g_str_equal(member_text(json_object_get(baseline, "status"), "state", ""), "closed")) {
        g_autoptr(GBytes) reading = pack(profile);
        state_run(state, "INSERT INTO readings VALUES (NULL, ?, ?, ?)", "iib", key.id, key.opened,
                  reading);
    }
    json_object_del(baseline, "profile");
    g_autoptr(GBytes) rest = pack(baseline);
    state_run(state, "UPDATE captures SET baseline = ? WHERE id = ? AND opened = ?", "bii", rest,
              key.id, key.opened);
}

/* Version 1 kept each capture's profile within its row of `captures`. */
void migration_upgrade(struct state *state)
{
    if (state_first_version(state) != 1)
        return;
    g_autoptr(GArray) keys = g_array_new(false, false, sizeof(struct capture_key));
    g_autoptr(sqlite3_stmt) row = state_query(state, "SELECT id, opened FROM captures", "");
    while (state_next_row(state, row)) {
        struct capture_key key = {sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)};
        g_array_append_val(keys, key);
    }
    for (guint i = 0; i < keys->len; i++)
        move_profile(state, g_array_index(keys, struct capture_key, i));
}
