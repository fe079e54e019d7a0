#include "daemon/server/methods/types.h"

#include <string.h>
#include <sys/stat.h>

enum {
    /* The loop reads these, and entries can be chosen so that their hashes collide. */
    MAX_FILTER_ENTRIES = 4096,
    MAX_FILTER_BYTES = 1 << 20, /* in one list */
};

int32_t read_id(struct fields *fields, const char *name, enum need need)
{
    return (int32_t)fields_number(fields, name, need, INT32_MAX);
}

int32_t read_cpu(struct fields *fields, enum need need)
{
    return (int32_t)fields_number(fields, "cpu", need, MACHINE_MAX_CPUS - 1);
}

int64_t read_position(struct fields *fields, enum need need)
{
    int64_t position = fields_number(fields, "position", need, MAX_POSITION);
    return MAX(position, 0);
}

char *read_build_id(struct fields *fields)
{
    const char *text = fields_string(fields, "build_id", OPTIONAL, 128);
    if (!text)
        return NULL;
    if (!*text || text[strspn(text, "0123456789abcdefABCDEF")] != '\0')
        fields_refuse(fields, "build_id", "must be hexadecimal digits");
    return g_ascii_strdown(text, -1);
}

struct capture_entry *read_open_capture(const struct capture_list *captures,
                                        const struct call *call, struct fields *fields)
{
    int64_t id = fields_number(fields, "id", REQUIRED, INT64_MAX);
    return *fields->error ? NULL : capture_list_find_fed(captures, call->peer, id, fields->error);
}

struct capture_entry *read_fed_capture(const struct capture_list *captures, const struct call *call,
                                       struct fields *fields)
{
    struct capture_entry *entry = read_open_capture(captures, call, fields);
    if (entry && capture_settings(entry->capture)->is_saved)
        fields_refuse(fields, "id", "is of a saved capture, which takes only AddSaved");
    return *fields->error ? NULL : entry;
}

bool feed_on_worker(struct capture_list *captures, struct call *call, struct fields *fields,
                    bool (*work)(struct call *call, GError **error))
{
    const struct capture_entry *entry = read_fed_capture(captures, call, fields);
    if (!entry)
        return false;
    call->user_data = entry->capture;
    call_on_worker(call, work, call_conclude);
    return true;
}

struct fields fields_of_feed(const struct call *call, GError **error)
{
    struct fields fields = fields_of(call->parameters, error);
    fields_number(&fields, "id", REQUIRED, INT64_MAX);
    return fields;
}

/* Reading anything but a file could wait for ever. */
static void read_descriptor(const struct call *call, struct fields *bytes, struct blob *blob)
{
    int64_t index = fields_number(bytes, "fd", REQUIRED, WIRE_MAX_FDS - 1);
    int64_t offset = fields_number(bytes, "offset", OPTIONAL, INT64_MAX / 2);
    blob->offset = (uint64_t)MAX(offset, 0);
    blob->size = (uint64_t)fields_number(bytes, "size", REQUIRED, INT64_MAX / 2);
    struct stat status;
    if (index < 0 || index >= call->message->fd_count)
        fields_refuse(bytes, "fd", "no such descriptor came with the call");
    else if (fstat(blob->fd = call->message->fds[index], &status) != 0 || !S_ISREG(status.st_mode))
        fields_refuse(bytes, "fd", "must be a regular file or a memfd");
}

