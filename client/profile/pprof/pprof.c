#include "client/profile/pprof/pprof.h"

#include <inttypes.h>

#include "client/base/row_table.h"
#include "client/profile/pprof/pprof_locations.h"
#include "client/profile/pprof/protobuf.h"

/* Field numbers of profile.proto. */
enum {
    VALUE_TYPE = 1,
    VALUE_UNIT,
    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUES,
    SAMPLE_LABEL,
    LABEL_KEY = 1,
    LABEL_TEXT,
};

struct pprof_writer {
    const struct profile *profile;
    const struct pprof_options *options;
    struct pprof_stream *stream;
    struct pprof_locations *locations;
    int32_t *representatives;
    int64_t *shares;
};

static void write_value_type(struct pprof_writer *writer, unsigned field, const char *name,
                             const char *unit)
{
    protobuf_number(writer->stream->message, VALUE_TYPE, pprof_stream_string(writer->stream, name));
    protobuf_number(writer->stream->message, VALUE_UNIT, pprof_stream_string(writer->stream, unit));
    pprof_stream_end_message(writer->stream, field);
}

static void write_header(struct pprof_writer *writer)
{
    write_value_type(writer, PROFILE_SAMPLE_TYPE, "calls", "count");
    write_value_type(writer, PROFILE_SAMPLE_TYPE, "instructions", "count");
    if (writer->options->with_time)
        write_value_type(writer, PROFILE_SAMPLE_TYPE, "cpu", "nanoseconds");
    write_value_type(writer, PROFILE_PERIOD_TYPE, "instructions", "count");
    protobuf_number(writer->stream->top, PROFILE_PERIOD, 1);
    protobuf_number(writer->stream->top, PROFILE_DEFAULT_SAMPLE_TYPE,
                    pprof_stream_string(writer->stream, writer->options->with_time &&
                                                                writer->options->time_is_default
                                                            ? "cpu"
                                                            : "instructions"));
    protobuf_number(writer->stream->top, PROFILE_TIME, writer->options->time_nanos);
    protobuf_number(writer->stream->top, PROFILE_DURATION, writer->options->duration_nanos);
}

static void add_label(struct pprof_writer *writer, GString *labels, const char *key,
                      const char *text)
{
    if (!text || !*text)
        return;
    protobuf_number(writer->stream->inner, LABEL_KEY, pprof_stream_string(writer->stream, key));
    protobuf_number(writer->stream->inner, LABEL_TEXT, pprof_stream_string(writer->stream, text));
    protobuf_embed(labels, SAMPLE_LABEL, writer->stream->inner);
}

/* An ID is written as text, because pprof takes a number for a quantity and drops a zero. */
static void add_id_label(struct pprof_writer *writer, GString *labels, const char *key, int64_t id)
{
    g_autofree char *text = id < 0 ? NULL : g_strdup_printf("%" PRId64, id);
    add_label(writer, labels, key, text);
}

/* A capture's label gets a prefix if its name clashes with a built-in one. */
static void add_own_label(struct pprof_writer *writer, GString *labels, const char *key,
                          const char *text)
{
    static const char *const ours[] = {"capture", "comm", "pid", "tid", NULL};
    g_autofree char *name = g_strconcat(g_strv_contains(ours, key) ? "label_" : "", key, NULL);
    add_label(writer, labels, name, text);
}

static void encode_labels(struct pprof_writer *writer, const struct profile_thread *thread,
                          GString *labels)
{
    g_string_truncate(labels, 0);
    add_label(writer, labels, "comm", thread->comm);
    if (writer->options->only_comm)
        return;
    add_label(writer, labels, "capture", thread->capture);
    const char *service = thread->service;
    for (const char *const *pair = thread->labels; *pair; pair += 2) {
        if (g_str_equal(pair[0], "service_name"))
            service = pair[1];
        else
            add_own_label(writer, labels, pair[0], pair[1]);
    }
    add_label(writer, labels, "service_name", service);
    if (!writer->options->no_thread_ids) {
        add_id_label(writer, labels, "pid", thread->pid);
        add_id_label(writer, labels, "tid", thread->tid);
    }
}

/*
 * The place (see pprof_locations.h) for a function itself, without whatever was inlined at its
 * first instruction.
 */
static int32_t without_inlined(const struct profile *profile, int32_t location)
{
    return location + (profile->locations[location].inlined_count ? profile->location_count : 0);
}

