#include "client/input/snapshot/dumps.h"

#include <inttypes.h>

#include "client/input/file.h"

struct sender {
    Feed *feed;
    const IniFile *index;
    GHashTable *handled; /* the paths of images that were sent or warned of */
};

/* Cores share an image if they dump the same part of a file. */
static char *image_path(const struct dump *dump, const File *file, uint64_t length)
{
    if (!file || (dump->offset == 0 && length == file->size))
        return g_strdup(dump->name);
    return g_strdup_printf("%s@0x%" PRIx64 "+0x%" PRIx64, dump->name, dump->offset, length);
}

static uint64_t usable_length(const struct dump *dump, const File *file)
{
    uint64_t length = dump->length;
    if (file) {
        uint64_t available = file->size - MIN(dump->offset, file->size);
        length = length ? MIN(length, available) : available;
    }
    return MIN(length, UINT64_MAX - dump->address);
}

static bool send_image(struct sender *sender, const struct dump *dump, const File *file,
                       const struct auxtrace_mmap *mmap, GError **error)
{
    if (mmap->length < dump->length)
        input_warn(sender->feed->options,
                   "%s: cut short at offset %" PRIu64 ": the dump should have %" PRIu64 " bytes",
                   file->path, file->size, dump->length);
    struct auxtrace_image image = {
        .path = mmap->path,
        .raw = true,
        .bytes = file_part(file, dump->offset, mmap->length),
    };
    return mmap->length == 0 || feed_image(sender->feed, &image, file->path, NULL, error);
}

/* A dump whose file is missing is still mapped, so that the daemon can name it. */
static bool send_dump(struct sender *sender, const struct dump *dump, int32_t cpu, GError **error)
{
    g_autofree char *location = ini_file_resolve(sender->index, dump->name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(File) file = file_open(location, &failure);
    uint64_t length = usable_length(dump, file);
    g_autofree char *path = image_path(dump, file, length);
    struct auxtrace_sideband record = {
        .type = AUXTRACE_MMAP,
        .pid = AUXTRACE_NONE,
        .tid = AUXTRACE_NONE,
        .cpu = cpu,
        .mmap = {.address = dump->address, .length = length, .path = path},
    };
    if (g_hash_table_add(sender->handled, g_strdup(path))) {
        if (!file)
            input_warn(sender->feed->options, "%s", failure->message);
        else if (!send_image(sender, dump, file, &record.mmap, error))
            return false;
    }
    return length == 0 || feed_sideband(sender->feed, &record, error);
}

static bool is_wanted(const Device *device, const GArray *units)
{
    for (guint i = 0; device->class == DEVICE_CORE && i < units->len; i++) {
        if (g_array_index(units, struct auxtrace_unit, i).cpu == device->cpu)
            return true;
    }
    return device->class == DEVICE_MEMORY;
}

bool dumps_send(Feed *feed, const IniFile *index, const GPtrArray *devices, const GArray *units,
                GError **error)
{
    g_autoptr(GHashTable) handled = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct sender sender = {feed, index, handled};
    /* Backwards: where dumps overlap the first listed wins, but in the daemon the last sent. */
    for (guint i = devices->len; i-- > 0;) {
        const Device *device = devices->pdata[i];
        if (!is_wanted(device, units))
            continue;
        for (guint j = device->dumps->len; j-- > 0;) {
            const struct dump *dump = &g_array_index(device->dumps, struct dump, j);
            if (!send_dump(&sender, dump, device->cpu, error))
                return false;
        }
    }
    return true;
}
