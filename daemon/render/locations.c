#include "daemon/render/locations.h"

#include "daemon/names/aliases.h"
#include "daemon/render/code_writer.h"
#include "daemon/replay/graph/thread_profile.h"
#include "daemon/replay/stack/places.h"

enum {
    NO_NAMES = -1
};

struct locations {
    const struct naming *naming;
    size_t max_size;
    GHashTable *image_indexes;
    GHashTable *place_indexes;
    GHashTable *inlined_indexes; /* into the names, by mangled name */
    /* Each holds an open array. */
    struct json_writer images;
    struct json_writer places;
    struct json_writer names;
    int64_t name_count;
    struct code_writer code; /* for `places` */
};

struct place_key {
    const struct dso *dso;
    uint64_t offset;
};

static guint hash_place(const void *pointer)
{
    const struct place_key *key = pointer;
    return (guint)(((uintptr_t)key->dso + key->offset) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static gboolean places_equal(const void *left, const void *right)
{
    const struct place_key *a = left;
    const struct place_key *b = right;
    return a->dso == b->dso && a->offset == b->offset;
}

struct locations *locations_new(const struct naming *naming, size_t max_size)
{
    struct locations *locations = g_new(struct locations, 1);
    *locations = (struct locations){
        .naming = naming,
        .max_size = max_size,
        .image_indexes = g_hash_table_new(NULL, NULL),
        .place_indexes = g_hash_table_new_full(hash_place, places_equal, g_free, NULL),
        .inlined_indexes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .code = {&locations->places, naming},
    };
    json_writer_begin_array(&locations->images, NULL);
    json_writer_begin_array(&locations->places, NULL);
    json_writer_begin_array(&locations->names, NULL);
    return locations;
}

void locations_free(struct locations *locations)
{
    g_hash_table_unref(locations->image_indexes);
    g_hash_table_unref(locations->place_indexes);
    g_hash_table_unref(locations->inlined_indexes);
    json_writer_clear(&locations->images);
    json_writer_clear(&locations->places);
    json_writer_clear(&locations->names);
    code_writer_clear(&locations->code);
    g_free(locations);
}

static void write_image(struct json_writer *json, const struct dso *dso, bool privileged)
{
    const struct image *image = dso->image;
    json_writer_begin_object(json, NULL);
    json_writer_name(json, "path", &dso->path);
    json_writer_text(json, "build_id", image && image->build_id ? image->build_id : dso->build_id);
    json_writer_bool(json, "kernel", privileged);
    json_writer_begin_array(json, "segments");
    for (guint i = 0; image && i < image->segments->len; i++) {
        const struct segment *segment = &g_array_index(image->segments, struct segment, i);
        json_writer_begin_object(json, NULL);
        json_writer_address(json, "offset", segment->offset);
        json_writer_address(json, "size", segment->size);
        json_writer_address(json, "address", segment->address);
        json_writer_end_object(json);
    }
    json_writer_end_array(json);
    json_writer_end_object(json);
}

int64_t locations_image(struct locations *locations, const struct dso *dso, bool privileged)
{
    void *index = NULL;
    if (g_hash_table_lookup_extended(locations->image_indexes, dso, NULL, &index))
        return GPOINTER_TO_INT(index);
    guint count = g_hash_table_size(locations->image_indexes);
    g_hash_table_insert(locations->image_indexes, (void *)dso, GUINT_TO_POINTER(count));
    write_image(&locations->images, dso, privileged);
    return count;
}

/* Frees the aliases, and returns their index. NULL gives NO_NAMES. */
static int64_t add_names(struct locations *locations, struct aliases *aliases)
{
    struct json_writer *json = &locations->names;
    if (!aliases)
        return NO_NAMES;
    json_writer_begin_object(json, NULL);
    if (aliases->signature)
        json_writer_text(json, "signature", aliases->signature);
    json_writer_begin_array(json, "aliases");
    for (guint i = 0; i < aliases->names->len; i++)
        json_writer_text(json, NULL, aliases->names->pdata[i]);
    json_writer_end_array(json);
    json_writer_end_object(json);
    aliases_free(aliases);
    return locations->name_count++;
}

static void refer_to_names(struct locations *locations, int64_t index)
{
    if (index != NO_NAMES)
        json_writer_number(&locations->places, "names", index);
}

static int64_t names_of_inlined(struct locations *locations, struct image *image, const char *name)
{
    void *index = NULL;
    if (!g_hash_table_lookup_extended(locations->inlined_indexes, name, NULL, &index)) {
        index = GINT_TO_POINTER(add_names(locations, aliases_of_inlined(image, name)));
        g_hash_table_insert(locations->inlined_indexes, g_strdup(name), index);
    }
    return GPOINTER_TO_INT(index);
}

struct inlined_in {
    struct locations *locations;
    struct image *image;
};

/* The frame's name is still mangled here, because aliases are looked up by that name. */
static void write_inlined(const struct source_frame *frame, void *user_data)
{
    const struct inlined_in *in = user_data;
    struct locations *locations = in->locations;
    const char *name = frame->function;
    int64_t names = name ? names_of_inlined(locations, in->image, name) : NO_NAMES;
    g_autofree char *readable =
        name && locations->naming->demangle ? demangling_of_text(in->image, name) : NULL;
    code_writer_source_frame(&locations->places,
                             &(struct source_frame){readable ? readable : name, frame->line});
    refer_to_names(locations, names);
}

static void write_lines(struct locations *locations, const struct code_point *point)
{
    struct naming mangled = *locations->naming;
    mangled.demangle = false;
    code_details_find(&locations->code.details, &mangled, point);
    code_writer_lines(&locations->code, write_inlined,
                      &(struct inlined_in){locations, point->image});
}

/* Adds what the image knows of the offset to the open object. */
static void write_code(struct locations *locations, struct image *image, uint64_t offset,
                       uint8_t mode)
{
    struct json_writer *json = &locations->places;
    uint64_t address = places_link_address(image, offset);
    json_writer_address(json, "address", address);
    const struct symbol *symbol = image_symbol_at(image, offset);
    if (symbol) {
        json_writer_name(json, "sym", naming_symbol(locations->naming, symbol));
        json_writer_address(json, "start", symbol->address);
    }
    const struct function *function = image_function_at(image, offset);
    if (function && function->offset == offset)
        refer_to_names(locations, add_names(locations, aliases_of_function(image, offset)));
    if (function && !symbol)
        json_writer_address(json, "start", places_link_address(image, function->offset));
    write_lines(locations, &(struct code_point){image, offset, address, mode, CODE_FRAME, false});
}

int64_t locations_place(struct locations *locations, const struct dso *dso, uint64_t offset,
                        uint8_t mode, bool privileged)
{
    struct image *image = dso ? dso->image : NULL;
    struct place_key key = {dso, image ? offset : NO_OFFSET};
    void *index = NULL;
    if (g_hash_table_lookup_extended(locations->place_indexes, &key, NULL, &index))
        return GPOINTER_TO_INT(index);
    guint count = g_hash_table_size(locations->place_indexes);
    g_hash_table_insert(locations->place_indexes, g_memdup2(&key, sizeof key),
                        GUINT_TO_POINTER(count));
    if (locations->places.size + locations->names.size > locations->max_size)
        return count;
    json_writer_begin_object(&locations->places, NULL);
    if (dso)
        json_writer_number(&locations->places, "image",
                           locations_image(locations, dso, privileged));
    if (image && offset != NO_OFFSET)
        write_code(locations, image, offset, mode);
    json_writer_end_object(&locations->places);
    return count;
}

void locations_write(struct locations *locations, struct json_writer *json)
{
    json_writer_end_array(&locations->images);
    json_writer_end_array(&locations->places);
    json_writer_end_array(&locations->names);
    json_writer_move(json, "images", &locations->images);
    json_writer_move(json, "locations", &locations->places);
    json_writer_move(json, "names", &locations->names);
}
