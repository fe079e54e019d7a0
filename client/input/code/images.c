#include "client/input/code/images.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "client/input/code/debuginfod.h"
#include "client/input/code/elf_probe.h"
#include "client/input/code/process.h"
#include "client/input/unpack.h"

/* What came of the search for one image. */
struct outcome {
    char *name;     /* its path, made unique if nothing else tells it from another file */
    char *build_id; /* as recorded, else the file's own, else NULL */
    bool is_sent;
    unsigned searches;
};

enum {
    /* A process can be gone before we look, so others that map the file get a turn. */
    MAX_SEARCHES = 8
};

struct images {
    Feed *feed;
    const struct input_options *options;
    const struct traced_machine *machine;
    Downloads *downloads;
    GHashTable *outcomes; /* by "BUILD_ID INODE PATH" */
    GHashTable *paths;    /* of those searched for without a build ID */
};

static void free_outcome(void *data)
{
    struct outcome *outcome = data;
    g_free(outcome->name);
    g_free(outcome->build_id);
    g_free(outcome);
}

Images *images_new(Feed *feed, const struct traced_machine *machine)
{
    Images *images = g_new0(Images, 1);
    images->feed = feed;
    images->options = feed->options;
    images->machine = machine;
    images->downloads = downloads_new(feed->options);
    images->outcomes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_outcome);
    images->paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return images;
}

void images_free(Images *images)
{
    if (!images)
        return;
    g_hash_table_unref(images->paths);
    g_hash_table_unref(images->outcomes);
    downloads_free(images->downloads);
    g_free(images);
}

struct search {
    Images *images;
    struct wanted_image wanted;
    struct outcome *outcome;
    GArray *tried; /* struct stat: one file can be at several places */
};

static void pass_over(const struct search *search, const char *place, const char *cause)
{
    if (search->outcome->searches == 1)
        input_warn(search->images->options, "not using %s: %s", place, cause);
}

static bool is_first_try(struct search *search, const File *file)
{
    struct stat status;
    if (fstat(file->fd, &status) != 0)
        return false;
    for (guint i = 0; i < search->tried->len; i++) {
        const struct stat *other = &g_array_index(search->tried, struct stat, i);
        if (other->st_dev == status.st_dev && other->st_ino == status.st_ino)
            return false;
    }
    g_array_append_val(search->tried, status);
    return true;
}

static File *open_place(struct search *search, const char *place)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(File) file = file_open(place, &failure);
    if (g_error_matches(failure, G_FILE_ERROR, G_FILE_ERROR_ACCES) &&
        !g_str_has_prefix(place, "/proc/") && search->outcome->searches == 1)
        input_warn(search->images->options, "%s", failure->message);
    return file && is_first_try(search, file) ? g_steal_pointer(&file) : NULL;
}

/*
 * Adds what tells this file from others to a key. A build ID does so on any machine, with the size
 * and time for the sake of stripped and patched copies.
 */
