#include "client/profile/pprof.h"

#include <inttypes.h>
#include <zlib.h>

#include "client/profile/protobuf.h"
#include "client/profile/table.h"

/* The field numbers of profile.proto. */
enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE,
    PROFILE_MAPPING,
    PROFILE_LOCATION,
    PROFILE_FUNCTION,
    PROFILE_STRING,
    PROFILE_TIME = 9,
    PROFILE_DURATION,
    PROFILE_PERIOD_TYPE,
    PROFILE_PERIOD,
    PROFILE_DEFAULT_SAMPLE_TYPE = 14,
    VALUE_TYPE = 1,
    VALUE_UNIT,
    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUES,
    SAMPLE_LABEL,
    LABEL_KEY = 1,
    LABEL_TEXT,
    MAPPING_ID = 1,
    MAPPING_START,
    MAPPING_LIMIT,
    MAPPING_OFFSET,
    MAPPING_FILE,
    MAPPING_BUILD_ID,
    MAPPING_HAS_FUNCTIONS,
    MAPPING_HAS_FILES,
    MAPPING_HAS_LINES,
    MAPPING_HAS_INLINED,
    LOCATION_ID = 1,
    LOCATION_MAPPING,
    LOCATION_ADDRESS,
    LOCATION_LINE,
    LINE_FUNCTION = 1,
    LINE_NUMBER,
    FUNCTION_ID = 1,
    FUNCTION_NAME,
    FUNCTION_SYSTEM_NAME,
    FUNCTION_FILE,
};

enum {
    CHUNK_BYTES = 64 << 10,
    GZIP_WINDOW_BITS = 15 + 16,
    ZLIB_MEMORY_LEVEL = 8,
};

struct mapping {
    const struct profile_image *image;
    const struct profile_segment *segment; /* or NULL */
    int64_t instructions;
    bool has_functions;
    bool has_lines;
};

struct function {
    uint32_t name;
    uint32_t file;
};

struct writer {
    const Profile *profile;
    const struct pprof_options *options;
    z_stream deflater;
    GString *compressed;
    GString *top;     /* fields of Profile that are not yet compressed */
    GString *message; /* one of them */
    GString *inner;   /* a message in that */
    GHashTable *strings;
    Table mappings;
    Table functions;
    bool *used; /* by location */
};

static void compress_top(struct writer *writer, int flush)
{
    z_stream *deflater = &writer->deflater;
    deflater->next_in = (Bytef *)writer->top->str;
    deflater->avail_in = (uInt)writer->top->len;
    do {
        size_t done = writer->compressed->len;
        g_string_set_size(writer->compressed, done + CHUNK_BYTES);
        deflater->next_out = (Bytef *)writer->compressed->str + done;
        deflater->avail_out = CHUNK_BYTES;
        deflate(deflater, flush);
        g_string_truncate(writer->compressed, done + CHUNK_BYTES - deflater->avail_out);
    } while (deflater->avail_out == 0);
    g_string_truncate(writer->top, 0);
}

static void end_message(struct writer *writer, unsigned field)
{
    protobuf_embed(writer->top, field, writer->message);
    if (writer->top->len >= CHUNK_BYTES)
        compress_top(writer, Z_NO_FLUSH);
}

/* Repeated fields may be mixed with others, so a string is written when it is first used. */
static uint32_t string_id(struct writer *writer, const char *text)
{
    void *id = NULL;
    if (!g_hash_table_lookup_extended(writer->strings, text, NULL, &id)) {
        id = GUINT_TO_POINTER(g_hash_table_size(writer->strings));
        g_hash_table_insert(writer->strings, g_strdup(text), id);
        protobuf_bytes(writer->top, PROFILE_STRING, text, strlen(text));
    }
    return GPOINTER_TO_UINT(id);
}

static void write_count_type(struct writer *writer, unsigned field, const char *name)
{
    protobuf_number(writer->message, VALUE_TYPE, string_id(writer, name));
    protobuf_number(writer->message, VALUE_UNIT, string_id(writer, "count"));
    end_message(writer, field);
}

