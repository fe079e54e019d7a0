#include "client/profile/pprof/pprof_samples.h"

#include "client/base/row_table.h"
#include "client/profile/pprof/protobuf.h"

/* Field numbers of profile.proto. */
enum {
    SAMPLE_LOCATIONS = 1,
    SAMPLE_VALUES,
};

enum {
    /* For a sample's keys, lengths and values, its leaf, and the frame for those that are cut. */
    SAMPLE_HEAD_BYTES = 8 * PROTOBUF_MAX_VARINT
};

struct pprof_samples {
    const struct profile *profile;
    struct pprof_stream *stream;
    struct pprof_locations *locations;
    struct sample_shape shape;
    int32_t *representatives; /* by place */
    int64_t *shares;          /* by place: the instructions of the node in hand */
};

/*
 * What every sample of the node in hand ends with: its callers' location IDs, innermost first, and
 * then its thread's labels. The IDs are a stack, which grows down from the labels.
 */
struct tail {
    char *labels;
    char *end;
    char **callers; /* by depth: where those of a node at that depth start */
    int32_t depth;
};

struct sample_values {
    int64_t calls;
    int64_t instructions;
    int64_t nanoseconds;
};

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

struct pprof_samples *pprof_samples_new(const struct profile *profile, struct pprof_stream *stream,
                                        struct pprof_locations *locations,
                                        struct sample_shape shape)
{
    struct pprof_samples *samples = g_new(struct pprof_samples, 1);
    *samples = (struct pprof_samples){profile,
                                      stream,
                                      locations,
                                      shape,
                                      choose_representatives(profile),
                                      g_new0(int64_t, pprof_cut_place(profile) + 1)};
    return samples;
}

void pprof_samples_free(struct pprof_samples *samples)
{
    g_free(samples->representatives);
    g_free(samples->shares);
    g_free(samples);
}

static inline char *put_varint(char *at, uint64_t value)
{
    return at + protobuf_encode_varint(at, value);
}

static inline char *put_range(char *at, const char *first, const char *end)
{
    return mempcpy(at, first, (size_t)(end - first));
}

static void push_caller(struct pprof_samples *samples, struct tail *tail, int32_t place)
{
    char id[PROTOBUF_MAX_VARINT];
    size_t length = protobuf_encode_varint(id, pprof_locations_id(samples->locations, place));
    char *start = tail->callers[tail->depth] = tail->callers[tail->depth - 1] - length;
    start[0] = id[0];
    for (size_t i = 1; i < length; i++)
        start[i] = id[i];
}

/* The values come first, so that all that repeats is in one piece for the compressor. */
static void write_sample(struct pprof_samples *samples, const struct tail *tail, int32_t place,
                         struct sample_values values)
{
    if ((values.calls | values.instructions | values.nanoseconds) == 0)
        return;
    uint64_t leaf = pprof_locations_id(samples->locations, place);
    const char *inner = tail->callers[tail->depth];
    const char *inner_end = inner;
    const char *outer = inner;
    uint64_t cut = 0;
    if (G_UNLIKELY(samples->shape.max_depth > 0 && tail->depth >= samples->shape.max_depth)) {
        int32_t each_end = (samples->shape.max_depth - 2) / 2;
        inner_end = tail->callers[tail->depth - each_end];
        outer = tail->callers[each_end];
        cut = pprof_locations_id(samples->locations, pprof_cut_place(samples->profile));
    }
    size_t values_size =
        protobuf_varint_length(values.calls) + protobuf_varint_length(values.instructions) +
        (samples->shape.with_time ? protobuf_varint_length(values.nanoseconds) : 0);
    size_t stack_size = protobuf_varint_length(leaf) + (inner_end - inner) +
                        (cut ? protobuf_varint_length(cut) : 0) + (tail->labels - outer);
    size_t size = 2 + values_size + 1 + protobuf_varint_length(stack_size) + stack_size +
                  (tail->end - tail->labels);

