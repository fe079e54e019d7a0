#include "client/live/readings.h"

#include "client/base/compress.h"

enum {
    ASSURED_BYTES = 256 << 10,
    MOST_CHANGES_PER_WHOLE = 4,
};

struct raw_profile *readings_parse(const char *reading, GError **error)
{
    struct raw_profile *profile = raw_profile_new((struct json_span){reading, strlen(reading)});
    if (!profile)
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL,
                    "the daemon's profile is malformed");
    return profile;
}

struct raw_profile *readings_unpack(GBytes *packed, GError **error)
{
    g_autofree char *reading = compress_unpack(packed);
    return readings_parse(reading ?: "", error);
}

void readings_size_add(struct readings_size *size, GBytes *packed, bool is_whole)
{
    if (is_whole)
        *size = (struct readings_size){.whole = g_bytes_get_size(packed)};
    else
        size->changes += g_bytes_get_size(packed);
}

bool readings_are_too_large(struct readings_size size)
{
    return size.changes > ASSURED_BYTES + MOST_CHANGES_PER_WHOLE * size.whole;
}
