#include "client/forward/piece.h"

#include <math.h>

#include "client/base/compress.h"
#include "client/forward/canonical.h"
#include "client/forward/pyroscope.h"
#include "client/profile/merger.h"
#include "proto/time_units.h"
#include "proto/wire.h"

enum {
    /* Twice the age at which Pyroscope refuses a profile. */
    TIMES_KEPT_SECONDS = 7200,
    SAFE_AGE_SECONDS = 60,
    SERIES_DIGITS = 15,
};

static char *labels_text(const struct piece *piece)
{
    GString *text = g_string_new(NULL);
    wire_append(text, piece->origin.labels);
    return g_string_free(text, false);
}

static int64_t series_of(const struct piece *piece)
{
    g_autofree char *text = canonical_text(piece->origin.labels);
    g_autofree char *sum = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    sum[SERIES_DIGITS] = '\0';
    return g_ascii_strtoll(sum, NULL, 16);
}

/*
 * Pyroscope counts only one profile of a series in each millisecond. So this moves the piece to the
 * first free millisecond from its time on. The state has the used ones as ranges.
 */
static void claim_time(struct state *state, struct piece *piece)
{
    int64_t series = piece->series = series_of(piece);
    int64_t wanted = piece->origin.time / NANOSECONDS_PER_MILLISECOND;
    int64_t first = wanted;
    int64_t free = wanted;
    for (bool is_used = true; is_used;) {
        g_autoptr(sqlite3_stmt) span = state_query(state,
                                                   "SELECT first, last FROM times WHERE series = ? "
                                                   "AND first <= ? ORDER BY first DESC LIMIT 1",
                                                   "ii", series, free);
        is_used = state_next_row(state, span) && sqlite3_column_int64(span, 1) >= free &&
                  sqlite3_column_int64(span, 1) < INT64_MAX / NANOSECONDS_PER_MILLISECOND - 1;
        if (is_used) {
            first = sqlite3_column_int64(span, 0);
            free = sqlite3_column_int64(span, 1) + 1;
        }
    }
    int64_t now = g_get_real_time() / G_USEC_PER_SEC;
    state_run(state, "DELETE FROM times WHERE used < ?", "i", now - TIMES_KEPT_SECONDS);
    state_run(state, "INSERT OR REPLACE INTO times VALUES (?, ?, ?, ?)", "iiii", series, first,
              free, now);
    if (free != wanted)
        piece->origin.time = free * NANOSECONDS_PER_MILLISECOND;
}

struct piece *piece_new(struct state *state, const struct origin *origin,
                        const struct slice_of_profile *slice)
{
    g_autoptr(GString) text = g_string_new(NULL);
    wire_append(text, slice->profile);
    struct piece *piece = g_new(struct piece, 1);
    *piece = (struct piece){
        .uuid = g_uuid_string_random(),
        .origin = *origin,
        .instructions = slice->instructions,
        .profile = compress_pack(text->str),
        .failed_after = -1,
    };
    piece->origin.labels = json_copy(origin->labels);
    claim_time(state, piece);
    g_autofree char *labels = labels_text(piece);
    state_run(state, "INSERT INTO pieces VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", "ssiiiib",
              piece->uuid, labels, piece->origin.time, origin->duration, piece->instructions,
              origin->taken, piece->profile);
    piece->id = state_last_row_id(state);
    return piece;
}

void piece_load_all(struct state *state, GQueue *pieces)
{
    g_autoptr(sqlite3_stmt) row = state_query(
        state,
        "SELECT id, uuid, labels, time, duration, taken, instructions, profile,"
        " piece IS NOT NULL, since FROM pieces LEFT JOIN doubts ON piece = id ORDER BY taken, id",
        "");
    while (state_next_row(state, row)) {
        struct piece *piece = g_new(struct piece, 1);
        *piece = (struct piece){
            .id = sqlite3_column_int64(row, 0),
            .uuid = g_utf8_make_valid(state_text(row, 1), -1),
            .origin = {json_loads(state_text(row, 2), 0, NULL), sqlite3_column_int64(row, 3),
                       sqlite3_column_int64(row, 4), sqlite3_column_int64(row, 5)},
            .instructions = sqlite3_column_int64(row, 6),
            .profile = state_bytes(row, 7),
            .is_in_doubt = sqlite3_column_int(row, 8),
            .doubted_since = sqlite3_column_int64(row, 9),
            .failed_after = -1,
        };
        g_queue_push_tail(pieces, piece);
        if (json_is_object(piece->origin.labels) && piece->origin.time >= 0)
            piece->series = series_of(piece);
        else
            state_note_damage(state);
    }
}

void piece_free(struct piece *piece)
{
    g_bytes_unref(piece->profile);
    json_decref(piece->origin.labels);
    g_free(piece->uuid);
    g_free(piece);
}

void piece_remove(struct state *state, struct piece *piece)
{
    state_begin(state);
    piece_set_doubt(state, piece, false);
    state_run(state, "DELETE FROM pieces WHERE id = ?", "i", piece->id);
    state_commit(state);
    piece_free(piece);
}

struct profile *piece_read_profile(const struct piece *piece)
{
    g_autofree char *text = compress_unpack(piece->profile);
    g_autoptr(RawProfile) raw =
        text ? raw_profile_new((struct json_span){text, strlen(text)}) : NULL;
    g_autoptr(ProfileMerger) merger = profile_merger_new();
    return raw && profile_merger_add(merger, raw, NULL)
               ? profile_merger_finish(g_steal_pointer(&merger))
               : NULL;
}

void piece_set_doubt(struct state *state, struct piece *piece, bool is_in_doubt)
{
    if (is_in_doubt && !piece->is_in_doubt) {
        piece->doubted_since = g_get_real_time() / G_USEC_PER_SEC;
        state_run(state, "INSERT INTO doubts VALUES (?, ?)", "ii", piece->id, piece->doubted_since);
    } else if (!is_in_doubt && piece->is_in_doubt) {
        state_run(state, "DELETE FROM doubts WHERE piece = ?", "i", piece->id);
    }
    piece->is_in_doubt = is_in_doubt;
}

double piece_age(const struct piece *piece)
{
    return (double)g_get_real_time() / G_USEC_PER_SEC -
           (double)piece->origin.time / NANOSECONDS_PER_SECOND;
}

bool piece_can_redate(const struct piece *piece)
{
    return !piece->is_in_doubt && fabs(piece_age(piece)) > SAFE_AGE_SECONDS;
}

bool piece_must_redate(const struct piece *piece, const struct server_limits *limits)
{
    return piece_can_redate(piece) && server_limits_refuses_age(limits, piece_age(piece));
}

void piece_redate(struct state *state, struct piece *piece)
{
    g_autoptr(GDateTime) traced =
        g_date_time_new_from_unix_utc(piece->origin.time / NANOSECONDS_PER_SECOND);
    g_autofree char *hour = g_date_time_format(traced, "%Y-%m-%dT%HZ");
    if (!json_object_get(piece->origin.labels, PYROSCOPE_TRUE_HOUR_LABEL))
        json_object_set_new(piece->origin.labels, PYROSCOPE_TRUE_HOUR_LABEL, json_string(hour));
    piece->origin.time = unix_nanoseconds_now();
    g_autofree char *labels = labels_text(piece);
    state_begin(state);
    claim_time(state, piece);
    state_run(state, "UPDATE pieces SET labels = ?, time = ? WHERE id = ?", "sii", labels,
              piece->origin.time, piece->id);
    state_commit(state);
}