static void describe(GString *key, const struct stat *status, const char *build_id)
{
    g_string_append_printf(key, "%jd %jd.%ld ", (intmax_t)status->st_size,
                           (intmax_t)status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    if (build_id)
        g_string_append_printf(key, "%s;", build_id);
    else
        g_string_append_printf(key, "%s %ju %ju %jd.%ld;", g_get_host_name(),
                               (uintmax_t)status->st_dev, (uintmax_t)status->st_ino,
                               (intmax_t)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
}

/* A file that may be the image, or its debug file. */
typedef struct candidate {
    ElfProbe *elf;
    struct stat status; /* from before it was unpacked */
} Candidate;

static void candidate_clear(Candidate *candidate)
{
    g_clear_pointer(&candidate->elf, elf_probe_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Candidate, candidate_clear)

/* Takes the file. */
static bool examine(const struct search *search, File *file, Candidate *candidate, GError **error)
{
    fstat(file->fd, &candidate->status);
    File *plain = unpack_if_compressed(file, search->images->options, error);
    candidate->elf = plain ? elf_probe_new(plain, error) : NULL;
    return candidate->elf != NULL;
}

/* Takes the file, which may be NULL. */
static bool try_debug_file(const struct search *search, File *file, const ElfProbe *image,
                           Candidate *debug)
{
    if (!file || !examine(search, file, debug, NULL))
        return false;
    const ElfProbe *elf = debug->elf;
    bool adds_something =
        (elf->has_symbols && !image->has_symbols) || (elf->has_dwarf && !image->has_dwarf);
    if (adds_something && image->build_id && elf_probe_has_build_id(elf, image->build_id))
        return true;
    if (adds_something && !image->build_id && elf_probe_crc(elf) == image->debug_link_crc)
        return true;
    if (adds_something)
        input_warn(search->images->options, "not using %s: it is not the debug file of %s",
                   elf->file->path, image->file->path);
    candidate_clear(debug);
    return false;
}

static void find_debug_file(struct search *search, const ElfProbe *image, Candidate *debug)
{
    const Images *images = search->images;
    if (image->has_symbols && image->has_dwarf)
        return;
    struct wanted_image wanted = search->wanted;
    wanted.build_id = image->build_id;
    g_autoptr(GPtrArray) places = places_of_debug_file(images->options, images->machine, &wanted,
                                                       image->debug_link, image->file->path);
    for (guint i = 0; i < places->len; i++) {
        if (try_debug_file(search, open_place(search, places->pdata[i]), image, debug))
            return;
    }
    if (image->build_id && (!image->has_symbols || images->options->wants_dwarf))
        try_debug_file(search,
                       downloads_get(images->downloads, DOWNLOAD_DEBUG_FILE, image->build_id),
                       image, debug);
}

static bool send_image(struct search *search, const Candidate *found, GError **error)
{
    const ElfProbe *elf = found->elf;
    struct outcome *outcome = search->outcome;
    g_auto(Candidate) debug = {0};
    find_debug_file(search, elf, &debug);
    g_autoptr(GString) key = g_string_new(NULL);
    describe(key, &found->status, elf->build_id);
    struct auxtrace_image image = {
        .path = search->wanted.path,
        .build_id = search->wanted.build_id ? search->wanted.build_id : elf->build_id,
        .bytes = file_part(elf->file, 0, elf->file->size),
    };
    if (debug.elf) {
        describe(key, &debug.status, debug.elf->build_id);
        image.debug = file_part(debug.elf->file, 0, debug.elf->file->size);
    }
    image.path = image.build_id ? image.path : outcome->name;
    image.key = search->images->options->daemon_is_private ? NULL : key->str;
    if (!feed_image(search->images->feed, &image, elf->file->path, &outcome->is_sent, error))
        return false;
    if (!outcome->is_sent && debug.elf) { /* the code matters more than its names */
        image.debug = (struct auxtrace_bytes){0};
        image.key = NULL;
        if (!feed_image(search->images->feed, &image, elf->file->path, &outcome->is_sent, error))
            return false;
    }
    if (outcome->is_sent && !outcome->build_id)
        outcome->build_id = g_strdup(image.build_id);
    return true;
}

static bool is_named_by_option(const struct input_options *options, const char *place)
{
    return g_strcmp0(place, options->vmlinux) == 0 || g_strcmp0(place, options->guest_vmlinux) == 0;
}

/* Takes the file, which may be NULL. */
static bool offer(struct search *search, File *file, GError **error)
{
    if (!file)
        return true;
    g_autofree char *place = g_strdup(file->path);
    g_autoptr(GError) failure = NULL;
    g_auto(Candidate) candidate = {0};
    if (!examine(search, file, &candidate, &failure)) {
        pass_over(search, place, failure->message);
        return true;
    }
    const ElfProbe *elf = candidate.elf;
    const char *traced = search->wanted.build_id;
    bool is_vouched_for = !elf->build_id && is_named_by_option(search->images->options, place);
    if (traced && !elf_probe_has_build_id(elf, traced) && !is_vouched_for) {
        g_autofree char *cause = g_strdup_printf("its build ID is %s, but %s was traced",
                                                 elf->build_id ? elf->build_id : "missing", traced);
        pass_over(search, place, cause);
        return true;
    }
    if (elf->has_code)
        return send_image(search, &candidate, error);
    if (!g_str_has_suffix(place, ".debug"))
        pass_over(search, place, "it holds no code");
    g_array_set_size(search->tried, 0); /* it may yet serve as the debug file */
    return true;
}

static File *copy_running_vdso(const struct auxtrace_sideband *record)
{
    const struct auxtrace_mmap *mmap = &record->mmap;
    if (!process_has_code_at(record->pid, mmap->address, "[vdso]"))
        return NULL;
    g_autoptr(File) memory = process_open_memory(record->pid);
    g_autoptr(File) copy = memory ? file_new_scratch(memory->path, true, NULL) : NULL;
    return copy && process_copy_memory(memory, mmap->address, mmap->length, copy)
               ? g_steal_pointer(&copy)
               : NULL;
}

static bool search_everywhere(struct search *search, const struct auxtrace_sideband *record,
                              GError **error)
{
    const Images *images = search->images;
    const struct wanted_image *wanted = &search->wanted;
    const struct outcome *outcome = search->outcome;
    g_autoptr(GPtrArray) places = places_of_image(images->options, images->machine, wanted);
    for (guint i = 0; i < places->len && !outcome->is_sent; i++) {
        if (!offer(search, open_place(search, places->pdata[i]), error))
            return false;
    }
    if (!outcome->is_sent && wanted->kind == IMAGE_VDSO && images->machine->is_live &&
        !offer(search, copy_running_vdso(record), error))
        return false;
    enum download_kind last =
        wanted->kind == IMAGE_PROGRAM ? DOWNLOAD_PROGRAM : DOWNLOAD_DEBUG_FILE;
    for (enum download_kind kind = DOWNLOAD_PROGRAM; kind <= last; kind++) {
        if (!outcome->is_sent && wanted->build_id && outcome->searches == 1 &&
            !offer(search, downloads_get(images->downloads, kind, wanted->build_id), error))
            return false;
    }
    return true;
}

/*
 * With no build ID, only the inode tells apart the files that one path leads to, as it does in
 * containers. Returns 0 where the path is enough.
 */
static uint64_t deciding_inode(const Images *images, const struct auxtrace_mmap *mmap,
                               uint64_t inode)
{
    if (mmap->build_id)
        return 0;
    if (g_hash_table_contains(images->machine->shared_paths, mmap->path))
        return inode != 0 ? inode : UINT64_MAX; /* which no file has */
    return images->machine->is_live && !images->options->symfs ? inode : 0;
}

static struct outcome *outcome_of(Images *images, const struct wanted_image *wanted)
{
    g_autofree char *key = g_strdup_printf(
        "%s %" PRIu64 " %s", wanted->build_id ? wanted->build_id : "", wanted->inode, wanted->path);
    struct outcome *outcome = g_hash_table_lookup(images->outcomes, key);
    if (outcome)
        return outcome;
    outcome = g_new0(struct outcome, 1);
    outcome->build_id = g_strdup(wanted->build_id);
    if (wanted->build_id || g_hash_table_add(images->paths, g_strdup(wanted->path)))
        outcome->name = g_strdup(wanted->path);
    else
        outcome->name = g_strdup_printf("%s#%" PRIu64, wanted->path, wanted->inode);
    g_hash_table_insert(images->outcomes, g_steal_pointer(&key), outcome);
    return outcome;
}

bool images_map(Images *images, enum image_kind kind, struct auxtrace_sideband record,
                uint64_t inode, GError **error)
{
    struct auxtrace_mmap *mmap = &record.mmap;
    struct search search = {
        .images = images,
        .wanted = {kind, mmap->path, mmap->build_id, record.pid, mmap->address, mmap->length,
                   deciding_inode(images, mmap, inode)},
    };
    struct outcome *outcome = search.outcome = outcome_of(images, &search.wanted);
    bool asks_processes = images->machine->is_live || !images->options->symfs;
    if (!outcome->is_sent && outcome->searches < (asks_processes ? MAX_SEARCHES : 1)) {
        g_autoptr(GArray) tried = g_array_new(false, false, sizeof(struct stat));
        search.tried = tried;
        outcome->searches++;
        if (!search_everywhere(&search, &record, error))
            return false;
        if (!outcome->is_sent && !mmap->build_id && outcome->searches == 1 &&
            g_hash_table_contains(images->machine->shared_paths, mmap->path))
            input_warn(images->options,
                       "several files were at %s, and the recording does not say which one "
                       "process %d ran: record with --buildid-mmap",
                       mmap->path, record.pid);
    }
    mmap->build_id = outcome->build_id;
    mmap->path = outcome->build_id ? mmap->path : outcome->name;
    return feed_sideband(images->feed, &record, error);
}
