/* Label names as Prometheus and Pyroscope take them. Any thread may call. */
#pragma once

#include <jansson.h>

/*
 * Copies the strings of one JSON object to another. A name gets the prefix, and _ for each byte
 * that is not a letter or digit; one that would start with a digit or __ gets "label_" too. Empty
 * values are left out, and so are names that are already there.
 */
void labels_add(json_t *labels, const char *prefix, json_t *source);
