#include "client/forward/slices.h"

#include "proto/wire.h"

/* The most that each thing takes in pprof, in bytes and without its strings. */
enum {
    HEADER_WEIGHT = 160,
    SAMPLE_WEIGHT = 76,
    FRAME_WEIGHT = 2, /* an ID below 16,384; a slice cannot hold more locations than that */
    LOCATION_WEIGHT = 32,
    LINE_WEIGHT = 48,
    IMAGE_WEIGHT = 80,
    STRING_WEIGHT = 4,
};

/* A pprof sample: one of a node's blocks, or its calls and the instructions that no block has. */
struct sample {
    int32_t node;
    int32_t block_location; /* or -1 */
    int64_t calls;
    int64_t instructions;
    int64_t nanoseconds;
};

/* The index that a node, location or image of the whole profile has in a slice. */
struct slice_index {
    int64_t slice; /* the number of the slice for which the index holds */
    int32_t index;
};

struct cutter {
    const struct profile *profile;
    int32_t *depths;
    struct slice_index *nodes;
    struct slice_index *locations;
    struct slice_index *images;
    GArray *path; /* scratch for find_missing_path() */

    int64_t number;
    json_t *written;
    json_t *tree;
    int32_t thread;
    struct slice_size size;
    int64_t instructions;
};

static int64_t weigh_text(const char *text)
{
    return text ? STRING_WEIGHT + (int64_t)strlen(text) : 0;
}

static int64_t weigh_location(const struct cutter *cutter, int32_t index)
{
    if (index < 0 || cutter->locations[index].slice == cutter->number)
        return 0;
    const struct profile_location *location = &cutter->profile->locations[index];
    int64_t weight =
        LOCATION_WEIGHT + LINE_WEIGHT + weigh_text(location->name) + weigh_text(location->srcline);
    for (size_t i = 0; i < location->inlined_count; i++)
        weight += LINE_WEIGHT + weigh_text(location->inlined[i].sym) +
                  weigh_text(location->inlined[i].srcline);
    if (location->image >= 0 && cutter->images[location->image].slice != cutter->number) {
        const struct profile_image *image = &cutter->profile->images[location->image];
        weight += IMAGE_WEIGHT * MAX((int64_t)image->segment_count, 1) + weigh_text(image->path) +
                  weigh_text(image->build_id);
    }
    return weight;
}

/* Lists the node and its callers, innermost first, up to the first that the slice already has. */
static void find_missing_path(struct cutter *cutter, int32_t node)
{
    g_array_set_size(cutter->path, 0);
    for (; node >= 0 && cutter->nodes[node].slice != cutter->number;
         node = cutter->profile->nodes[node].parent)
        g_array_append_val(cutter->path, node);
}

static int64_t weigh_sample(const struct cutter *cutter, const struct sample *sample)
{
    return SAMPLE_WEIGHT +
           FRAME_WEIGHT * (int64_t)MIN(cutter->depths[sample->node], SLICE_MOST_DEPTH);
}

/*
 * An upper bound on the weight that the sample would add. A location that it needs twice counts
 * twice.
 */
static int64_t weigh_addition(struct cutter *cutter, const struct sample *sample)
{
    const struct profile *profile = cutter->profile;
    int64_t weight = weigh_sample(cutter, sample) + weigh_location(cutter, sample->block_location) +
                     weigh_text(profile->threads[profile->nodes[sample->node].thread].comm);
    find_missing_path(cutter, sample->node);
    for (guint i = 0; i < cutter->path->len; i++) {
        const struct profile_node *node = &profile->nodes[g_array_index(cutter->path, int32_t, i)];
        weight += weigh_location(cutter, node->function) + weigh_location(cutter, node->site);
    }
    return weight;
}

/* Takes ownership of the value, and returns its index. */
static int32_t append(json_t *object, const char *key, json_t *value)
{
    json_t *list = json_object_get(object, key);
    json_array_append_new(list, value);
    return (int32_t)json_array_size(list) - 1;
}

static json_t *address_or_nothing(uint64_t address)
{
    return address == PROFILE_NO_ADDRESS ? NULL : wire_hex(address);
}

