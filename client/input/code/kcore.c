#include "client/input/code/kcore.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "client/input/code/elf_probe.h"
#include "client/input/code/places.h"

enum {
    /* A kernel's mapping can be said to reach the end of memory. */
    MAX_TEXT_BYTES = 128 << 20
};

struct kcore {
    ElfProbe *elf;
    const Kallsyms *symbols;
    Kallsyms *own_symbols;
};

void kcore_free(Kcore *kcore)
{
    if (!kcore)
        return;
    kallsyms_free(kcore->own_symbols);
    elf_probe_free(kcore->elf);
    g_free(kcore);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Kcore, kcore_free)

static Kcore *open_kcore(const char *path, const Kallsyms *given,
                         const struct input_options *options)
{
    g_autoptr(GError) failure = NULL;
    File *file = file_open(path, &failure);
    if (!file) {
        if (!g_error_matches(failure, G_FILE_ERROR, G_FILE_ERROR_NOENT))
            input_warn(options, "%s", failure->message);
        return NULL;
    }
    g_autoptr(Kcore) kcore = g_new0(Kcore, 1);
    kcore->elf = elf_probe_new(file, &failure);
    if (!kcore->elf) {
        input_warn(options, "not using %s: %s", path, failure->message);
        return NULL;
    }
    g_autofree char *directory = g_path_get_dirname(path);
    g_autofree char *beside = g_build_filename(directory, "kallsyms", NULL);
    kcore->own_symbols = given ? NULL : kallsyms_read(beside, &failure);
    kcore->symbols = given ? given : kcore->own_symbols;
    if (failure)
        input_warn(options, "%s has no symbols, and is not checked: %s", path, failure->message);
    return g_steal_pointer(&kcore);
}

Kcore *kcore_find(const struct input_options *options, const struct traced_machine *machine,
                  const Kallsyms *given, const struct auxtrace_mmap *kernel)
{
    g_autoptr(GPtrArray) directories = places_of_kcore(options, machine, kernel->build_id);
    for (guint i = 0; i < (options->kcore ? 1 : directories->len); i++) {
        g_autofree char *path = options->kcore
                                    ? g_strdup(options->kcore)
                                    : g_build_filename(directories->pdata[i], "kcore", NULL);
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

const Kallsyms *kcore_symbols(const Kcore *kcore)
{
    return kcore->symbols;
}

bool kcore_is_running(const Kcore *kcore)
{
    struct statfs system;
    return fstatfs(kcore->elf->file->fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

bool kcore_locate(const Kcore *kcore, struct auxtrace_mmap *mmap, struct auxtrace_bytes *bytes)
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
