#include "client/input/snapshot/snapshot.h"

#include "client/input/common/file.h"
#include "client/input/snapshot/dstream.h"
#include "client/input/snapshot/dumps.h"
#include "client/input/snapshot/program.h"

struct trace_buffer {
    const char *name;
    bool raw;
    bool is_dstream;
    guint first_unit; /* the index of its first source, to which raw trace belongs */
    GPtrArray *files; /* struct file: their bytes, joined, are its trace */
};

struct snapshot {
    struct input input;
    struct ini_file *index;
    struct ini_file *metadata;
    GPtrArray *devices;  /* struct device */
    GArray *units;       /* struct auxtrace_unit */
    GPtrArray *programs; /* struct program: those of --elf */
    GPtrArray *buffers;  /* struct trace_buffer: only those with instruction trace */
};

static void free_device(void *device)
{
    device_free(device);
}

static void free_file(void *file)
{
    file_free(file);
}

static void free_buffer(void *data)
{
    struct trace_buffer *buffer = data;
    g_ptr_array_unref(buffer->files);
    g_free(buffer);
}

static bool load_devices(struct snapshot *snapshot, GError **error)
{
    const struct ini_section *list = ini_file_section(snapshot->index, "device_list", error);
    if (!list)
        return false;
    int32_t cores = 0;
    for (guint i = 0; i < list->entries->len; i++) {
        const struct ini_entry *entry = list->entries->pdata[i];
        if (!*entry->value)
            return file_refuse(list->path, error, "line %d: %s names no file", entry->line,
                               entry->key);
        g_autofree char *path = ini_file_resolve(snapshot->index, entry->value);
        struct device *device = device_load(path, error);
        if (!device)
            return false;
        if (device->class == DEVICE_CORE)
            device->cpu = cores++;
        g_ptr_array_add(snapshot->devices, device);
    }
    return true;
}

static bool load_metadata(struct snapshot *snapshot, GError **error)
{
    const char *name = ini_file_text(snapshot->index, "trace", "metadata", NULL);
    if (!name)
        return file_refuse(snapshot->index->path, error,
                           "the snapshot holds no trace: there is no metadata in [trace]");
    g_autofree char *path = ini_file_resolve(snapshot->index, name);
    snapshot->metadata = ini_file_load(path, error);
    return snapshot->metadata != NULL;
}

static const struct device *find_device(const struct snapshot *snapshot, const char *name)
{
    for (guint i = 0; i < snapshot->devices->len; i++) {
        const struct device *device = snapshot->devices->pdata[i];
        if (g_ascii_strcasecmp(device->name, name) == 0)
            return device;
    }
    return NULL;
}

static const struct device *core_of(const struct snapshot *snapshot, const struct device *source)
{
    const struct ini_section *pairs =
        ini_file_section(snapshot->metadata, "core_trace_sources", NULL);
    for (guint i = 0; pairs && i < pairs->entries->len; i++) {
        const struct ini_entry *pair = pairs->entries->pdata[i];
        if (g_ascii_strcasecmp(pair->value, source->name) != 0)
            continue;
        const struct device *core = find_device(snapshot, pair->key);
        return core && core->class == DEVICE_CORE ? core : NULL;
    }
    return NULL;
}

static bool list_has(const char *list, const char *name)
{
    g_auto(GStrv) items = ini_file_split_list(list);
    for (char **item = items; *item; item++) {
        if (g_ascii_strcasecmp(*item, name) == 0)
            return true;
    }
    return false;
}

/* If the metadata has no [source_buffers], every source feeds every buffer. */
static bool feeds(const struct snapshot *snapshot, const struct device *source, const char *buffer)
{
    const struct ini_section *pairs = ini_file_section(snapshot->metadata, "source_buffers", NULL);
    for (guint i = 0; pairs && i < pairs->entries->len; i++) {
        const struct ini_entry *pair = pairs->entries->pdata[i];
        if (g_ascii_strcasecmp(pair->key, source->name) == 0 && list_has(pair->value, buffer))
            return true;
    }
    return !pairs;
}