bool read_bytes(const struct call *call, struct fields *fields, const char *name, enum need need,
                struct blob *blob)
{
    struct fields bytes = fields_object(fields, name, need);
    if (!bytes.json)
        return false;
    *blob = (struct blob){.base64 = fields_string(&bytes, "data", OPTIONAL, SIZE_MAX), .fd = -1};
    if (blob->base64)
        blob->size = strlen(blob->base64) / 4 * 3;
    if (blob->base64 && fields_has(&bytes, "fd"))
        fields_refuse(&bytes, "data", "cannot be given together with fd");
    else if (!blob->base64 && !fields_has(&bytes, "fd"))
        fields_refuse(fields, name, "needs data or fd");
    if (fields_has(&bytes, "fd")) {
        read_descriptor(call, &bytes, blob);
    } else {
        fields_number(&bytes, "fd", OPTIONAL, 0);
        if (fields_number(&bytes, "offset", OPTIONAL, INT64_MAX) >= 0)
            fields_refuse(&bytes, "offset", "goes with fd, not with data");
        if (fields_number(&bytes, "size", OPTIONAL, INT64_MAX) >= 0)
            fields_refuse(&bytes, "size", "goes with fd, not with data");
    }
    return fields_finish(&bytes);
}

struct watermarks read_watermarks(struct fields *fields, enum need need)
{
    struct fields object = fields_object(fields, "watermarks", need);
    struct watermarks watermarks = {0};
    watermarks.sideband = fields_number(&object, "sideband", OPTIONAL, INT64_MAX);
    watermarks.trace = fields_number(&object, "trace", OPTIONAL, INT64_MAX);
    struct fields cpus = fields_short_array(&object, "cpus", OPTIONAL, MACHINE_MAX_CPUS);
    while (fields_next(&cpus)) {
        struct fields element = fields_object(&cpus, NULL, REQUIRED);
        struct cpu_watermark own = {.cpu = read_cpu(&element, REQUIRED)};
        own.trace = fields_number(&element, "trace", REQUIRED, INT64_MAX);
        if (!watermarks.cpus)
            watermarks.cpus = g_array_new(false, false, sizeof own);
        g_array_append_val(watermarks.cpus, own);
        fields_finish(&element);
    }
    fields_finish(&object);
    return watermarks;
}

static GHashTable *read_numbers(struct fields *filter, const char *name)
{
    struct fields list = fields_short_array(filter, name, OPTIONAL, MAX_FILTER_ENTRIES);
    GHashTable *set = list.json ? g_hash_table_new(NULL, NULL) : NULL;
    while (fields_next(&list))
        g_hash_table_add(set, GINT_TO_POINTER(read_id(&list, NULL, REQUIRED)));
    return set;
}

static GHashTable *read_texts(struct fields *filter, const char *name)
{
    struct fields list = fields_short_array(filter, name, OPTIONAL, MAX_FILTER_ENTRIES);
    GHashTable *set =
        list.json ? g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) : NULL;
    for (size_t size = 0; fields_next(&list);) {
        const char *text = fields_string(&list, NULL, REQUIRED, MAX_FILTER_BYTES);
        size += text ? strlen(text) : 0;
        if (size > MAX_FILTER_BYTES)
            fields_refuse(filter, name, "may have %d bytes at most", MAX_FILTER_BYTES);
        else if (text)
            g_hash_table_add(set, g_strdup(text));
    }
    return set;
}

struct span_choice read_span(struct fields *fields)
{
    int64_t from = fields_number(fields, "time_from", OPTIONAL, INT64_MAX);
    int64_t to = fields_number(fields, "time_to", OPTIONAL, INT64_MAX);
    int64_t last = fields_number(fields, "last", OPTIONAL, SPAN_OF_ALL);
    if (to >= 0 && to < from)
        fields_refuse(fields, "time_to", "is before time_from");
    if (last == 0)
        fields_refuse(fields, "last", "must be above 0");
    if (last > 0 && (from >= 0 || to >= 0))
        fields_refuse(fields, "last", "cannot be given together with times");
    return (struct span_choice){MAX(last, 0), from >= 0, to >= 0, MAX(from, 0),
                                to >= 0 ? to : INT64_MAX};
}

struct filter read_filter(struct fields *fields, struct span_choice *span)
{
    struct fields object = fields_object(fields, "filter", OPTIONAL);
    struct filter filter = {0};
    filter.pids = read_numbers(&object, "pids");
    filter.tids = read_numbers(&object, "tids");
    filter.cpus = read_numbers(&object, "cpus");
    filter.comms = read_texts(&object, "comms");
    filter.dsos = read_texts(&object, "dsos");
    filter.symbols = read_texts(&object, "symbols");
    GHashTable *inside = read_texts(&object, "inside");
    if (inside) {
        filter.inside = g_new0(struct filter, 1);
        filter.inside->symbols = inside;
    }

