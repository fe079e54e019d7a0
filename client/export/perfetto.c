/*
 * Every call, in Perfetto's protobuf format: a packet for each end of a slice. Each thread is one
 * sequence of packets, whose first sets a default track and a clock that counts from the packet
 * before. So a packet needs only a short time, and the numbers of an interned name and category.
 *
 * The importer keeps the file's order among equal times, and an end closes the innermost slice.
 */
#include <inttypes.h>

#include "client/base/terminal.h"
#include "client/export/formats.h"
#include "client/export/slices.h"
#include "client/profile/pprof/protobuf.h"

/* The numbers of fields, by message. */
enum {
    TRACE_PACKET = 1,

    PACKET_CLOCK_SNAPSHOT = 6,
    PACKET_TIMESTAMP = 8,
    PACKET_SEQUENCE_ID = 10,
    PACKET_TRACK_EVENT = 11,
    PACKET_INTERNED_DATA = 12,
    PACKET_SEQUENCE_FLAGS = 13,
    PACKET_DEFAULTS = 59,
    PACKET_TRACK_DESCRIPTOR = 60,
    PACKET_FIRST_ON_SEQUENCE = 87,

    DEFAULTS_TRACK_EVENT = 11,
    DEFAULTS_CLOCK_ID = 58,
    EVENT_DEFAULTS_TRACK_UUID = 11,

    SNAPSHOT_CLOCKS = 1,
    SNAPSHOT_PRIMARY_CLOCK = 2,
    SNAPSHOT_CLOCK_ID = 1,
    SNAPSHOT_CLOCK_TIMESTAMP = 2,
    SNAPSHOT_CLOCK_IS_INCREMENTAL = 3,

    TRACK_UUID = 1,
    TRACK_PROCESS = 3,
    TRACK_THREAD = 4,
    PROCESS_PID = 1,
    PROCESS_NAME = 6,
    THREAD_PID = 1,
    THREAD_TID = 2,
    THREAD_NAME = 5,

    EVENT_CATEGORY_IIDS = 3,
    EVENT_TYPE = 9,
    EVENT_NAME_IID = 10,

    INTERNED_CATEGORIES = 1,
    INTERNED_NAMES = 2,
    INTERNED_IID = 1,
    INTERNED_TEXT = 2,
};

/* The values of some. */
enum {
    STATE_CLEARED = 1,
    NEEDS_STATE = 2,
    TYPE_SLICE_BEGIN = 1,
    TYPE_SLICE_END = 2,
    BOOT_CLOCK = 6,
    SEQUENCE_CLOCK = 64, /* the first ID that each sequence may define for itself */
};

enum {
    /* A slice that the importer dropped would leave its end to close another. */
    MAX_CALL_DEPTH = PERFETTO_MAX_DEPTH - 2, /* which leaves room for a wait in a gap */
};

/* A thread's track has the number of its sequence, and a process's has its ID plus this. */
#define FIRST_PROCESS_UUID (UINT64_C(1) << 32)

struct perfetto {
    const struct slices *slices;
    struct output *output;
    /* Messages in the making, from the outside in. They are empty between packets. */
    GString *packet;
    GString *field;
    GString *inner;
    bool has_made_up_process;
    int64_t too_deep;

    /* Of the sequence that is being written. */
    uint32_t sequence;
    int64_t time;
    GHashTable *name_iids; /* by the name's address */
    unsigned category_iids[SLICE_KIND_COUNT][SLICE_MARK_SETS];
    unsigned categories;
};

static void add_text(GString *message, unsigned field, const char *text)
{
    protobuf_bytes(message, field, text, strlen(text));
}