/*
 * pprof names a frame by its location. So if the place is in a function with another name, use the
 * node's own function instead.
 */
static int32_t place_in(const struct profile *profile, const struct profile_node *node,
                        int32_t place)
{
    bool fits =
        place >= 0 && profile->locations[place].name == profile->locations[node->function].name;
    return fits ? place : without_inlined(profile, node->function);
}

/* The callers' location IDs, innermost first: a stack that grows down from the end of `bytes`. */
struct callers {
    char *bytes;
    size_t size;
    int32_t *depths; /* by node: how many callers it has */
    size_t *starts;  /* by depth: offsets in `bytes`, for the current node */
};

static void push_caller(struct pprof_writer *writer, struct callers *callers, int32_t index)
{
    const struct profile *profile = writer->profile;
    const struct profile_node *node = &profile->nodes[index];
    callers->starts[0] = callers->size;
    if (node->parent < 0)
        return;
    int32_t depth = callers->depths[index] = callers->depths[node->parent] + 1;
    int32_t place = place_in(profile, &profile->nodes[node->parent], node->site);
    char id[PROTOBUF_MAX_VARINT];
    size_t length = protobuf_encode_varint(id, pprof_locations_id(writer->locations, place));
    callers->starts[depth] = callers->starts[depth - 1] - length;
    memcpy(callers->bytes + callers->starts[depth], id, length);
}

/* The callers at the depths from `outer` up to `inner`, which is not included. */
static void add_callers(struct pprof_writer *writer, const struct callers *callers, int32_t outer,
                        int32_t inner)
{
    g_string_append_len(writer->stream->inner, callers->bytes + callers->starts[inner],
                        (gssize)(callers->starts[outer] - callers->starts[inner]));
}

static void write_sample(struct pprof_writer *writer, const struct callers *callers,
                         const GString *labels, struct profile_block leaf, int64_t calls,
                         int64_t nanoseconds)
{
    if (calls == 0 && leaf.instructions == 0 && nanoseconds == 0)
        return;
    protobuf_varint(writer->stream->inner, pprof_locations_id(writer->locations, leaf.location));
    int32_t depth = callers->depths[leaf.node];
    int32_t most = writer->options->max_depth;
    if (most > 0 && depth >= most) {
        int32_t each_end = (most - 2) / 2;
        add_callers(writer, callers, depth - each_end, depth);
        protobuf_varint(writer->stream->inner,
                        pprof_locations_id(writer->locations, pprof_cut_place(writer->profile)));
        depth = each_end;
    }
    add_callers(writer, callers, 0, depth);
    protobuf_embed(writer->stream->message, SAMPLE_LOCATIONS, writer->stream->inner);
    protobuf_varint(writer->stream->inner, calls);
    protobuf_varint(writer->stream->inner, leaf.instructions);
    if (writer->options->with_time)
        protobuf_varint(writer->stream->inner, nanoseconds);
    protobuf_embed(writer->stream->message, SAMPLE_VALUES, writer->stream->inner);
    g_string_append_len(writer->stream->message, labels->str, (gssize)labels->len);
    pprof_stream_end_message(writer->stream, PROFILE_SAMPLE);
}

/*
 * Maps each location to a representative of all those that pprof would show identically: the
 * locations of one source line or, with no line, of one function. Code of unknown bounds keeps its
 * addresses, so that pprof can name it from its file.
 */
static int32_t *choose_representatives(const struct profile *profile)
{
    struct line {
        int64_t image;
        uint64_t start;
        const char *sym;
        const char *srcline;
        int64_t within; /* for inlined code, the line that it was inlined at */
        int32_t location;
    };
    g_auto(RowTable) lines = ROW_TABLE_OF(struct line, location);
    int32_t *chosen = g_new0(int32_t, pprof_cut_place(profile) + 1);
    for (int32_t i = 0; i < profile->location_count; i++) {
        const struct profile_location *at = &profile->locations[i];
        struct line line = {at->image, at->start != PROFILE_NO_ADDRESS ? at->start : at->address,
                            at->sym,   at->srcline,
                            -1,        i};
        int32_t index = row_table_intern(&lines, &line);
        for (size_t depth = at->inlined_count; depth-- > 0;) {
            line = (struct line){.sym = at->inlined[depth].sym,
                                 .srcline = at->inlined[depth].srcline,
                                 .within = index,
                                 .location = i};
            index = row_table_intern(&lines, &line);
        }
        /*
         * The rows so far may have been added for a more deeply inlined location, so end with a row
         * of our own.
         */
        line = (struct line){.image = -2, .within = index, .location = i};
        chosen[i] =
            ((struct line *)row_table_at(&lines, row_table_intern(&lines, &line)))->location;
        chosen[profile->location_count + i] = profile->location_count + i;
    }
    return chosen;
}