static bool add_units(struct snapshot *snapshot, const char *buffer, GError **error)
{
    for (guint i = 0; i < snapshot->devices->len; i++) {
        const struct device *source = snapshot->devices->pdata[i];
        if (source->class != DEVICE_INSTRUCTION_TRACE || !feeds(snapshot, source, buffer))
            continue;
        const struct device *core = core_of(snapshot, source);
        if (!core)
            input_warn(snapshot->input.options,
                       "%s: [core_trace_sources] gives %s no core, so it has no core's dumps",
                       snapshot->metadata->path, source->name);
        struct auxtrace_unit unit;
        if (!device_describe_unit(source, core, &unit, error))
            return false;
        unit.sink = buffer;
        g_array_append_val(snapshot->units, unit);
    }
    return true;
}

static bool read_format(const struct ini_section *section, struct trace_buffer *buffer,
                        GError **error)
{
    const char *format = ini_section_text(section, "format", error);
    if (!format)
        return false;
    buffer->raw = g_ascii_strcasecmp(format, "source_data") == 0;
    buffer->is_dstream = g_ascii_strcasecmp(format, "dstream_coresight") == 0;
    return buffer->raw || buffer->is_dstream || g_ascii_strcasecmp(format, "coresight") == 0 ||
           file_refuse(section->path, error,
                       "[%s] has the format '%s'; only coresight, dstream_coresight and "
                       "source_data are supported",
                       section->name, format);
}

static bool open_files(struct snapshot *snapshot, const struct ini_section *section,
                       struct trace_buffer *buffer, GError **error)
{
    const char *list = ini_section_text(section, "file", error);
    if (!list)
        return false;
    g_auto(GStrv) names = ini_file_split_list(list);
    for (char **name = names; *name; name++) {
        g_autofree char *path = ini_file_resolve(snapshot->index, *name);
        g_autoptr(File) saved = file_open(path, error);
        struct file *file = saved && buffer->is_dstream ? dstream_remove_footers(saved, error)
                                                        : g_steal_pointer(&saved);
        if (!file)
            return false;
        g_ptr_array_add(buffer->files, file);
        snapshot->input.trace_bytes += file->size;
    }
    return true;
}

static bool load_buffer(struct snapshot *snapshot, const char *section_name, GError **error)
{
    const struct ini_section *section = ini_file_section(snapshot->metadata, section_name, error);
    const char *name = section ? ini_section_text(section, "name", error) : NULL;
    guint first_unit = snapshot->units->len;
    if (!name || !add_units(snapshot, name, error))
        return false;
    if (snapshot->units->len == first_unit)
        return true;
    struct trace_buffer *buffer = g_new0(struct trace_buffer, 1);
    buffer->name = name;
    buffer->first_unit = first_unit;
    buffer->files = g_ptr_array_new_with_free_func(free_file);
    g_ptr_array_add(snapshot->buffers, buffer);
    return read_format(section, buffer, error) && open_files(snapshot, section, buffer, error);
}

static bool feeds_a_buffer(const struct snapshot *snapshot, const struct device *source)
{
    for (guint i = 0; i < snapshot->buffers->len; i++) {
        if (feeds(snapshot, source,
                  ((const struct trace_buffer *)snapshot->buffers->pdata[i])->name))
            return true;
    }
    return false;
}

/* A mistyped name would otherwise lose a source's trace in silence. */
static void warn_of_unknown_names(const struct snapshot *snapshot)
{
    const struct ini_section *pairs = ini_file_section(snapshot->metadata, "source_buffers", NULL);
    for (guint i = 0; pairs && i < pairs->entries->len; i++) {
        const struct ini_entry *pair = pairs->entries->pdata[i];
        const struct device *source = find_device(snapshot, pair->key);
        bool has_no_buffer = source && source->class == DEVICE_INSTRUCTION_TRACE &&
                             !feeds_a_buffer(snapshot, source);
        if (!source || has_no_buffer)
            input_warn(snapshot->input.options, "%s: line %d: no %s is named '%s'", pairs->path,
                       pair->line, source ? "buffer" : "device", source ? pair->value : pair->key);
    }
}

