#include "client/profile/profile.h"

#include <inttypes.h>
#include <string.h>

void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    g_free(profile->images);
    g_free(profile->locations);
    g_free(profile->threads);
    g_free(profile->nodes);
    g_free(profile->blocks);
    g_free(profile->hidden);
    g_string_chunk_free(profile->strings);
    g_ptr_array_unref(profile->allocations);
    g_free(profile);
}

int64_t profile_time_until(const struct profile_node *node, int64_t instructions)
{
    if (instructions >= node->instructions)
        return node->nanoseconds;
    return instructions <= 0
               ? 0
               : (int64_t)((__int128)node->nanoseconds * instructions / node->instructions);
}

const char *profile_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && slash[1] ? slash + 1 : path;
}

char *profile_name_for_unnamed(const char *path, uint64_t start)
{
    const char *name = path ? profile_base_name(path) : "unknown";
    if (path && start != PROFILE_NO_ADDRESS)
        return g_strdup_printf("%s+0x%" PRIx64, name, start);
    return name[0] == '[' ? g_strdup(name) : g_strdup_printf("[%s]", name);
}

const struct profile_segment *profile_segment_at(const struct profile_image *image,
                                                 uint64_t address)
{
    for (size_t i = 0; i < image->segment_count; i++) {
        if (address - image->segments[i].address < image->segments[i].size)
            return &image->segments[i];
    }
    return NULL;
}