static void write_header(struct writer *writer)
{
    string_id(writer, "");
    write_count_type(writer, PROFILE_SAMPLE_TYPE, "calls");
    write_count_type(writer, PROFILE_SAMPLE_TYPE, "instructions");
    write_count_type(writer, PROFILE_PERIOD_TYPE, "instructions");
    protobuf_number(writer->top, PROFILE_PERIOD, 1);
    protobuf_number(writer->top, PROFILE_DEFAULT_SAMPLE_TYPE, string_id(writer, "instructions"));
    protobuf_number(writer->top, PROFILE_TIME, writer->options->time_nanos);
    protobuf_number(writer->top, PROFILE_DURATION, writer->options->duration_nanos);
}

static void add_label(struct writer *writer, GString *labels, const char *key, const char *text)
{
    if (!text || !*text)
        return;
    protobuf_number(writer->inner, LABEL_KEY, string_id(writer, key));
    protobuf_number(writer->inner, LABEL_TEXT, string_id(writer, text));
    protobuf_embed(labels, SAMPLE_LABEL, writer->inner);
}

/* As text, because pprof takes a numeric label for a quantity, and drops one that is zero. */
static void add_id_label(struct writer *writer, GString *labels, const char *key, int64_t id)
{
    g_autofree char *text = id < 0 ? NULL : g_strdup_printf("%" PRId64, id);
    add_label(writer, labels, key, text);
}

static void encode_labels(struct writer *writer, const struct profile_thread *thread,
                          GString *labels)
{
    g_string_truncate(labels, 0);
    if (!writer->options->no_capture_labels) {
        add_label(writer, labels, "capture", thread->capture);
        for (const char *const *pair = thread->labels; *pair; pair += 2)
            add_label(writer, labels, pair[0], pair[1]);
    }
    add_label(writer, labels, "comm", thread->comm);
    if (!writer->options->no_thread_ids) {
        add_id_label(writer, labels, "pid", thread->pid);
        add_id_label(writer, labels, "tid", thread->tid);
    }
}

/* pprof names a frame by its location, so a place that has another name will not do. */
static int32_t place_in(const Profile *profile, const struct profile_node *node, int32_t place)
{
    bool fits =
        place >= 0 && profile->locations[place].name == profile->locations[node->function].name;
    return fits ? place : node->function;
}

/* The callers' location IDs, innermost first: a stack that grows down from the end of `bytes`. */
struct callers {
    char *bytes;
    size_t size;
    size_t *starts; /* by node */
};

static void push_caller(struct writer *writer, struct callers *callers, int32_t index)
{
    const Profile *profile = writer->profile;
    const struct profile_node *node = &profile->nodes[index];
    callers->starts[index] = callers->size;
    if (node->parent < 0)
        return;
    int32_t place = place_in(profile, &profile->nodes[node->parent], node->site);
    writer->used[place] = true;
    char id[PROTOBUF_MAX_VARINT];
    size_t length = protobuf_encode_varint(id, place + 1);
    callers->starts[index] = callers->starts[node->parent] - length;
    memcpy(callers->bytes + callers->starts[index], id, length);
}

static void write_sample(struct writer *writer, const struct callers *callers,
                         const GString *labels, struct profile_block leaf, int64_t calls)
{
    if (calls == 0 && leaf.instructions == 0)
        return;
    writer->used[leaf.location] = true;
    size_t start = callers->starts[leaf.node];
    protobuf_varint(writer->inner, leaf.location + 1);
    g_string_append_len(writer->inner, callers->bytes + start, (gssize)(callers->size - start));
    protobuf_embed(writer->message, SAMPLE_LOCATIONS, writer->inner);
    protobuf_varint(writer->inner, calls);
    protobuf_varint(writer->inner, leaf.instructions);
    protobuf_embed(writer->message, SAMPLE_VALUES, writer->inner);
    g_string_append_len(writer->message, labels->str, (gssize)labels->len);
    end_message(writer, PROFILE_SAMPLE);
}

/*
 * For each location, one that stands for all that pprof would show alike: those of one line or,
 * with no line, of one function. Code of unknown bounds keeps its addresses, to be named from its
 * file.
 */
