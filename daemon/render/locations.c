#include "daemon/render/locations.h"

#include "daemon/names/aliases.h"
#include "daemon/names/resolvers.h"
#include "daemon/render/code_writer.h"
#include "daemon/replay/graph/labels.h"
#include "daemon/replay/stack/places.h"

enum {
    NO_NAMES = -1
};

struct numbered_place {
    const struct dso *dso; /* NULL if nothing was mapped, or if its name is made up */
    struct image *image;
    uint64_t offset; /* NO_OFFSET if there is no image */
    const char *made_up_name;
    uint8_t mode;
    bool privileged;
    uint32_t number;
};

struct locations {
    const struct naming *naming;
    size_t max_size;
    struct arena memory;
    GHashTable *place_set;
    GPtrArray *numbered;
    GArray *place_indexes; /* of int32_t, by number */
    int32_t place_count;   /* that have indexes */
    GHashTable *image_indexes;
    GHashTable *inlined_indexes; /* into the names, by mangled name */
    /* Each holds an open array. */
    struct json_writer images;
    struct json_writer places;
    struct json_writer names;
    int64_t name_count;
    struct code_writer code; /* for `places` */
};

static guint hash_place(const void *pointer)
{
    const struct numbered_place *place = pointer;
    return (guint)(((uintptr_t)place->dso + place->offset) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static gboolean places_equal(const void *left, const void *right)
{
    const struct numbered_place *a = left;
    const struct numbered_place *b = right;
    return a->dso == b->dso && a->offset == b->offset &&
           g_strcmp0(a->made_up_name, b->made_up_name) == 0;
}

static const char *build_id_of(const struct dso *dso, const struct image *image)
{
    return image && image->build_id ? image->build_id : dso->build_id;
}

static uint64_t address_of(const struct numbered_place *place)
{
    return place->offset == NO_OFFSET ? NO_OFFSET
                                      : places_link_address(place->image, place->offset);
}

static const struct symbol *symbol_of(const struct numbered_place *place)
{
    return place->offset == NO_OFFSET ? NULL : image_symbol_at(place->image, place->offset);
}

static guint hash_appearance(const void *pointer)
{
    const struct numbered_place *place = pointer;
    return (place->dso ? g_str_hash(place->dso->base_name) : 0) +
           (guint)(address_of(place) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static gboolean places_are_alike(const void *left, const void *right)
{
    const struct numbered_place *a = left;
    const struct numbered_place *b = right;
    if (a->dso == b->dso || !a->dso || !b->dso)
        return places_equal(a, b);
    if (address_of(a) != address_of(b) || !g_str_equal(a->dso->path.text, b->dso->path.text) ||
        g_strcmp0(build_id_of(a->dso, a->image), build_id_of(b->dso, b->image)) != 0)
        return false;
    const struct symbol *one = symbol_of(a);
    const struct symbol *other = symbol_of(b);
    return one == other || (one && other && one->address == other->address &&
                            g_str_equal(one->name.text, other->name.text));
}

struct locations *locations_new(const struct naming *naming, size_t max_size, bool merges_alike)
{
    struct locations *locations = g_new(struct locations, 1);
    *locations = (struct locations){
        .naming = naming,
        .max_size = max_size,
        .place_set = merges_alike ? g_hash_table_new(hash_appearance, places_are_alike)
                                  : g_hash_table_new(hash_place, places_equal),
        .numbered = g_ptr_array_new(),
        .place_indexes = g_array_new(false, false, sizeof(int32_t)),
        .image_indexes = g_hash_table_new(NULL, NULL),
        .inlined_indexes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .code = {&locations->places, naming},
    };
    g_ptr_array_add(locations->numbered, NULL); /* for NO_PLACE */
    g_array_append_vals(locations->place_indexes, &(int32_t){NO_INDEX}, 1);
    json_writer_begin_array(&locations->images, NULL);
    json_writer_begin_array(&locations->places, NULL);
    json_writer_begin_array(&locations->names, NULL);
    return locations;
}

void locations_free(struct locations *locations)
{
    g_hash_table_unref(locations->place_set);
    g_ptr_array_unref(locations->numbered);
    g_array_unref(locations->place_indexes);
    arena_clear(&locations->memory);
    g_hash_table_unref(locations->image_indexes);
    g_hash_table_unref(locations->inlined_indexes);
    json_writer_clear(&locations->images);
    json_writer_clear(&locations->places);
    json_writer_clear(&locations->names);
    code_writer_clear(&locations->code);
    g_free(locations);
}

static uint32_t number_of(struct locations *locations, struct numbered_place wanted)
{
    struct numbered_place *place = g_hash_table_lookup(locations->place_set, &wanted);
    if (place)
        return place->number;
    place = arena_take(&locations->memory, sizeof *place);
    *place = wanted;
    place->number = locations->numbered->len;
    g_ptr_array_add(locations->numbered, place);
    g_array_append_vals(locations->place_indexes, &(int32_t){NO_INDEX}, 1);
    g_hash_table_add(locations->place_set, place);
    return place->number;
}

uint32_t locations_place(struct locations *locations, const struct dso *dso, uint64_t offset,
                         uint8_t mode, bool privileged)
{
    struct image *image = dso ? dso->image : NULL;
    return number_of(locations, (struct numbered_place){dso, image, image ? offset : NO_OFFSET,
                                                        .mode = mode, .privileged = privileged});
}

uint32_t locations_made_up(struct locations *locations, const char *name)
{
    return number_of(locations, (struct numbered_place){.offset = NO_OFFSET, .made_up_name = name});
}

uint32_t locations_end(const struct locations *locations)
{
    return locations->numbered->len;
}

static void write_image(struct json_writer *json, const struct dso *dso, bool privileged)
{
    const struct image *image = dso->image;
    json_writer_begin_object(json, NULL);
    json_writer_name(json, "path", &dso->path);
    json_writer_text(json, "build_id", build_id_of(dso, image));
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

static G_GNUC_NO_INLINE void write_place(struct locations *locations,
                                         const struct numbered_place *place)
{
    struct json_writer *json = &locations->places;
    if (json->size + locations->names.size > locations->max_size)
        return;
    json_writer_begin_object(json, NULL);
    if (place->made_up_name)
        json_writer_text(json, "sym", place->made_up_name);
    if (place->dso)
        json_writer_number(json, "image",
                           locations_image(locations, place->dso, place->privileged));
    if (place->offset != NO_OFFSET)
        write_code(locations, place->image, place->offset, place->mode);
    json_writer_end_object(json);
}

int32_t locations_index(struct locations *locations, uint32_t place)
{
    int32_t *index = &g_array_index(locations->place_indexes, int32_t, place);
    if (G_UNLIKELY((*index == NO_INDEX) & (place != NO_PLACE))) {
        *index = locations->place_count++;
        write_place(locations, locations->numbered->pdata[place]);
    }
    return *index;
}

/* Code with no symbol may go by the name of an indirect function that it implements. */
static bool may_have_name(const struct locations *locations, const struct numbered_place *place,
                          GHashTable *names)
{
    const struct symbol *symbol = symbol_of(place);
    if (symbol)
        return g_hash_table_contains(names, naming_symbol(locations->naming, symbol)->text);
    g_autoptr(GPtrArray) resolvers = g_ptr_array_new();
    if (place->offset != NO_OFFSET)
        resolvers_of(place->image, place->offset, resolvers);
    return resolvers->len > 0;
}

void locations_add_namesakes(struct locations *locations, const bool *has_run)
{
    const int32_t *indexes = (const void *)locations->place_indexes->data;
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    for (uint32_t place = NO_PLACE + 1; place < locations_end(locations); place++) {
        const struct symbol *symbol =
            indexes[place] == NO_INDEX ? NULL : symbol_of(locations->numbered->pdata[place]);
        if (symbol)
            g_hash_table_add(names, (void *)naming_symbol(locations->naming, symbol)->text);
    }
    for (uint32_t place = NO_PLACE + 1; place < locations_end(locations); place++) {
        if (has_run[place] && may_have_name(locations, locations->numbered->pdata[place], names))
            locations_index(locations, place);
    }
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
