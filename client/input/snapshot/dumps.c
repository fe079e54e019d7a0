#include "client/input/snapshot/dumps.h"

#include <elf.h>
#include <inttypes.h>

#include "client/input/snapshot/program.h"

struct dump_sender {
    struct feed *feed;
    const struct ini_file *index;
    GHashTable *handled;  /* the paths of images that were sent or warned of */
    GHashTable *programs; /* struct program, of the dumps that are ELF files */
    GArray *memory;       /* struct mapped_dump: the other dumps */
    GArray *overlays;     /* struct program_overlay, in reverse order of listing */
};

struct mapped_dump {
    const struct device_dump *dump;
    uint64_t length;
    int32_t cpu;
};

/* A program, which is mapped over the plain dumps because it has names. */
struct program_overlay {
    struct program *program;
    int32_t cpu;
    uint64_t start;
    uint64_t end;
};

/* Cores share an image if they dump the same part of a file. */
static char *image_path(const struct device_dump *dump, const struct file *file, uint64_t length)
{
    if (!file || (dump->offset == 0 && length == file->size))
        return g_strdup(dump->name);
    return g_strdup_printf("%s@0x%" PRIx64 "+0x%" PRIx64, dump->name, dump->offset, length);
}

static uint64_t usable_length(const struct device_dump *dump, const struct file *file)
{
    uint64_t length = dump->length;
    if (file) {
        uint64_t available = file->size - MIN(dump->offset, file->size);
        length = length ? MIN(length, available) : available;
    }
    return MIN(length, UINT64_MAX - dump->address);
}

static bool send_image(struct dump_sender *sender, const struct device_dump *dump,
                       const struct file *file, const struct auxtrace_mmap *mmap, GError **error)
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

/*
 * Whether a dump means a whole ELF file, to be loaded by its segments. With an offset or a shorter
 * length, it means plain bytes of the file.
 */
static bool is_whole_program(const struct device_dump *dump, struct file *file)
{
    if (!dump->has_address)
        return true;
    return dump->offset == 0 && (dump->length == 0 || dump->length == file->size) &&
           program_is_whole_file(file);
}

/* Takes ownership of the file. Warns, and returns NULL, if it is not a usable program. */
static struct program *find_program(struct dump_sender *sender, const struct device_dump *dump,
                                    struct file *file, uint64_t address)
{
    g_autoptr(File) owned = file;
    g_autofree char *key = g_strdup_printf("%s@%" PRIx64, dump->name, address);
    if (g_hash_table_contains(sender->programs, key))
        return g_hash_table_lookup(sender->programs, key);
    g_autoptr(GError) failure = NULL;
    struct program *program = program_new(g_steal_pointer(&owned), dump->name, address, &failure);
    if (!program)
        input_warn(sender->feed->options, "%s", failure->message);
    g_hash_table_insert(sender->programs, g_steal_pointer(&key), program);
    return program;
}

/* Takes ownership of the file. */
static void add_program(struct dump_sender *sender, const struct device_dump *dump,
                        struct file *file, int32_t cpu)
{
    struct program_overlay overlay = {find_program(sender, dump, file, dump->address), cpu, 0,
                                      UINT64_MAX};
    if (overlay.program)
        g_array_append_val(sender->overlays, overlay);
}

/*
 * Takes ownership of the ELF file that the dump is a part of. The file's symbols are used if the
 * dump is at the address that it was linked for.
 */
static void add_part_of_program(struct dump_sender *sender, const struct mapped_dump *part,
                                struct file *file)
{
    const struct device_dump *dump = part->dump;
    struct program *program = find_program(sender, dump, file, 0);
    for (guint i = 0; program && i < program->probe->segments->len; i++) {
        struct elf_segment code = g_array_index(program->probe->segments, struct elf_segment, i);
        struct program_overlay overlay = {program, part->cpu, dump->address,
                                          dump->address + part->length};
        if (dump->address - dump->offset == code.address - code.offset)
            g_array_append_val(sender->overlays, overlay);
    }
}

