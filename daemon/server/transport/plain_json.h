/*
 * Reads the JSON that libauxtrace usually sends, several times as fast as jansson does. Plain JSON
 * has no spaces, escapes, fractions or negative numbers, and is ASCII. Any thread may call.
 */
#pragma once

#include <jansson.h>

/*
 * The value that json_loads() would give with JSON_REJECT_DUPLICATES, if the text is a plain
 * object. For any other text, valid or not, it returns NULL.
 */
json_t *plain_json_load(const char *text);