static bool load_buffers(struct snapshot *snapshot, GError **error)
{
    const char *list = ini_file_text(snapshot->metadata, "trace_buffers", "buffers", error);
    if (!list)
        return false;
    g_auto(GStrv) names = ini_file_split_list(list);
    for (char **name = names; *name; name++) {
        if (!load_buffer(snapshot, *name, error))
            return false;
    }
    warn_of_unknown_names(snapshot);
    return snapshot->buffers->len > 0 ||
           file_refuse(snapshot->metadata->path, error,
                       "no buffer holds instruction trace from an ETM, PTM or ETE source");
}

static bool send_buffer(struct snapshot *snapshot, struct feed *feed, guint index, GError **error)
{
    const struct trace_buffer *buffer = snapshot->buffers->pdata[index];
    g_autofree struct auxtrace_bytes *spans = g_new(struct auxtrace_bytes, buffer->files->len);
    for (guint i = 0; i < buffer->files->len; i++) {
        const struct file *file = buffer->files->pdata[i];
        spans[i] = file_part(file, 0, file->size);
    }
    int64_t position = (int64_t)index + 1;
    /* A source of raw trace may have the ID 0, so the CPU must identify it. */
    const struct auxtrace_unit *first =
        &g_array_index(snapshot->units, struct auxtrace_unit, buffer->first_unit);
    struct auxtrace_aux aux = {
        .raw = buffer->raw,
        .cpu = buffer->raw ? first->cpu : AUXTRACE_NONE,
        .trace_id = buffer->raw ? first->trace_id : 0,
        .tid = AUXTRACE_NONE,
        .sink = buffer->name,
        .position = position,
        .watermarks = {.sideband = position, .trace = position + 1},
    };
    return feed_trace(feed, &aux, spans, buffer->files->len, error);
}

static bool push(struct input *input, struct feed *feed, GError **error)
{
    struct snapshot *snapshot = (struct snapshot *)input;
    GArray *units = snapshot->units;
    if (!feed_units(feed, &g_array_index(units, struct auxtrace_unit, 0), units->len, error) ||
        !dumps_send(feed, snapshot->index, snapshot->devices, units, snapshot->programs, error))
        return false;
    for (guint i = 0; i < snapshot->buffers->len; i++) {
        if (!send_buffer(snapshot, feed, i, error))
            return false;
    }
    return true;
}

static void destroy(struct input *input)
{
    struct snapshot *snapshot = (struct snapshot *)input;
    g_ptr_array_unref(snapshot->buffers);
    g_array_unref(snapshot->units);
    g_clear_pointer(&snapshot->programs, g_ptr_array_unref);
    g_ptr_array_unref(snapshot->devices);
    ini_file_free(snapshot->metadata);
    ini_file_free(snapshot->index);
    g_free(snapshot);
}

struct input *snapshot_open(const char *path, const struct input_options *options, GError **error)
{
    if (board_describes_unit(&options->board)) {
        file_refuse(path, error,
                    "a snapshot describes its own trace: of the options for a bare dump it takes "
                    "only --elf");
        return NULL;
    }
    struct snapshot *snapshot = g_new0(struct snapshot, 1);
    snapshot->input = (struct input){.options = options, .push = push, .destroy = destroy};
    snapshot->devices = g_ptr_array_new_with_free_func(free_device);
    snapshot->units = g_array_new(false, false, sizeof(struct auxtrace_unit));
    snapshot->buffers = g_ptr_array_new_with_free_func(free_buffer);
    snapshot->programs = program_list_open(options->board.programs, error);
    snapshot->index = snapshot->programs ? ini_file_load(path, error) : NULL;
    if (snapshot->index && load_devices(snapshot, error) && load_metadata(snapshot, error) &&
        load_buffers(snapshot, error))
        return &snapshot->input;
    destroy(&snapshot->input);
    return NULL;
}