static json_t *add_image(struct cutter *cutter, int64_t index)
{
    if (index < 0)
        return NULL;
    if (cutter->images[index].slice == cutter->number)
        return json_integer(cutter->images[index].index);
    const struct profile_image *image = &cutter->profile->images[index];
    json_t *segments = json_array();
    for (size_t i = 0; i < image->segment_count; i++)
        json_array_append_new(segments,
                              json_pack("{so so so}", "offset", wire_hex(image->segments[i].offset),
                                        "size", wire_hex(image->segments[i].size), "address",
                                        wire_hex(image->segments[i].address)));
    json_t *written = json_pack("{ss ss* sb so}", "path", image->path, "build_id", image->build_id,
                                "kernel", image->kernel, "segments", segments);
    cutter->images[index] =
        (struct slice_index){cutter->number, append(cutter->written, "images", written)};
    return json_integer(cutter->images[index].index);
}

static json_t *add_location(struct cutter *cutter, int32_t index)
{
    if (index < 0)
        return json_integer(-1);
    if (cutter->locations[index].slice == cutter->number)
        return json_integer(cutter->locations[index].index);
    cutter->size.weight += weigh_location(cutter, index);
    const struct profile_location *location = &cutter->profile->locations[index];
    json_t *inlined = location->inlined_count > 0 ? json_array() : NULL;
    for (size_t i = 0; i < location->inlined_count; i++)
        json_array_append_new(inlined, json_pack("{ss ss*}", "sym", location->inlined[i].sym,
                                                 "srcline", location->inlined[i].srcline));
    json_t *written = json_pack(
        "{so* so* so* ss* ss* so*}", "image", add_image(cutter, location->image), "address",
        address_or_nothing(location->address), "start", address_or_nothing(location->start), "sym",
        location->sym, "srcline", location->srcline, "inlined", inlined);
    cutter->locations[index] =
        (struct slice_index){cutter->number, append(cutter->written, "locations", written)};
    return json_integer(cutter->locations[index].index);
}

static void begin_tree(struct cutter *cutter, int32_t index)
{
    const struct profile_thread *thread = &cutter->profile->threads[index];
    cutter->thread = index;
    cutter->tree =
        json_pack("{si ss* ss* s[] s[] s[] s[] s[] s[] s[] s[]}", "tid", index, "comm",
                  thread->comm, "service", thread->service, "parents", "functions", "sites",
                  "calls", "instructions", "block_nodes", "block_locations", "block_instructions");
    if (cutter->profile->nanoseconds != 0)
        json_object_set_new(cutter->tree, "nanoseconds", json_array());
    append(cutter->written, "threads", cutter->tree);
    cutter->size.weight += weigh_text(thread->comm);
}

static void add_node(struct cutter *cutter, int32_t index)
{
    const struct profile_node *node = &cutter->profile->nodes[index];
    json_t *tree = cutter->tree;
    append(tree, "functions", add_location(cutter, node->function));
    append(tree, "sites", add_location(cutter, node->site));
    append(tree, "calls", json_integer(0));
    append(tree, "instructions", json_integer(0));
    if (cutter->profile->nanoseconds != 0)
        append(tree, "nanoseconds", json_integer(0));
    json_t *parent = json_integer(node->parent < 0 ? -1 : cutter->nodes[node->parent].index);
    cutter->nodes[index] = (struct slice_index){cutter->number, append(tree, "parents", parent)};
}

static void add_count(json_t *tree, const char *column, int32_t row, int64_t amount)
{
    json_t *count = json_array_get(json_object_get(tree, column), row);
    json_integer_set(count, json_integer_value(count) + amount);
}

static void add_sample(struct cutter *cutter, const struct sample *sample)
{
    int32_t thread = cutter->profile->nodes[sample->node].thread;
    if (!cutter->tree || thread != cutter->thread)
        begin_tree(cutter, thread);
    find_missing_path(cutter, sample->node);
    for (guint i = cutter->path->len; i-- > 0;)
        add_node(cutter, g_array_index(cutter->path, int32_t, i));
    int32_t row = cutter->nodes[sample->node].index;
    add_count(cutter->tree, "calls", row, sample->calls);
    add_count(cutter->tree, "instructions", row, sample->instructions);
    if (cutter->profile->nanoseconds != 0)
        add_count(cutter->tree, "nanoseconds", row, sample->nanoseconds);
    if (sample->block_location >= 0) {
        append(cutter->tree, "block_nodes", json_integer(row));
        append(cutter->tree, "block_locations", add_location(cutter, sample->block_location));
        append(cutter->tree, "block_instructions", json_integer(sample->instructions));
    }
    cutter->size.weight += weigh_sample(cutter, sample);
    cutter->size.samples++;
    cutter->instructions += sample->instructions;
}

