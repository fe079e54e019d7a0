#include "client/input/perf/header.h"

#include <inttypes.h>
#include <linux/perf_event.h>
#include <sys/stat.h>

#define MAGIC "PERFILE2"

enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    START_BYTES = 512, /* for the header, or the magic of another format */
    TAR_MAGIC_OFFSET = 257,
    SECTION_BYTES = 16,
    MAX_SECTION_BYTES = 64 << 20,
};

static struct perf_section take_section(struct cursor *cursor)
{
    uint64_t offset = cursor_u64(cursor);
    return (struct perf_section){.offset = offset, .size = cursor_u64(cursor)};
}

static struct cursor read_section(struct file *file, struct perf_section section)
{
    return file_read(file, section.offset, MIN(section.size, MAX_SECTION_BYTES));
}

bool perf_header_check_magic(const char *path, struct cursor start, GError **error)
{
    static const struct {
        const char *magic;
        const char *cause;
    } others[] = {
        {"2ELIFREP", "recorded on a big-endian machine: that byte order is not supported"},
        {"PERFFILE", "version 1 of the perf.data format, which is older than CoreSight trace"},
        {"SIMPLEPERF", "a report by simpleperf, not its recording"},
        {"\177ELF", "an ELF file, not a perf.data recording: give programs with --symfs"},
        {"BZh", "compressed with bzip2: unpack it first"},
        {"PK\3\4", "a zip archive: unpack it first"},
    };
    if (cursor_starts_with(start, MAGIC))
        return true;
    if (start.left == 0)
        return file_refuse(path, error, "the input is empty");
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
        if (cursor_starts_with(start, others[i].magic))
            return file_refuse(path, error, "%s", others[i].cause);
    }
    cursor_skip(&start, TAR_MAGIC_OFFSET);
    if (cursor_starts_with(start, "ustar"))
        return file_refuse(path, error, "a tar archive: unpack it first");
    return file_refuse(path, error,
                       "not a perf.data file or a snapshot directory: there is no " MAGIC
                       " at offset 0");
}

bool perf_header_is_pipe(struct cursor start)
{
    return cursor_starts_with(cursor_take(&start, MAGIC_BYTES), MAGIC) &&
           cursor_u64(&start) == PERF_PIPE_HEADER_BYTES;
}

/* An entry is a perf_event_attr of any length, then the section that lists the event's IDs. */
static bool read_attributes(struct perf_events *events, struct file *file,
                            struct perf_section table, uint64_t entry_size, GError **error)
{
    if (entry_size < PERF_ATTR_SIZE_VER0 + SECTION_BYTES || entry_size > table.size)
        return file_refuse(file->path, error,
                           "the header is damaged at offset 16: it describes no event");
    uint64_t id_bytes_allowed = MIN(file->size, MAX_SECTION_BYTES);
    for (uint64_t i = 0; i < table.size / entry_size; i++) {
        struct perf_section place = {.offset = table.offset + i * entry_size, .size = entry_size};
        struct cursor entry = read_section(file, place);
        if (entry.left < entry_size)
            return file_refuse(file->path, error,
                               "cut short or damaged: the event at offset %" PRIu64 " is missing",
                               place.offset);
        struct cursor tail = cursor_take_last(&entry, SECTION_BYTES);
        struct perf_section ids = take_section(&tail);
        ids.size = MIN(ids.size, id_bytes_allowed);
        id_bytes_allowed -= ids.size;
        g_autofree void *attribute = g_memdup2(entry.at, entry.left);
        perf_events_add(events, cursor_over(attribute, entry.left), read_section(file, ids));
    }
    return true;
}

static bool read_feature(struct perf_features *features, struct file *file, unsigned feature,
                         uint64_t entry_offset, struct perf_layout *layout)
{
    struct cursor entry = file_read(file, entry_offset, SECTION_BYTES);
    struct perf_section section = take_section(&entry);
    if (feature == PERF_FEATURE_FIRST_MAPS) {
        layout->first_maps = section;
        return !entry.overrun;
    }
    struct cursor content = read_section(file, section);
    return perf_features_read(features, feature, content) && !entry.overrun &&
           content.left == section.size;
}

/*
 * After the data comes a table with the offset and size of a section for each feature bit that is
 * set.
 */
static void read_features(struct perf_features *features, struct file *file, const uint8_t *bits,
                          const struct input_options *options, struct perf_layout *layout)
{
    uint64_t data_end = layout->data.offset + layout->data.size;
    uint64_t entry_offset = data_end;
    bool has_build_ids = true;
    bool is_whole = true;
    for (unsigned feature = 0; feature < PERF_FEATURE_COUNT; feature++) {
        if (!(bits[feature / 8] >> feature % 8 & 1))
            continue;
        bool is_wanted = perf_features_can_read(feature) || feature == PERF_FEATURE_FIRST_MAPS;
        if (is_wanted && !read_feature(features, file, feature, entry_offset, layout)) {
            has_build_ids &= feature != PERF_FEATURE_BUILD_IDS;
            is_whole = false;
        }
        entry_offset += SECTION_BYTES;
    }
    if (!is_whole)
        input_warn(options, "%s: cut short or damaged after offset %" PRIu64 ": %s are missing",
                   file->path, data_end, has_build_ids ? "details of the machine" : "build IDs");
}

bool perf_header_read(struct file *file, struct perf_events *events, struct perf_features *features,
                      const struct input_options *options, struct perf_layout *layout,
                      GError **error)
{
    *layout = (struct perf_layout){0};
    struct cursor fields = file_read(file, 0, START_BYTES);
    if (!perf_header_check_magic(file->path, fields, error))
        return false;
    struct stat status;
    if (fstat(file->fd, &status) == 0)
        features->host.file_time = MAX(status.st_mtime, 1);
    if (perf_header_is_pipe(fields)) {
        layout->data =
            (struct perf_section){PERF_PIPE_HEADER_BYTES, file->size - PERF_PIPE_HEADER_BYTES};
        return true;
    }
    cursor_skip(&fields, MAGIC_BYTES + sizeof(uint64_t)); /* the header's size */
    uint64_t attribute_size = cursor_u64(&fields);
    struct perf_section attributes = take_section(&fields);
    struct perf_section *data = &layout->data;
    *data = take_section(&fields);
    cursor_skip(&fields, SECTION_BYTES); /* event types, no longer used */
    uint8_t feature_bits[PERF_FEATURE_COUNT / 8];
    for (size_t i = 0; i < sizeof feature_bits; i++)
        feature_bits[i] = cursor_u8(&fields);
    if (fields.overrun)
        return file_refuse(file->path, error, "cut short at offset %" PRIu64 ", inside the header",
                           file->size);
    if (!read_attributes(events, file, attributes, attribute_size, error))
        return false;

    uint64_t present = file->size - MIN(data->offset, file->size);
    if (data->size == 0) {
        input_warn(options,
                   "%s: the header gives no data size, as when perf is killed; "
                   "reading to the end of the file",
                   file->path);
        data->size = present;
    } else if (data->size <= present) {
        read_features(features, file, feature_bits, options, layout);
    }
    return true;
}
