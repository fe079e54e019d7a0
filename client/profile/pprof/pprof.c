#include "client/profile/pprof/pprof.h"

#include <inttypes.h>

#include "client/profile/pprof/pprof_samples.h"
#include "client/profile/pprof/protobuf.h"

/* Field numbers of profile.proto. */
enum {
    VALUE_TYPE = 1,
    VALUE_UNIT,
    SAMPLE_LABEL = 3,
    LABEL_KEY = 1,
    LABEL_TEXT,
};

struct pprof_writer {
    const struct profile *profile;
    const struct pprof_options *options;
    struct pprof_stream stream;
    struct pprof_locations *locations;
    struct pprof_samples *samples;
};

static void write_value_type(struct pprof_writer *writer, unsigned field, const char *name,
                             const char *unit)
{
    protobuf_number(writer->stream.message, VALUE_TYPE, pprof_stream_string(&writer->stream, name));
    protobuf_number(writer->stream.message, VALUE_UNIT, pprof_stream_string(&writer->stream, unit));
    pprof_stream_end_message(&writer->stream, field);
}

static void write_header(struct pprof_writer *writer)
{
    write_value_type(writer, PROFILE_SAMPLE_TYPE, "calls", "count");
    write_value_type(writer, PROFILE_SAMPLE_TYPE, "instructions", "count");
    if (writer->options->with_time)
        write_value_type(writer, PROFILE_SAMPLE_TYPE, "cpu", "nanoseconds");
    write_value_type(writer, PROFILE_PERIOD_TYPE, "instructions", "count");
    protobuf_number(writer->stream.top, PROFILE_PERIOD, 1);
    protobuf_number(writer->stream.top, PROFILE_DEFAULT_SAMPLE_TYPE,
                    pprof_stream_string(&writer->stream, writer->options->with_time &&
                                                                 writer->options->time_is_default
                                                             ? "cpu"
                                                             : "instructions"));
    protobuf_number(writer->stream.top, PROFILE_TIME, writer->options->time_nanos);
    protobuf_number(writer->stream.top, PROFILE_DURATION, writer->options->duration_nanos);
}

static void add_label(struct pprof_writer *writer, GString *labels, const char *key,
                      const char *text)
{
    if (!text || !*text)
        return;
    protobuf_number(writer->stream.inner, LABEL_KEY, pprof_stream_string(&writer->stream, key));
    protobuf_number(writer->stream.inner, LABEL_TEXT, pprof_stream_string(&writer->stream, text));
    protobuf_embed(labels, SAMPLE_LABEL, writer->stream.inner);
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

struct pprof_writer *pprof_writer_new(const struct profile *profile,
                                      const struct pprof_options *options)
{
    struct pprof_writer *writer = g_new(struct pprof_writer, 1);
    writer->profile = profile;
    writer->options = options;
    pprof_stream_begin(&writer->stream);
    writer->locations = pprof_locations_new(profile, &writer->stream);
    writer->samples =
        pprof_samples_new(profile, &writer->stream, writer->locations,
                          (struct sample_shape){options->max_depth, options->with_time});
    write_header(writer);
    return writer;
}

void pprof_writer_add(struct pprof_writer *writer)
{
    const struct profile *profile = writer->profile;
    g_autoptr(GString) labels = g_string_new(NULL);
    for (struct sample_cursor next = {0}; next.node < profile->node_count;) {
        encode_labels(writer, &profile->threads[profile->nodes[next.node].thread], labels);
        pprof_samples_write_thread(writer->samples, labels, &next);
    }
}

void pprof_writer_drain(struct pprof_writer *writer, struct output *output)
{
    output_bytes(output, writer->stream.compressed->str, writer->stream.compressed->len);
    g_string_truncate(writer->stream.compressed, 0);
}

GBytes *pprof_writer_finish(struct pprof_writer *writer)
{
    pprof_samples_free(writer->samples);
    pprof_locations_write(writer->locations);
    pprof_locations_free(writer->locations);
    GBytes *bytes = pprof_stream_finish(&writer->stream);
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
