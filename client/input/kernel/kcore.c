#include "client/input/kernel/kcore.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "client/input/code/elf_probe.h"
#include "client/input/code/places.h"

enum {
    /* A recording may say that the kernel's mapping reaches the end of memory. */
    MAX_TEXT_BYTES = 128 << 20
};

struct kcore {
    struct elf_probe *elf;
    const struct kallsyms *symbols;
    struct kallsyms *own_symbols;
    const char *given_symbols; /* their path, if they are not beside it */
};

void kcore_free(struct kcore *kcore)
{
    if (!kcore)
        return;
    kallsyms_free(kcore->own_symbols);
    elf_probe_free(kcore->elf);
    g_free(kcore);
}
typedef struct kcore Kcore;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Kcore, kcore_free)

char *kcore_path_beside(const struct kcore *kcore, const char *name)
{
    g_autofree char *directory = g_path_get_dirname(kcore->elf->file->path);
    return g_build_filename(directory, name, NULL);
}

static struct kcore *open_kcore(const char *path, const struct kallsyms *given,
                                const struct input_options *options)
{
    g_autoptr(GError) failure = NULL;
    struct file *file = file_open(path, &failure);
    if (!file) {
        if (!g_error_matches(failure, G_FILE_ERROR, G_FILE_ERROR_NOENT))
            input_warn(options, "%s", failure->message);
        return NULL;
    }
    g_autoptr(Kcore) kcore = g_new0(struct kcore, 1);
    kcore->elf = elf_probe_new(file, &failure);
    if (!kcore->elf) {
        input_warn(options, "not using %s: %s", path, failure->message);
        return NULL;
    }
    g_autofree char *beside = kcore_path_beside(kcore, "kallsyms");
    kcore->given_symbols = options->kallsyms;
    kcore->own_symbols = given ? NULL : kallsyms_read(beside, &failure);
    kcore->symbols = given ? given : kcore->own_symbols;
    if (failure)
        input_warn(options, "%s has no symbols, and is not checked: %s", path, failure->message);
    return g_steal_pointer(&kcore);
}

struct kcore *kcore_find(const struct input_options *options, const struct traced_machine *machine,
                         const struct kallsyms *given, const struct auxtrace_mmap *kernel)
{
    g_autoptr(GPtrArray) places = places_of_kcore(options, machine, kernel->build_id);
    for (guint i = 0; i < places->len; i++) {
        const char *path = places->pdata[i];
        g_autoptr(Kcore) kcore = open_kcore(path, given, options);
        if (!kcore)
            continue;
        uint64_t anchor = kernel->anchor ? kallsyms_bound(kcore->symbols, kernel->anchor) : 0;
        if (anchor == 0 || anchor == kernel->offset)
            return g_steal_pointer(&kcore);
        input_warn(options,
                   "not using %s: it is from another boot, with %s at 0x%" PRIx64
                   " and not 0x%" PRIx64,
                   path, kernel->anchor, anchor, kernel->offset);
    }
    return NULL;
}

const struct kallsyms *kcore_symbols(const struct kcore *kcore)
{
    return kcore->symbols;
}

bool kcore_is_in_proc(const struct kcore *kcore)
{
    struct statfs system;
    return fstatfs(kcore->elf->file->fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

void kcore_read_symbols_again(struct kcore *kcore)
{
    g_autofree char *beside = kcore_path_beside(kcore, "kallsyms");
    struct kallsyms *symbols =
        kallsyms_read(kcore->given_symbols ? kcore->given_symbols : beside, NULL);
    if (!symbols)
        return;
    kallsyms_free(kcore->own_symbols);
    kcore->symbols = kcore->own_symbols = symbols;
}

void kcore_reopen_if_replaced(struct kcore *kcore)
{
    const struct file *file = kcore->elf->file;
    struct stat now;
    struct stat opened;
    if (stat(file->path, &now) != 0 || fstat(file->fd, &opened) != 0 ||
        (now.st_ino == opened.st_ino && (uint64_t)now.st_size == file->size))
        return;
    struct file *other = file_open(file->path, NULL);
    struct elf_probe *elf = other ? elf_probe_new(other, NULL) : NULL;
    if (!elf)
        return;
    elf_probe_free(kcore->elf);
    kcore->elf = elf;
}

bool kcore_read(const struct kcore *kcore, uint64_t address, void *into, size_t size)
{
    for (guint i = 0; i < kcore->elf->segments->len; i++) {
        const struct elf_segment *segment =
            &g_array_index(kcore->elf->segments, struct elf_segment, i);
        uint64_t within = address - segment->address;
        if (within < segment->size && size <= segment->size - within)
            return file_read_part(file_part(kcore->elf->file, segment->offset + within, size), into)
                       .left == size;
    }
    return false;
}

bool kcore_locate(const struct kcore *kcore, struct auxtrace_mmap *mmap,
                  struct auxtrace_bytes *bytes)
{
    uint64_t wanted_start = mmap->address;
    uint64_t wanted_end = mmap->address + MIN(mmap->length, MAX_TEXT_BYTES);
    uint64_t text_end = kallsyms_bound(kcore->symbols, "_etext");
    if (mmap->anchor && text_end > wanted_start)
        wanted_end = MIN(wanted_end, text_end);
    bytes->size = 0;
    for (guint i = 0; i < kcore->elf->segments->len; i++) {
        const struct elf_segment *segment =
            &g_array_index(kcore->elf->segments, struct elf_segment, i);
        uint64_t start = MAX(wanted_start, segment->address);
        uint64_t end = MIN(wanted_end, segment->address + segment->size);
        if (start >= end || end - start <= bytes->size)
            continue;
        *bytes =
            file_part(kcore->elf->file, segment->offset + (start - segment->address), end - start);
        *mmap = (struct auxtrace_mmap){start, end - start, 0, mmap->path, mmap->build_id, NULL};
    }
    return bytes->size > 0;
}