/* A dump whose file is missing is still mapped, so that the daemon can name it. */
static bool send_dump(struct dump_sender *sender, const struct device_dump *dump, int32_t cpu,
                      GError **error)
{
    g_autofree char *location = ini_file_resolve(sender->index, dump->name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(File) file = file_open(location, &failure);
    if (file && !dump->has_address && !cursor_starts_with(file_read(file, 0, SELFMAG), ELFMAG))
        return file_refuse(file->path, error,
                           "it is not an ELF file, so its dump needs an address");
    if (file && is_whole_program(dump, file)) {
        add_program(sender, dump, g_steal_pointer(&file), cpu);
        return true;
    }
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
    struct mapped_dump mapped = {dump, length, cpu};
    if (file)
        g_array_append_val(sender->memory, mapped);
    if (file && program_is_whole_file(file))
        add_part_of_program(sender, &mapped, g_steal_pointer(&file));
    return length == 0 || !dump->has_address || feed_sideband(sender->feed, &record, error);
}

/*
 * The dumped memory is what ran. A program that differs from it would give wrong flow and wrong
 * names.
 */
static bool agrees_with_memory(struct dump_sender *sender, const struct program_overlay *overlay,
                               int32_t cpu)
{
    for (guint i = 0; i < sender->memory->len; i++) {
        const struct mapped_dump *mapped = &g_array_index(sender->memory, struct mapped_dump, i);
        const struct device_dump *dump = mapped->dump;
        uint64_t start = MAX(dump->address, overlay->start);
        uint64_t end = MIN(dump->address + mapped->length, overlay->end);
        if ((mapped->cpu != cpu && mapped->cpu != AUXTRACE_NONE) || start >= end)
            continue;
        g_autofree char *location = ini_file_resolve(sender->index, dump->name);
        g_autoptr(File) file = file_open(location, NULL);
        uint64_t where = 0;
        if (!file || !program_differs(overlay->program, start, file,
                                      dump->offset + (start - dump->address), end - start, &where))
            continue;
        char *warning = g_strdup_printf("not using %s: at 0x%" PRIx64 " its code is not that of %s",
                                        overlay->program->name, where, dump->name);
        if (!g_hash_table_contains(sender->handled, warning))
            input_warn(sender->feed->options, "%s", warning);
        g_hash_table_add(sender->handled, warning);
        return false;
    }
    return true;
}

/* It is mapped for each CPU separately, as a mapping for one CPU hides a mapping for all. */
static bool send_overlay(struct dump_sender *sender, const struct program_overlay *overlay,
                         const GArray *units, GError **error)
{
    for (guint i = 0; i < units->len; i++) {
        int32_t cpu = g_array_index(units, struct auxtrace_unit, i).cpu;
        if ((overlay->cpu == cpu || overlay->cpu == AUXTRACE_NONE) &&
            agrees_with_memory(sender, overlay, cpu) &&
            !program_send(overlay->program, sender->feed, cpu, overlay->start, overlay->end, error))
            return false;
    }
    return true;
}

static bool is_wanted(const struct device *device, const GArray *units)
{
    for (guint i = 0; device->class == DEVICE_CORE && i < units->len; i++) {
        if (g_array_index(units, struct auxtrace_unit, i).cpu == device->cpu)
            return true;
    }
    return device->class == DEVICE_MEMORY;
}

bool dumps_send(struct feed *feed, const struct ini_file *index, const GPtrArray *devices,
                const GArray *units, const GPtrArray *programs, GError **error)
{
    g_autoptr(GHashTable) handled = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) dumped =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, program_free);
    g_autoptr(GArray) memory = g_array_new(false, false, sizeof(struct mapped_dump));
    g_autoptr(GArray) overlays = g_array_new(false, false, sizeof(struct program_overlay));
    struct dump_sender sender = {feed, index, handled, dumped, memory, overlays};
    /*
     * Go backwards. Where dumps overlap the first listed must win, and the daemon keeps the last.
     */
    for (guint i = devices->len; i-- > 0;) {
        const struct device *device = devices->pdata[i];
        if (!is_wanted(device, units))
            continue;
        for (guint j = device->dumps->len; j-- > 0;) {
            const struct device_dump *dump = &g_array_index(device->dumps, struct device_dump, j);
            if (!send_dump(&sender, dump, device->cpu, error))
                return false;
        }
    }
    for (guint i = 0; i < programs->len; i++) {
        struct program_overlay overlay = {programs->pdata[i], AUXTRACE_NONE, 0, UINT64_MAX};
        g_array_append_val(overlays, overlay);
    }
    for (guint i = 0; i < overlays->len; i++) {
        if (!send_overlay(&sender, &g_array_index(overlays, struct program_overlay, i), units,
                          error))
            return false;
    }
    return true;
}
