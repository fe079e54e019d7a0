#include "client/input/code/image_search.h"

#include "client/input/code/saved_code.h"
#include "client/input/code/vdso.h"
#include "client/input/common/unpack.h"

enum {
    /* While a program is held back, a pipe's trace of it is lost, so the wait is limited. */
    MAX_HOLD_MICROSECONDS = 10000000,
};

static void candidate_clear(struct candidate_file *candidate)
{
    g_clear_pointer(&candidate->elf, elf_probe_free);
}
typedef struct candidate_file CandidateFile;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CandidateFile, candidate_clear)

struct image_search *image_search_new(struct search_context *context, struct wanted_image wanted,
                                      struct search_outcome *outcome)
{
    struct image_search *search = g_new0(struct image_search, 1);
    search->context = context;
    search->wanted = wanted;
    search->wanted.path = search->path = g_strdup(wanted.path);
    search->wanted.build_id = search->build_id = g_strdup(wanted.build_id);
    search->outcome = outcome;
    outcome->open_searches++;
    search->tried = g_array_new(false, false, sizeof(struct stat));
    return search;
}

void image_search_free(void *data)
{
    struct image_search *search = data;
    search->outcome->open_searches--;
    candidate_clear(&search->held);
    g_array_unref(search->tried);
    g_free(search->build_id);
    g_free(search->path);
    g_free(search);
}

static void warn_not_using(const struct image_search *search, const char *place, const char *cause)
{
    if (search->outcome->searches == 1)
        input_warn(search->context->options, "not using %s: %s", place, cause);
}

static bool is_first_try(struct image_search *search, const struct file *file)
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

static struct file *open_place(struct image_search *search, const char *place)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(File) file = file_open(place, &failure);
    if (g_error_matches(failure, G_FILE_ERROR, G_FILE_ERROR_ACCES) &&
        !g_str_has_prefix(place, "/proc/") && search->outcome->searches == 1)
        input_warn(search->context->options, "%s", failure->message);
    return file && is_first_try(search, file) ? g_steal_pointer(&file) : NULL;
}

/*
 * Appends to the key under which the daemon caches a file. A build ID identifies the file on any
 * machine. The size and the time tell stripped and patched copies apart.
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

/* Takes ownership of the file. */
static bool examine(const struct image_search *search, struct file *file,
                    struct candidate_file *candidate, GError **error)
{
    fstat(file->fd, &candidate->status);
    struct file *plain = unpack_if_compressed(file, search->context->options, error);
    candidate->elf = plain ? elf_probe_new(plain, error) : NULL;
    return candidate->elf != NULL;
}

/* Takes ownership of the file, which may be NULL. */
static bool try_debug_file(const struct image_search *search, struct file *file,
                           const struct elf_probe *image, struct candidate_file *debug)
{
    if (!file || !examine(search, file, debug, NULL))
        return false;
    const struct elf_probe *elf = debug->elf;
    bool adds_something =
        (elf->has_symbols && !image->has_symbols) || (elf->has_dwarf && !image->has_dwarf);
    if (adds_something && image->build_id && elf_probe_has_build_id(elf, image->build_id))
        return true;
    if (adds_something && !image->build_id && elf_probe_crc(elf) == image->debug_link_crc)
        return true;
    if (adds_something)
        input_warn(search->context->options, "not using %s: it is not the debug file of %s",
                   elf->file->path, image->file->path);
    candidate_clear(debug);
    return false;
}

static void find_debug_file(struct image_search *search, const struct elf_probe *image,
                            struct candidate_file *debug)
{
    const struct search_context *context = search->context;
    if (image->has_symbols && image->has_dwarf)
        return;
    struct wanted_image wanted = search->wanted;
    wanted.build_id = image->build_id;
    g_autoptr(GPtrArray) places = places_of_debug_file(context->options, context->machine, &wanted,
                                                       image->debug_link, image->file->path);
    for (guint i = 0; i < places->len; i++) {
        if (try_debug_file(search, open_place(search, places->pdata[i]), image, debug))
            return;
    }
}

