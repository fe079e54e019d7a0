/* What the bounds of functions say about places in code. Any thread may call. */
#pragma once

#include "daemon/flow/flow.h"
#include "daemon/image/functions.h"

/* The function that the place is in, or NULL if its bounds are not known. */
const struct function *place_function(const struct place *place);

bool place_starts_function(const struct place *place);

/* Whether both are in one file, mapped at one address. */
bool places_share_mapping(const struct place *a, const struct place *b);

/* Whether both are known to be in one function. */
bool places_share_function(const struct place *a, const struct place *b);

/* The address of the code at the offset, as it was linked. With no code there, the offset. */
uint64_t places_link_address(const struct image *image, uint64_t offset);