static void begin_slice(struct cutter *cutter)
{
    json_decref(cutter->written);
    cutter->written = json_pack("{s[] s[] s[]}", "images", "locations", "threads");
    cutter->number++;
    cutter->tree = NULL;
    cutter->size = (struct slice_size){.weight = HEADER_WEIGHT};
    cutter->instructions = 0;
}

static GArray *list_samples(const struct profile *profile)
{
    GArray *samples = g_array_new(false, false, sizeof(struct sample));
    for (int32_t node = 0, block = 0; node < profile->node_count; node++) {
        const struct profile_node *whole = &profile->nodes[node];
        struct sample own = {node, -1, whole->calls, whole->instructions, whole->nanoseconds};
        for (; block < profile->block_count && profile->blocks[block].node == node; block++) {
            const struct profile_block *part = &profile->blocks[block];
            own.instructions -= part->instructions;
            int64_t time_left = whole->nanoseconds -
                                profile_time_until(whole, whole->instructions - own.instructions);
            struct sample sample = {node, part->location, 0, part->instructions,
                                    own.nanoseconds - time_left};
            own.nanoseconds = time_left;
            if (part->instructions != 0)
                g_array_append_val(samples, sample);
        }
        if (own.calls != 0 || own.instructions != 0 || own.nanoseconds != 0)
            g_array_append_val(samples, own);
    }
    return samples;
}

static struct cutter cutter_make(const struct profile *profile)
{
    struct cutter cutter = {
        .profile = profile,
        .depths = g_new0(int32_t, profile->node_count + 1),
        .nodes = g_new0(struct slice_index, profile->node_count + 1),
        .locations = g_new0(struct slice_index, profile->location_count + 1),
        .images = g_new0(struct slice_index, profile->image_count + 1),
        .path = g_array_new(false, false, sizeof(int32_t)),
    };
    for (int32_t i = 0; i < profile->node_count; i++)
        cutter.depths[i] =
            1 + (profile->nodes[i].parent < 0 ? 0 : cutter.depths[profile->nodes[i].parent]);
    begin_slice(&cutter);
    return cutter;
}

static void cutter_clear(struct cutter *cutter)
{
    json_decref(cutter->written);
    g_array_unref(cutter->path);
    g_free(cutter->images);
    g_free(cutter->locations);
    g_free(cutter->nodes);
    g_free(cutter->depths);
}

static void hand_over(struct cutter *cutter, slice_handler handler, void *user_data)
{
    if (cutter->size.samples == 0)
        return;
    const char *service = cutter->profile->threads[cutter->thread].service;
    handler(&(struct slice_of_profile){cutter->written, service, cutter->instructions}, user_data);
    begin_slice(cutter);
}

void slices_cut(const struct profile *profile, struct slice_limits limits, slice_handler handler,
                void *user_data)
{
    struct cutter cutter = cutter_make(profile);
    g_autoptr(GArray) samples = list_samples(profile);
    for (guint i = 0; i < samples->len; i++) {
        const struct sample *sample = &g_array_index(samples, struct sample, i);
        const char *service = profile->threads[profile->nodes[sample->node].thread].service;
        int64_t limit = cutter.number == 1 ? limits.first : limits.others;
        if (service != profile->threads[cutter.thread].service ||
            cutter.size.weight + weigh_addition(&cutter, sample) > limit)
            hand_over(&cutter, handler, user_data);
        add_sample(&cutter, sample);
    }
    hand_over(&cutter, handler, user_data);
    cutter_clear(&cutter);
}

struct slice_size slices_measure(const struct profile *profile)
{
    struct cutter cutter = cutter_make(profile);
    g_autoptr(GArray) samples = list_samples(profile);
    for (guint i = 0; i < samples->len; i++)
        add_sample(&cutter, &g_array_index(samples, struct sample, i));
    struct slice_size size = cutter.size;
    cutter_clear(&cutter);
    return size;
}