static bool save_image(const struct image_search *search, const struct elf_probe *code,
                       const struct elf_probe *debug, GError **error)
{
    const char *directory = search->context->options->save_code;
    bool shares_its_path = !g_str_equal(search->outcome->name, search->wanted.path);
    if (directory && shares_its_path)
        saved_code_remove(directory, &search->wanted);
    return !directory || shares_its_path ||
           saved_code_add(directory, &search->wanted, code, debug, error);
}

static bool send_image(struct image_search *search, const struct candidate_file *found,
                       const struct candidate_file *debug, GError **error)
{
    const struct elf_probe *elf = found->elf;
    struct search_outcome *outcome = search->outcome;
    if (!save_image(search, elf, debug->elf, error))
        return false;
    g_autoptr(GString) key = g_string_new(NULL);
    describe(key, &found->status, elf->build_id);
    struct auxtrace_image image = {
        .path = search->wanted.path,
        .build_id = search->wanted.build_id ? search->wanted.build_id : elf->build_id,
        .bytes = file_part(elf->file, 0, elf->file->size),
    };
    if (debug->elf) {
        describe(key, &debug->status, debug->elf->build_id);
        image.debug = file_part(debug->elf->file, 0, debug->elf->file->size);
    }
    image.path = image.build_id ? image.path : outcome->name;
    image.key = search->context->options->daemon_is_private ? NULL : key->str;
    enum auxtrace_result answer = AUXTRACE_OK;
    if (!feed_image(search->context->feed, &image, elf->file->path, &answer, error))
        return false;
    if (answer != AUXTRACE_OK && debug->elf) { /* the code matters more than its names */
        image.debug = (struct auxtrace_bytes){0};
        image.key = NULL;
        if (!feed_image(search->context->feed, &image, elf->file->path, &answer, error))
            return false;
    }
    outcomes_note_answer(search->context->outcomes, outcome, answer);
    if (outcome->is_sent && !outcome->build_id)
        outcome->build_id = g_strdup(image.build_id);
    return true;
}

static bool start_download(struct image_search *search, enum download_kind kind,
                           const char *build_id)
{
    enum image_kind image = search->wanted.kind;
    struct download_request request = {
        .kind = kind,
        .build_id = build_id,
        .name = search->wanted.path,
        /* Modules are unpacked from the kernel's package. */
        .is_kernel = image != IMAGE_PROGRAM && image != IMAGE_VDSO,
        .user_data = search,
    };
    search->download_kind = kind;
    search->is_downloading = downloads_start(search->context->downloads, request);
    return search->is_downloading;
}

/*
 * Sends the image, or else takes ownership of `found` and holds it while its debug file is
 * downloaded.
 */
static bool send_or_hold(struct image_search *search, struct candidate_file *found, GError **error)
{
    const struct elf_probe *elf = found->elf;
    g_auto(CandidateFile) debug = {0};
    find_debug_file(search, elf, &debug);
    bool lacks_names =
        !elf->has_symbols || (search->context->options->wants_dwarf && !elf->has_dwarf);
    if (debug.elf || !lacks_names || !elf->build_id ||
        !start_download(search, DOWNLOAD_DEBUG_FILE, elf->build_id))
        return send_image(search, found, &debug, error);
    search->wants_debug_file = true;
    search->held = *found;
    found->elf = NULL;
    search->hold_until = search->is_late ? g_get_monotonic_time() + MAX_HOLD_MICROSECONDS : 0;
    search->context->held_count++;
    search->outcome->is_held = true;
    if (!search->outcome->build_id)
        search->outcome->build_id = g_strdup(elf->build_id);
    return true;
}

bool image_search_send_held(struct image_search *search, struct file *debug_file, GError **error)
{
    g_auto(CandidateFile) found = search->held;
    g_auto(CandidateFile) debug = {0};
    search->held.elf = NULL;
    search->outcome->is_held = false;
    search->context->held_count--;
    try_debug_file(search, debug_file, found.elf, &debug);
    return send_image(search, &found, &debug, error);
}

