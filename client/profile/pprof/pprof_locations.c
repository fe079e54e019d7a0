#include "client/profile/pprof/pprof_locations.h"

#include "client/base/row_table.h"
#include "client/profile/pprof/protobuf.h"

/* Field numbers of profile.proto. */
enum {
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

#define CUT_NAME "[frames left out]"

struct pprof_mapping {
    const struct profile_image *image;
    const struct profile_segment *segment; /* or NULL */
    int64_t instructions;
    bool has_functions;
    bool has_lines;
};

struct pprof_function {
    uint32_t name;
    uint32_t system_name;
    uint32_t file;
};

struct pprof_locations {
    const struct profile *profile;
    struct pprof_stream *stream;
    GHashTable *names; /* a function's profile_names, by any location in it */
    struct row_table mappings;
    struct row_table functions;
    int32_t *ids; /* by place; 0 for one that no sample has */
    GArray *used_places;
    int64_t *instructions; /* by location */
    int32_t *mapping_ranks;
};

/* -1 for a location in no image. */
static int32_t mapping_of(struct pprof_locations *locations,
                          const struct profile_location *location)
{
    if (location->image < 0)
        return -1;
    const struct profile_image *image = &locations->profile->images[location->image];
    struct pprof_mapping mapping = {.image = image,
                                    .segment = profile_segment_at(image, location->address)};
    return row_table_intern(&locations->mappings, &mapping);
}

static void add_line(struct pprof_locations *locations, const char *name,
                     const struct profile_names *names, const char *srcline)
{
    const char *colon = srcline ? strrchr(srcline, ':') : NULL;
    g_autofree char *file = colon ? g_strndup(srcline, colon - srcline) : g_strdup("");
    struct pprof_function function = {.name = pprof_stream_string(locations->stream, name)};
    /* The mangled name keeps overloads apart. */
    bool is_mangled = names->signature && names->alias_count > 0;
    function.system_name =
        pprof_stream_string(locations->stream, is_mangled ? names->aliases[0] : name);
    function.file = pprof_stream_string(locations->stream, file);
    protobuf_number(locations->stream->inner, LINE_FUNCTION,
                    row_table_intern(&locations->functions, &function) + 1);
    protobuf_number(locations->stream->inner, LINE_NUMBER,
                    colon ? g_ascii_strtoull(colon + 1, NULL, 10) : 0);
    protobuf_embed(locations->stream->message, LOCATION_LINE, locations->stream->inner);
}

static int32_t place_at(const struct pprof_locations *locations, guint rank)
{
    return g_array_index(locations->used_places, int32_t, rank);
}

static const struct profile_location *location_at(const struct pprof_locations *locations,
                                                  guint rank)
{
    static const struct profile_location cut = {
        .image = -1, .address = PROFILE_NO_ADDRESS, .name = CUT_NAME};
    const struct profile *profile = locations->profile;
    int32_t place = place_at(locations, rank);
    return place == pprof_cut_place(profile) ? &cut
                                             : &profile->locations[place % profile->location_count];
}

/* Only the location at which a function starts has its names, so look that up. */
static const struct profile_names *names_of(const struct pprof_locations *locations,
                                            const struct profile_location *location)
{
    static const struct profile_names none;
    return g_hash_table_lookup(locations->names, location) ?: &none;
}

static void write_location(struct pprof_locations *locations, guint rank)
{
    const struct profile_location *location = location_at(locations, rank);
    int32_t mapping = mapping_of(locations, location);
    protobuf_number(locations->stream->message, LOCATION_ID, rank + 1);
    protobuf_number(locations->stream->message, LOCATION_MAPPING,
                    mapping < 0 ? 0 : locations->mapping_ranks[mapping] + 1);
    if (location->address != PROFILE_NO_ADDRESS)
        protobuf_number(locations->stream->message, LOCATION_ADDRESS, location->address);
    bool has_inlined = place_at(locations, rank) < locations->profile->location_count;
    for (size_t i = 0; has_inlined && i < location->inlined_count; i++)
        add_line(locations, location->inlined[i].sym, &location->inlined[i].names,
                 location->inlined[i].srcline);
    add_line(locations, location->name, names_of(locations, location), location->srcline);
    pprof_stream_end_message(locations->stream, PROFILE_LOCATION);
}

static bool is_program(const struct profile_image *image)
{
    const char *name = profile_base_name(image->path);
    return !image->kernel && name[0] != '[' && !strstr(name, ".so");
}

/* pprof takes the first mapping for the main program. */
static int compare_mappings(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    const struct pprof_mapping *a = one;
    const struct pprof_mapping *b = other;
    RETURN_IF_UNEQUAL(is_program(b->image), is_program(a->image));
    RETURN_IF_UNEQUAL(b->instructions, a->instructions);
    RETURN_IF_UNEQUAL(a, b);
    return 0;
}

static void write_mapping(struct pprof_locations *locations, int32_t index)
{
    const struct pprof_mapping *mapping = row_table_at(&locations->mappings, index);
    GString *message = locations->stream->message;
    protobuf_number(message, MAPPING_ID, locations->mapping_ranks[index] + 1);
    if (mapping->segment) {
        protobuf_number(message, MAPPING_START, mapping->segment->address);
        protobuf_number(message, MAPPING_LIMIT, mapping->segment->address + mapping->segment->size);
        protobuf_number(message, MAPPING_OFFSET, mapping->segment->offset);
    }
    protobuf_number(message, MAPPING_FILE,
                    pprof_stream_string(locations->stream, mapping->image->path));
    protobuf_number(message, MAPPING_BUILD_ID,
                    pprof_stream_string(locations->stream, mapping->image->build_id ?: ""));
    protobuf_number(message, MAPPING_HAS_FUNCTIONS, mapping->has_functions);
    protobuf_number(message, MAPPING_HAS_FILES, mapping->has_lines);
    protobuf_number(message, MAPPING_HAS_LINES, mapping->has_lines);
    protobuf_number(message, MAPPING_HAS_INLINED, mapping->has_lines);
    pprof_stream_end_message(locations->stream, PROFILE_MAPPING);
}

static void write_mappings(struct pprof_locations *locations)
{
    const struct profile *profile = locations->profile;
    for (guint i = 0; i < locations->used_places->len; i++) {
        const struct profile_location *location = location_at(locations, i);
        int32_t index = mapping_of(locations, location);
        if (index < 0)
            continue;
        struct pprof_mapping *mapping = row_table_at(&locations->mappings, index);
        mapping->has_functions |= location->sym != NULL;
        mapping->has_lines |= location->srcline != NULL;
    }
    for (int32_t i = 0; i < profile->location_count; i++) {
        int32_t index =
            locations->instructions[i] ? mapping_of(locations, &profile->locations[i]) : -1;
        if (index >= 0)
            ((struct pprof_mapping *)row_table_at(&locations->mappings, index))->instructions +=
                locations->instructions[i];
    }
    int32_t count = row_table_count(&locations->mappings);
    locations->mapping_ranks = row_table_ranks(&locations->mappings, compare_mappings, NULL);
    g_autofree int32_t *order = g_new0(int32_t, count + 1);
    for (int32_t i = 0; i < count; i++)
        order[locations->mapping_ranks[i]] = i;
    for (int32_t i = 0; i < count; i++)
        write_mapping(locations, order[i]);
}

static void write_functions(struct pprof_locations *locations)
{
    for (int32_t i = 0; i < row_table_count(&locations->functions); i++) {
        const struct pprof_function *function = row_table_at(&locations->functions, i);
        protobuf_number(locations->stream->message, FUNCTION_ID, i + 1);
        protobuf_number(locations->stream->message, FUNCTION_NAME, function->name);
        protobuf_number(locations->stream->message, FUNCTION_SYSTEM_NAME, function->system_name);
        protobuf_number(locations->stream->message, FUNCTION_FILE, function->file);
        pprof_stream_end_message(locations->stream, PROFILE_FUNCTION);
    }
}

static guint hash_function(const void *key)
{
    return g_int64_hash(&((const struct profile_location *)key)->start);
}

static gboolean is_same_function(const void *one, const void *other)
{
    const struct profile_location *a = one;
    const struct profile_location *b = other;
    return a->image == b->image && a->start == b->start && a->sym == b->sym;
}

static GHashTable *index_names(const struct profile *profile)
{
    GHashTable *names = g_hash_table_new(hash_function, is_same_function);
    for (int32_t i = 0; i < profile->location_count; i++) {
        if (profile->locations[i].names.signature)
            g_hash_table_insert(names, &profile->locations[i], &profile->locations[i].names);
    }
    return names;
}

struct pprof_locations *pprof_locations_new(const struct profile *profile,
                                            struct pprof_stream *stream)
{
    struct pprof_locations *locations = g_new(struct pprof_locations, 1);
    *locations = (struct pprof_locations){
        .profile = profile,
        .stream = stream,
        .names = index_names(profile),
        .mappings = ROW_TABLE_OF(struct pprof_mapping, instructions),
        .functions = ROW_TABLE_OF_KEYS(struct pprof_function),
        .ids = g_new0(int32_t, pprof_cut_place(profile) + 1),
        .instructions = g_new0(int64_t, profile->location_count + 1),
        .used_places = g_array_new(false, false, sizeof(int32_t)),
    };
    return locations;
}

void pprof_locations_free(struct pprof_locations *locations)
{
    g_free(locations->mapping_ranks);
    g_array_unref(locations->used_places);
    g_free(locations->ids);
    g_free(locations->instructions);
    row_table_clear(&locations->functions);
    row_table_clear(&locations->mappings);
    g_hash_table_unref(locations->names);
    g_free(locations);
}

int32_t pprof_locations_id(struct pprof_locations *locations, int32_t place)
{
    if (locations->ids[place] == 0)
        locations->ids[place] = (int32_t)g_array_append_val(locations->used_places, place)->len;
    return locations->ids[place];
}

void pprof_locations_count(struct pprof_locations *locations, int32_t function,
                           int64_t instructions)
{
    locations->instructions[function] += instructions;
}

void pprof_locations_write(struct pprof_locations *locations)
{
    write_mappings(locations);
    for (guint i = 0; i < locations->used_places->len; i++)
        write_location(locations, i);
    write_functions(locations);
}