static int32_t *choose_representatives(const Profile *profile)
{
    struct line {
        int64_t image;
        uint64_t start;
        const char *sym;
        const char *srcline;
        int64_t within; /* for inlined code, the line that it was inlined at */
        int32_t location;
    };
    g_auto(Table) lines = TABLE_OF(struct line, location);
    int32_t *chosen = g_new0(int32_t, profile->location_count + 1);
    for (int32_t i = 0; i < profile->location_count; i++) {
        const struct profile_location *at = &profile->locations[i];
        struct line line = {at->image, at->start != PROFILE_NO_ADDRESS ? at->start : at->address,
                            at->sym,   at->srcline,
                            -1,        i};
        int32_t index = table_intern(&lines, &line);
        for (size_t depth = at->inlined_count; depth-- > 0;) {
            line = (struct line){.sym = at->inlined[depth].sym,
                                 .srcline = at->inlined[depth].srcline,
                                 .within = index,
                                 .location = i};
            index = table_intern(&lines, &line);
        }
        /* A last row, as those on the way may have been made by locations further in. */
        line = (struct line){.image = -2, .within = index, .location = i};
        chosen[i] = ((struct line *)table_row(&lines, table_intern(&lines, &line)))->location;
    }
    return chosen;
}

static void write_samples(struct writer *writer)
{
    const Profile *profile = writer->profile;
    size_t size = ((size_t)profile->node_count + 1) * PROTOBUF_MAX_VARINT;
    g_autofree char *bytes = g_malloc(size);
    g_autofree size_t *starts = g_new0(size_t, profile->node_count + 1);
    struct callers callers = {bytes, size, starts};
    g_autofree int32_t *representatives = choose_representatives(profile);
    g_autofree int64_t *shares = g_new0(int64_t, profile->location_count + 1);
    g_autoptr(GString) labels = g_string_new(NULL);
    for (int32_t i = 0, first = 0, end = 0; i < profile->node_count; i++, first = end) {
        const struct profile_node *node = &profile->nodes[i];
        if (i == 0 || node->thread != node[-1].thread)
            encode_labels(writer, &profile->threads[node->thread], labels);
        push_caller(writer, &callers, i);
        int32_t entry = representatives[node->function];
        shares[entry] = node->instructions;
        for (; end < profile->block_count && profile->blocks[end].node == i; end++) {
            shares[entry] -= profile->blocks[end].instructions;
            shares[representatives[place_in(profile, node, profile->blocks[end].location)]] +=
                profile->blocks[end].instructions;
        }
        write_sample(writer, &callers, labels, (struct profile_block){i, entry, shares[entry]},
                     node->calls);
        shares[entry] = 0;
        for (int32_t block = first; block < end; block++) {
            int32_t place =
                representatives[place_in(profile, node, profile->blocks[block].location)];
            write_sample(writer, &callers, labels, (struct profile_block){i, place, shares[place]},
                         0);
            shares[place] = 0;
        }
    }
}

/* -1 for a location in no image. */
static int32_t mapping_of(struct writer *writer, const struct profile_location *location)
{
    if (location->image < 0)
        return -1;
    const struct profile_image *image = &writer->profile->images[location->image];
    struct mapping mapping = {.image = image,
                              .segment = profile_segment_at(image, location->address)};
    return table_intern(&writer->mappings, &mapping);
}

static void add_line(struct writer *writer, const char *name, const char *srcline)
{
    const char *colon = srcline ? strrchr(srcline, ':') : NULL;
    g_autofree char *file = colon ? g_strndup(srcline, colon - srcline) : g_strdup("");
    struct function function = {.name = string_id(writer, name)};
    function.file = string_id(writer, file);
    protobuf_number(writer->inner, LINE_FUNCTION, table_intern(&writer->functions, &function) + 1);
    protobuf_number(writer->inner, LINE_NUMBER, colon ? g_ascii_strtoull(colon + 1, NULL, 10) : 0);
    protobuf_embed(writer->message, LOCATION_LINE, writer->inner);
}

static void write_location(struct writer *writer, int32_t index)
{
    const struct profile_location *location = &writer->profile->locations[index];
    int32_t mapping_index = mapping_of(writer, location);
    if (mapping_index >= 0) {
        struct mapping *mapping = table_row(&writer->mappings, mapping_index);
        mapping->has_functions |= location->sym != NULL;
        mapping->has_lines |= location->srcline != NULL;
    }
    protobuf_number(writer->message, LOCATION_ID, index + 1);
    protobuf_number(writer->message, LOCATION_MAPPING, mapping_index + 1);
    if (location->address != PROFILE_NO_ADDRESS)
        protobuf_number(writer->message, LOCATION_ADDRESS, location->address);
    for (size_t i = 0; i < location->inlined_count; i++)
        add_line(writer, location->inlined[i].sym, location->inlined[i].srcline);
    add_line(writer, location->name, location->srcline);
    end_message(writer, PROFILE_LOCATION);
}