    char *at = pprof_stream_reserve(samples->stream, SAMPLE_HEAD_BYTES + size);
    *at++ = protobuf_bytes_key(PROFILE_SAMPLE);
    at = put_varint(at, size);
    *at++ = protobuf_bytes_key(SAMPLE_VALUES);
    *at++ = (char)values_size;
    at = put_varint(put_varint(at, values.calls), values.instructions);
    if (samples->shape.with_time)
        at = put_varint(at, values.nanoseconds);
    *at++ = protobuf_bytes_key(SAMPLE_LOCATIONS);
    at = put_varint(put_varint(at, stack_size), leaf);
    if (G_UNLIKELY(cut))
        at = put_varint(put_range(at, inner, inner_end), cut);
    pprof_stream_advance(samples->stream, put_range(at, outer, tail->end));
}

/* The blocks are the node's. */
static void write_node(struct pprof_samples *samples, const struct tail *tail,
                       const struct profile_node *node, const struct profile_block *blocks,
                       int32_t block_count)
{
    const struct profile *profile = samples->profile;
    const int32_t *representatives = samples->representatives;
    int64_t *shares = samples->shares;
    int32_t entry = representatives[without_inlined(profile, node->function)];
    shares[entry] = node->instructions;
    for (int32_t i = 0; i < block_count; i++) {
        shares[entry] -= blocks[i].instructions;
        shares[representatives[place_in(profile, node, blocks[i].location)]] +=
            blocks[i].instructions;
    }
    struct sample_values done = {0};
    for (int32_t i = -1; i < block_count; i++) {
        int32_t place =
            i < 0 ? entry : representatives[place_in(profile, node, blocks[i].location)];
        struct sample_values values = {node->calls - done.calls, shares[place], 0};
        if (samples->shape.with_time)
            values.nanoseconds =
                profile_time_until(node, done.instructions + shares[place]) - done.nanoseconds;
        write_sample(samples, tail, place, values);
        done = (struct sample_values){node->calls, done.instructions + values.instructions,
                                      done.nanoseconds + values.nanoseconds};
        shares[place] = 0;
    }
}

/* Returns each node's depth, from the first up to the end of its thread. */
static int32_t *find_depths(const struct profile *profile, int32_t first, int32_t *end,
                            int32_t *deepest)
{
    int32_t *depths = g_new(int32_t, profile->node_count - first);
    const struct profile_node *nodes = profile->nodes;
    for (*end = first; *end < profile->node_count && nodes[*end].thread == nodes[first].thread;
         ++*end) {
        int32_t parent = nodes[*end].parent;
        depths[*end - first] = parent < 0 ? 0 : depths[parent - first] + 1;
        *deepest = MAX(*deepest, depths[*end - first]);
    }
    return depths;
}

void pprof_samples_write_thread(struct pprof_samples *samples, const GString *labels,
                                struct sample_cursor *cursor)
{
    const struct profile *profile = samples->profile;
    int32_t first = cursor->node;
    int32_t deepest = 0;
    g_autofree int32_t *depths = find_depths(profile, first, &cursor->node, &deepest);
    g_autofree char **callers = g_new0(char *, deepest + 1);
    size_t stack_room = ((size_t)deepest + 1) * PROTOBUF_MAX_VARINT;
    g_autofree char *bytes = g_malloc(stack_room + labels->len);
    struct tail tail = {.labels = bytes + stack_room, .callers = callers};
    tail.end = put_range(tail.labels, labels->str, labels->str + labels->len);
    callers[0] = tail.labels;
    for (int32_t i = first; i < cursor->node; i++) {
        const struct profile_node *node = &profile->nodes[i];
        tail.depth = depths[i - first];
        if (node->parent >= 0)
            push_caller(samples, &tail,
                        place_in(profile, &profile->nodes[node->parent], node->site));
        int32_t block = cursor->block;
        while (cursor->block < profile->block_count && profile->blocks[cursor->block].node == i)
            cursor->block++;
        write_node(samples, &tail, node, profile->blocks + block, cursor->block - block);
        pprof_locations_count(samples->locations, node->function, node->instructions);
    }
}
