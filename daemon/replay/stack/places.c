#include "daemon/replay/stack/places.h"

const struct function *place_function(const struct place *place)
{
    const struct image *image = place_image(place);
    return image ? image_function_at(image, place->offset) : NULL;
}

bool place_starts_function(const struct place *place)
{
    const struct function *function = place_function(place);
    return function && function->offset == place->offset;
}

bool places_share_mapping(const struct place *a, const struct place *b)
{
    return a->dso == b->dso && a->ip - a->offset == b->ip - b->offset;
}

bool places_share_function(const struct place *a, const struct place *b)
{
    const struct function *function =
        places_share_mapping(a, b) && a->symbol == b->symbol ? place_function(a) : NULL;
    return function && b->offset - function->offset < function->size;
}

uint64_t places_link_address(const struct image *image, uint64_t offset)
{
    const struct segment *segment = image_segment_at(image, offset);
    return segment ? offset - segment->offset + segment->address : offset;
}