    *span = read_span(&object);
    filter.limits_time = span->has_from || span->has_to;
    filter.time_from = span->from;
    filter.time_to = span->to;
    fields_finish(&object);
    return filter;
}

struct naming read_naming(struct fields *fields)
{
    struct fields object = fields_object(fields, "naming", OPTIONAL);
    struct naming naming = {0};
    naming.demangle = fields_bool(&object, "demangle", true);
    naming.srcline = fields_bool(&object, "srcline", false);
    naming.inlined = fields_bool(&object, "inline", false);
    naming.insn = fields_bool(&object, "insn", false);
    naming.disasm = fields_bool(&object, "disasm", false);
    fields_finish(&object);
    return naming;
}

static struct profile_parts read_profile_parts(struct fields *fields)
{
    struct fields object = fields_object(fields, "parts", OPTIONAL);
    struct profile_parts parts = {.blocks = fields_bool(&object, "blocks", false)};
    parts.edges = fields_bool(&object, "edges", false);
    parts.lines = fields_bool(&object, "lines", false);
    parts.time = fields_bool(&object, "time", false);
    fields_finish(&object);
    return parts;
}

static void check_profile_sum(const struct fields *object, const struct profile_sum *sum,
                              struct profile_parts parts)
{
    const char *summary = sum->flat ? "flat" : "min_ppm";
    if (sum->captures && sum->threads == THREADS_APART)
        fields_refuse(object, "captures", "needs threads to be summed too");
    if (sum->captures && parts.edges)
        fields_refuse(object, "captures", "cannot be given together with edges");
    if (sum->flat && sum->min_ppm > 0)
        fields_refuse(object, "min_ppm", "cannot be given together with flat");
    if (profile_sum_is_summary(sum) && sum->sites)
        fields_refuse(object, summary, "cannot be given together with sites");
    if (profile_sum_is_summary(sum) && profile_parts_count_places(parts))
        fields_refuse(object, summary, "cannot be given together with blocks or lines");
    if (sum->weight == WEIGHT_TIME && !parts.time)
        fields_refuse(object, "weight", "needs time among the parts");
}

static struct profile_sum read_profile_sum(struct fields *fields, struct profile_parts parts)
{
    static const char *const groupings[] = {"apart", "by_service", "by_comm", "together", NULL};
    static const char *const weights[] = {"instructions", "time", NULL};
    struct fields object = fields_object(fields, "sum", OPTIONAL);
    struct profile_sum sum = {.is_wanted = object.json != NULL};
    sum.threads = fields_choice(&object, "threads", OPTIONAL, groupings);
    sum.captures = fields_bool(&object, "captures", false);
    sum.flat = fields_bool(&object, "flat", false);
    int64_t min_ppm = fields_number(&object, "min_ppm", OPTIONAL, PROFILE_WHOLE_PPM);
    sum.min_ppm = (uint32_t)MAX(min_ppm, 0);
    sum.weight = fields_choice(&object, "weight", OPTIONAL, weights);
    sum.sites = fields_bool(&object, "sites", !profile_sum_is_summary(&sum));
    check_profile_sum(&object, &sum, parts);
    fields_finish(&object);
    return sum;
}

struct profile_options read_profile_options(struct fields *fields)
{
    struct profile_options options = {.parts = read_profile_parts(fields)};
    options.sum = read_profile_sum(fields, options.parts);
    options.naming = read_naming(fields);
    return options;
}

/* Edges are not counted by calling context. */
void check_profile_filter(struct fields *fields, const struct profile_options *options,
                          const struct filter *filter)
{
    if (filter->inside && options->parts.edges)
        fields_refuse(fields, "parts", "cannot have edges if the filter has inside");
}