static bool is_program(const struct profile_image *image)
{
    const char *name = profile_base_name(image->path);
    return !image->kernel && name[0] != '[' && !strstr(name, ".so");
}

/* pprof takes the first mapping for the main program. */
static int compare_mappings(const void *one, const void *other, void *context G_GNUC_UNUSED)
{
    const struct mapping *a = one;
    const struct mapping *b = other;
    RETURN_IF_UNEQUAL(is_program(b->image), is_program(a->image));
    RETURN_IF_UNEQUAL(b->instructions, a->instructions);
    RETURN_IF_UNEQUAL(a, b);
    return 0;
}

static void write_mapping(struct writer *writer, int32_t index)
{
    const struct mapping *mapping = table_row(&writer->mappings, index);
    GString *message = writer->message;
    protobuf_number(message, MAPPING_ID, index + 1);
    if (mapping->segment) {
        protobuf_number(message, MAPPING_START, mapping->segment->address);
        protobuf_number(message, MAPPING_LIMIT, mapping->segment->address + mapping->segment->size);
        protobuf_number(message, MAPPING_OFFSET, mapping->segment->offset);
    }
    protobuf_number(message, MAPPING_FILE, string_id(writer, mapping->image->path));
    protobuf_number(message, MAPPING_BUILD_ID, string_id(writer, mapping->image->build_id ?: ""));
    protobuf_number(message, MAPPING_HAS_FUNCTIONS, mapping->has_functions);
    protobuf_number(message, MAPPING_HAS_FILES, mapping->has_lines);
    protobuf_number(message, MAPPING_HAS_LINES, mapping->has_lines);
    protobuf_number(message, MAPPING_HAS_INLINED, mapping->has_lines);
    end_message(writer, PROFILE_MAPPING);
}

static void write_mappings(struct writer *writer)
{
    const Profile *profile = writer->profile;
    for (int32_t i = 0; i < profile->node_count; i++) {
        int32_t index = mapping_of(writer, &profile->locations[profile->nodes[i].function]);
        if (index >= 0)
            ((struct mapping *)table_row(&writer->mappings, index))->instructions +=
                profile->nodes[i].instructions;
    }
    int32_t count = table_count(&writer->mappings);
    g_autofree int32_t *ranks = table_ranks(&writer->mappings, compare_mappings, NULL);
    g_autofree int32_t *order = g_new0(int32_t, count + 1);
    for (int32_t i = 0; i < count; i++)
        order[ranks[i]] = i;
    for (int32_t i = 0; i < count; i++)
        write_mapping(writer, order[i]);
}

static void write_functions(struct writer *writer)
{
    for (int32_t i = 0; i < table_count(&writer->functions); i++) {
        const struct function *function = table_row(&writer->functions, i);
        protobuf_number(writer->message, FUNCTION_ID, i + 1);
        protobuf_number(writer->message, FUNCTION_NAME, function->name);
        protobuf_number(writer->message, FUNCTION_SYSTEM_NAME, function->name);
        protobuf_number(writer->message, FUNCTION_FILE, function->file);
        end_message(writer, PROFILE_FUNCTION);
    }
}

GBytes *pprof_encode(const Profile *profile, const struct pprof_options *options)
{
    g_autoptr(GString) top = g_string_new(NULL);
    g_autoptr(GString) message = g_string_new(NULL);
    g_autoptr(GString) inner = g_string_new(NULL);
    g_autoptr(GHashTable) strings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree bool *used = g_new0(bool, profile->location_count + 1);
    struct writer writer = {
        .profile = profile,
        .options = options,
        .compressed = g_string_new(NULL),
        .top = top,
        .message = message,
        .inner = inner,
        .strings = strings,
        .mappings = TABLE_OF(struct mapping, instructions),
        .functions = TABLE_OF_KEYS(struct function),
        .used = used,
    };
    if (deflateInit2(&writer.deflater, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
                     ZLIB_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        g_error("out of memory");
    write_header(&writer);
    write_samples(&writer);
    for (int32_t i = 0; i < profile->location_count; i++) {
        if (used[i])
            write_location(&writer, i);
    }
    write_mappings(&writer);
    write_functions(&writer);
    compress_top(&writer, Z_FINISH);
    deflateEnd(&writer.deflater);
    table_clear(&writer.mappings);
    table_clear(&writer.functions);
    return g_string_free_to_bytes(writer.compressed);
}
