/* Label names as Prometheus and Pyroscope take them. Any thread may call. */
#pragma once

#include <jansson.h>

/*
 * Copies the strings of the JSON object `source` to `labels`. Each name gets the prefix, and _ in
 * place of each byte that is not a letter or digit. A name that is then reserved, or starts with a
 * digit or __, also gets "label_". Names that collide are numbered from _2. Empty values are left
 * out, and so are names that `labels` already has. `reserved` ends with NULL.
 */
void labels_add(json_t *labels, const char *prefix, json_t *source, const char *const *reserved);