static void write_packet(struct perfetto *perfetto, unsigned flags)
{
    GString *packet = perfetto->packet;
    protobuf_number(packet, PACKET_SEQUENCE_ID, perfetto->sequence);
    protobuf_number(packet, PACKET_SEQUENCE_FLAGS, flags);
    char head[1 + PROTOBUF_MAX_VARINT] = {protobuf_bytes_key(TRACE_PACKET)};
    output_bytes(perfetto->output, head, 1 + protobuf_encode_varint(head + 1, packet->len));
    output_bytes(perfetto->output, packet->str, packet->len);
    g_string_truncate(packet, 0);
}

static void add_clock(struct perfetto *perfetto, unsigned id)
{
    protobuf_number(perfetto->inner, SNAPSHOT_CLOCK_ID, id);
    protobuf_present_number(perfetto->inner, SNAPSHOT_CLOCK_TIMESTAMP, perfetto->time);
    protobuf_number(perfetto->inner, SNAPSHOT_CLOCK_IS_INCREMENTAL, id == SEQUENCE_CLOCK);
    protobuf_embed(perfetto->field, SNAPSHOT_CLOCKS, perfetto->inner);
}

static void begin_sequence(struct perfetto *perfetto)
{
    perfetto->sequence++;
    perfetto->time = perfetto->slices->origin;
    g_hash_table_remove_all(perfetto->name_iids);
    memset(perfetto->category_iids, 0, sizeof perfetto->category_iids);
    perfetto->categories = 0;

    protobuf_number(perfetto->packet, PACKET_FIRST_ON_SEQUENCE, true);
    protobuf_number(perfetto->inner, EVENT_DEFAULTS_TRACK_UUID, perfetto->sequence);
    protobuf_embed(perfetto->field, DEFAULTS_TRACK_EVENT, perfetto->inner);
    protobuf_number(perfetto->field, DEFAULTS_CLOCK_ID, SEQUENCE_CLOCK);
    protobuf_embed(perfetto->packet, PACKET_DEFAULTS, perfetto->field);
    add_clock(perfetto, BOOT_CLOCK);
    add_clock(perfetto, SEQUENCE_CLOCK);
    protobuf_number(perfetto->field, SNAPSHOT_PRIMARY_CLOCK, BOOT_CLOCK);
    protobuf_embed(perfetto->packet, PACKET_CLOCK_SNAPSHOT, perfetto->field);
    write_packet(perfetto, STATE_CLEARED);
}

/* The innermost message describes the process or the thread. */
static void write_track(struct perfetto *perfetto, uint64_t uuid, unsigned field)
{
    protobuf_number(perfetto->field, TRACK_UUID, uuid);
    protobuf_embed(perfetto->field, field, perfetto->inner);
    protobuf_embed(perfetto->packet, PACKET_TRACK_DESCRIPTOR, perfetto->field);
    write_packet(perfetto, NEEDS_STATE);
}

static void write_process(struct perfetto *perfetto, int64_t pid, const char *name)
{
    protobuf_number(perfetto->inner, PROCESS_PID, pid);
    add_text(perfetto->inner, PROCESS_NAME, name);
    write_track(perfetto, FIRST_PROCESS_UUID + pid, TRACK_PROCESS);
}

static void intern(struct perfetto *perfetto, unsigned table, unsigned iid, const char *text)
{
    protobuf_number(perfetto->inner, INTERNED_IID, iid);
    add_text(perfetto->inner, INTERNED_TEXT, text);
    protobuf_embed(perfetto->field, table, perfetto->inner);
}

static unsigned name_iid(struct perfetto *perfetto, const char *name)
{
    unsigned iid = GPOINTER_TO_UINT(g_hash_table_lookup(perfetto->name_iids, name));
    if (iid == 0) {
        iid = g_hash_table_size(perfetto->name_iids) + 1;
        g_hash_table_insert(perfetto->name_iids, (char *)name, GUINT_TO_POINTER(iid));
        intern(perfetto, INTERNED_NAMES, iid, name);
    }
    return iid;
}

