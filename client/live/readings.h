/*
 * For keeping a capture's readings (poll_result.h). A whole reading and those after it add up to
 * all that the capture has counted. Any thread may call.
 */
#pragma once

#include "client/profile/raw_profile.h"

/* NULL, with the error set, if the JSON is malformed. */
struct raw_profile *readings_parse(const char *reading, GError **error);

/* The same, for one that has been through compress_pack(). */
struct raw_profile *readings_unpack(GBytes *packed, GError **error);

/* What a whole reading takes when it is packed, and what those after it take. */
struct readings_size {
    size_t whole;
    size_t changes;
};

void readings_size_add(struct readings_size *size, GBytes *packed, bool is_whole);

/*
 * Whether it is time to replace them all with a whole reading. That is rare enough to cost about as
 * much as the changes did, and keeps their size within a multiple of the daemon's profile.
 */
bool readings_are_too_large(struct readings_size size);