static bool is_named_by_option(const struct input_options *options, const char *place)
{
    return g_strcmp0(place, options->vmlinux) == 0 || g_strcmp0(place, options->guest_vmlinux) == 0;
}

/*
 * Takes ownership of the file, which may be NULL. `is_as_built` means that it came from a package
 * or a download, and not from memory.
 */
static bool try_image(struct image_search *search, struct file *file, bool is_as_built,
                      GError **error)
{
    if (!file)
        return true;
    g_autofree char *place = g_strdup(file->path);
    g_autoptr(GError) failure = NULL;
    g_auto(CandidateFile) candidate = {0};
    if (!examine(search, file, &candidate, &failure)) {
        warn_not_using(search, place, failure->message);
        return true;
    }
    const struct elf_probe *elf = candidate.elf;
    const char *traced = search->wanted.build_id;
    bool is_trusted = !elf->build_id && is_named_by_option(search->context->options, place);
    if (traced && !elf_probe_has_build_id(elf, traced) && !is_trusted) {
        g_autofree char *cause = g_strdup_printf("its build ID is %s, but %s was traced",
                                                 elf->build_id ? elf->build_id : "missing", traced);
        warn_not_using(search, place, cause);
        return true;
    }
    if (search->wanted.kind == IMAGE_VDSO && is_as_built && vdso_has_patch_sites(elf->file))
        warn_not_using(search, place,
                       "it lacks the patches that the kernel makes to the vdso at boot");
    else if (elf->has_code)
        return send_or_hold(search, &candidate, error);
    else if (!g_str_has_suffix(place, ".debug"))
        warn_not_using(search, place, "it holds no code");
    g_array_set_size(search->tried, 0); /* it may yet serve as the debug file */
    return true;
}

static bool try_running_vdso(struct image_search *search, GError **error)
{
    const struct search_context *context = search->context;
    return search->wanted.kind != IMAGE_VDSO || outcome_is_found(search->outcome) ||
           try_image(search, vdso_copy(context->options, context->machine, &search->wanted), false,
                     error);
}

bool image_search_run(struct image_search *search, GError **error)
{
    const struct search_context *context = search->context;
    const struct wanted_image *wanted = &search->wanted;
    const struct search_outcome *outcome = search->outcome;
    /* Without --symfs the running vdso comes first, as the cache's may be another machine's. */
    bool prefers_files = context->options->symfs != NULL;
    if (!prefers_files && !try_running_vdso(search, error))
        return false;
    g_autoptr(GPtrArray) places = places_of_image(context->options, context->machine, wanted);
    for (guint i = 0; i < places->len && !outcome_is_found(outcome); i++) {
        const char *place = places->pdata[i];
        if (!try_image(search, open_place(search, place), places_is_from_package(place), error))
            return false;
    }
    if (prefers_files && !try_running_vdso(search, error))
        return false;
    if (!outcome_is_found(outcome) && wanted->build_id && outcome->searches == 1)
        start_download(search, DOWNLOAD_PROGRAM, wanted->build_id);
    return true;
}

bool image_search_finish_download(struct image_search *search, const char *path, GError **error)
{
    search->is_downloading = false;
    if (search->wants_debug_file ? !search->held.elf : outcome_is_found(search->outcome))
        return true;
    struct file *file = path ? file_open(path, NULL) : NULL;
    if (search->wants_debug_file)
        return image_search_send_held(search, file, error);
    if (!try_image(search, file, true, error))
        return false;
    /* A kernel's debug file has the code too, unlike a program's. */
    if (!outcome_is_found(search->outcome) && search->wanted.kind != IMAGE_PROGRAM &&
        search->download_kind == DOWNLOAD_PROGRAM)
        start_download(search, DOWNLOAD_DEBUG_FILE, search->wanted.build_id);
    return true;
}