/* Most calls are whole and not measured. Those get 0, for no category, which saves two bytes. */
static unsigned category_iid(struct perfetto *perfetto, const struct slice_edge *edge)
{
    if (edge->marks == 0 && (edge->kind == SLICE_INTERPOLATED || edge->kind == SLICE_COUNTED))
        return 0;
    unsigned *iid = &perfetto->category_iids[edge->kind][edge->marks];
    if (*iid == 0) {
        *iid = ++perfetto->categories;
        g_autofree char *text =
            g_strconcat(slice_kind_text(edge->kind), slice_marks_text(edge->marks), NULL);
        intern(perfetto, INTERNED_CATEGORIES, *iid, text);
    }
    return *iid;
}

static void write_event(const struct slice_edge *edge, void *user_data)
{
    struct perfetto *perfetto = user_data;
    if (slice_is_call(edge) && edge->depth >= MAX_CALL_DEPTH) {
        perfetto->too_deep += edge->begins;
        return;
    }
    protobuf_present_number(perfetto->packet, PACKET_TIMESTAMP, edge->time - perfetto->time);
    perfetto->time = edge->time;
    if (edge->begins) {
        unsigned category = category_iid(perfetto, edge);
        unsigned name = name_iid(perfetto, edge->name);
        if (perfetto->field->len > 0)
            protobuf_embed(perfetto->packet, PACKET_INTERNED_DATA, perfetto->field);
        protobuf_number(perfetto->field, EVENT_CATEGORY_IIDS, category);
        protobuf_number(perfetto->field, EVENT_NAME_IID, name);
    }
    protobuf_number(perfetto->field, EVENT_TYPE, edge->begins ? TYPE_SLICE_BEGIN : TYPE_SLICE_END);
    protobuf_embed(perfetto->packet, PACKET_TRACK_EVENT, perfetto->field);
    write_packet(perfetto, NEEDS_STATE);
}

static void write_thread(struct perfetto *perfetto, int32_t index)
{
    begin_sequence(perfetto);
    struct slice_track track = slices_track(perfetto->slices, index);
    if (track.pid == track.tid) {
        write_process(perfetto, track.pid, track.name);
    } else if (track.pid == SLICES_FIRST_MADE_UP_ID && !perfetto->has_made_up_process) {
        write_process(perfetto, track.pid, SLICES_MADE_UP_PROCESS);
        perfetto->has_made_up_process = true;
    }
    protobuf_number(perfetto->inner, THREAD_PID, track.pid);
    protobuf_number(perfetto->inner, THREAD_TID, track.tid);
    add_text(perfetto->inner, THREAD_NAME, track.name);
    write_track(perfetto, perfetto->sequence, TRACK_THREAD);
    g_free(track.name);
    slices_walk(perfetto->slices, index, perfetto->output, write_event, perfetto);
}

bool export_perfetto(struct session *session, struct output *output, GError **error)
{
    struct sample_log_request request = {"--format perfetto", .waits = true};
    g_autoptr(SampleLog) log = sample_log_collect(session, &request, output, error);
    if (!log)
        return false;
    const struct export_options *own = session->options->own;
    g_auto(Slices) slices = {0};
    slices_init(&slices, log, own->clock);

    g_autoptr(GString) packet = g_string_new(NULL);
    g_autoptr(GString) field = g_string_new(NULL);
    g_autoptr(GString) inner = g_string_new(NULL);
    g_autoptr(GHashTable) name_iids = g_hash_table_new(NULL, NULL);
    struct perfetto perfetto = {&slices, output, packet, field, inner, .name_iids = name_iids};
    for (int32_t i = 0; i < row_table_count(&log->threads); i++)
        write_thread(&perfetto, i);
    if (perfetto.too_deep > 0)
        terminal_say("%" PRId64 " calls are left out, as Perfetto cannot show more than %d levels",
                     perfetto.too_deep, MAX_CALL_DEPTH);
    return spool_file_check(&log->file, error);
}