void pprof_writer_add(struct pprof_writer *writer)
{
    const struct profile *profile = writer->profile;
    size_t size = ((size_t)profile->node_count + 1) * PROTOBUF_MAX_VARINT;
    g_autofree char *bytes = g_malloc(size);
    g_autofree size_t *starts = g_new0(size_t, profile->node_count + 1);
    g_autofree int32_t *depths = g_new0(int32_t, profile->node_count + 1);
    struct callers callers = {bytes, size, depths, starts};
    const int32_t *representatives = writer->representatives;
    int64_t *shares = writer->shares;
    g_autoptr(GString) labels = g_string_new(NULL);
    for (int32_t i = 0, first = 0, end = 0; i < profile->node_count; i++, first = end) {
        const struct profile_node *node = &profile->nodes[i];
        if (i == 0 || node->thread != node[-1].thread)
            encode_labels(writer, &profile->threads[node->thread], labels);
        push_caller(writer, &callers, i);
        int32_t entry = representatives[without_inlined(profile, node->function)];
        shares[entry] = node->instructions;
        for (; end < profile->block_count && profile->blocks[end].node == i; end++) {
            shares[entry] -= profile->blocks[end].instructions;
            shares[representatives[place_in(profile, node, profile->blocks[end].location)]] +=
                profile->blocks[end].instructions;
        }
        pprof_locations_count(writer->locations, node->function, node->instructions);
        int64_t done = shares[entry];
        int64_t time = profile_time_until(node, done);
        write_sample(writer, &callers, labels, (struct profile_block){i, entry, shares[entry]},
                     node->calls, time);
        shares[entry] = 0;
        for (int32_t block = first; block < end; block++) {
            int32_t place =
                representatives[place_in(profile, node, profile->blocks[block].location)];
            int64_t before = time;
            time = profile_time_until(node, done += shares[place]);
            write_sample(writer, &callers, labels, (struct profile_block){i, place, shares[place]},
                         0, time - before);
            shares[place] = 0;
        }
    }
}

struct pprof_writer *pprof_writer_new(const struct profile *profile,
                                      const struct pprof_options *options)
{
    struct pprof_writer *writer = g_new(struct pprof_writer, 1);
    *writer = (struct pprof_writer){
        profile,
        options,
        g_new(struct pprof_stream, 1),
        .representatives = choose_representatives(profile),
        .shares = g_new0(int64_t, pprof_cut_place(profile) + 1),
    };
    pprof_stream_begin(writer->stream);
    writer->locations = pprof_locations_new(profile, writer->stream);
    write_header(writer);
    return writer;
}

GBytes *pprof_writer_finish(struct pprof_writer *writer)
{
    pprof_locations_write(writer->locations);
    pprof_locations_free(writer->locations);
    GBytes *bytes = pprof_stream_finish(writer->stream);
    g_free(writer->stream);
    g_free(writer->representatives);
    g_free(writer->shares);
    g_free(writer);
    return bytes;
}

GBytes *pprof_encode(const struct profile *profile, const struct pprof_options *options)
{
    struct pprof_options own = *options;
    own.with_time &= profile->nanoseconds != 0;
    struct pprof_writer *writer = pprof_writer_new(profile, &own);
    pprof_writer_add(writer);
    return pprof_writer_finish(writer);
}

bool pprof_set_times(struct pprof_options *options, const json_t *statuses)
{
    json_int_t first = INT64_MAX;
    json_int_t last = 0;
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        json_int_t from = 0;
        json_int_t to = 0;
        if (json_unpack(json_array_get(statuses, i), "{s{sI sI}}", "traced_at", "from", &from, "to",
                        &to) != 0)
            continue;
        first = MIN(first, from);
        last = MAX(last, to);
    }
    if (first > last)
        return false;
    options->time_nanos = first;
    options->duration_nanos = last - first;
    return true;
}
