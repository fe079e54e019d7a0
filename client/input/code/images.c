#include "client/input/code/images.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "client/input/code/downloads.h"
#include "client/input/code/elf_probe.h"
#include "client/input/code/saved_code.h"
#include "client/input/code/used_names.h"
#include "client/input/code/vdso.h"
#include "client/input/code/wait_limit.h"
#include "client/input/common/unpack.h"

/* The result of searching for one image. */
struct search_outcome {
    char *name;      /* its path, with the inode added if another file has that path */
    char *build_id;  /* as recorded, else the file's own, else NULL */
    bool is_sent;    /* as of `renewed_round` */
    bool is_refused; /* by the daemon, which would refuse another process's copy too */
    bool is_held;    /* found, and waiting for its debug file */
    unsigned searches;
    unsigned open_searches; /* that point to it */
    uint64_t renewed_round;
    unsigned shortages;   /* how often the daemon has had no room for it */
    uint64_t retry_round; /* after a shortage, when to try again; else 0 */
    char *key;
    GList link; /* in `recent` */
};

enum {
    /* A process can be gone before we look in its root, so we try again with others that map it. */
    MAX_SEARCHES = 8,
    /* An outcome that is forgotten costs only a call, or another search. */
    MAX_OUTCOMES = 4096,
    MAX_RETRY_DOUBLINGS = 16,
    MAX_HELD_IMAGES = 128, /* each has an open file */
    /* While a program is held back, a pipe's trace of it is lost, so the wait is limited. */
    MAX_HOLD_MICROSECONDS = 10000000,
    MICROSECONDS_BEFORE_NOTICE = 45000000,
};

struct images {
    struct feed *feed;
    const struct input_options *options;
    const struct traced_machine *machine;
    struct downloads *downloads;
    GPtrArray *downloading; /* struct image_search */
    struct wait_limit wait_limit;
    unsigned held_count;
    GHashTable *outcomes;     /* by "BUILD_ID INODE PATH" */
    GQueue recent;            /* the same, least recently mapped first */
    struct used_names *paths; /* of those without a build ID, claimed by inode */
    uint64_t round;           /* from 1 */
};

/* A file that may be the image, or its debug file. */
struct candidate_file {
    struct elf_probe *elf;
    struct stat status; /* from before it was unpacked */
};

static void candidate_clear(struct candidate_file *candidate)
{
    g_clear_pointer(&candidate->elf, elf_probe_free);
}
typedef struct candidate_file CandidateFile;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CandidateFile, candidate_clear)

/* One search for an image. It lasts until its last download has ended. */
struct image_search {
    struct images *images;
    struct wanted_image wanted; /* its strings are the next two members */
    char *path;
    char *build_id;
    struct search_outcome *outcome;
    GArray *tried; /* struct stat: one file can be at several places */
    bool is_downloading;
    bool wants_debug_file; /* the download is of a debug file for `held` */
    enum download_kind download_kind;
    bool is_late; /* trace has gone to the daemon without the code */
    struct candidate_file held;
    int64_t hold_until;
};

static struct image_search *search_new(struct images *images, struct wanted_image wanted,
                                       struct search_outcome *outcome)
{
    struct image_search *search = g_new0(struct image_search, 1);
    search->images = images;
    search->wanted = wanted;
    search->wanted.path = search->path = g_strdup(wanted.path);
    search->wanted.build_id = search->build_id = g_strdup(wanted.build_id);
    search->outcome = outcome;
    outcome->open_searches++;
    search->tried = g_array_new(false, false, sizeof(struct stat));
    return search;
}

static void search_free(void *data)
{
    struct image_search *search = data;
    search->outcome->open_searches--;
    candidate_clear(&search->held);
    g_array_unref(search->tried);
    g_free(search->build_id);
    g_free(search->path);
    g_free(search);
}

static void free_outcome(void *data)
{
    struct search_outcome *outcome = data;
    g_free(outcome->key);
    g_free(outcome->name);
    g_free(outcome->build_id);
    g_free(outcome);
}

struct images *images_new(struct feed *feed, const struct traced_machine *machine)
{
    struct images *images = g_new0(struct images, 1);
    images->feed = feed;
    images->options = feed->options;
    images->machine = machine;
    images->downloads = downloads_new(feed->options);
    images->downloading = g_ptr_array_new_with_free_func(search_free);
    images->outcomes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_outcome);
    images->paths = used_names_new();
    images->round = 1;
    return images;
}

void images_free(struct images *images)
{
    if (!images)
        return;
    downloads_free(images->downloads);
    g_ptr_array_unref(images->downloading);
    used_names_free(images->paths);
    g_hash_table_unref(images->outcomes);
    g_free(images);
}

static bool is_found(const struct search_outcome *outcome)
{
    return outcome->is_sent || outcome->is_held;
}

static void warn_not_using(const struct image_search *search, const char *place, const char *cause)
{
    if (search->outcome->searches == 1)
        input_warn(search->images->options, "not using %s: %s", place, cause);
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
        input_warn(search->images->options, "%s", failure->message);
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
    struct file *plain = unpack_if_compressed(file, search->images->options, error);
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
        input_warn(search->images->options, "not using %s: it is not the debug file of %s",
                   elf->file->path, image->file->path);
    candidate_clear(debug);
    return false;
}

static void find_debug_file(struct image_search *search, const struct elf_probe *image,
                            struct candidate_file *debug)
{
    const struct images *images = search->images;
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
}

static bool save_image(const struct image_search *search, const struct elf_probe *code,
                       const struct elf_probe *debug, GError **error)
{
    const char *directory = search->images->options->save_code;
    bool shares_its_path = !g_str_equal(search->outcome->name, search->wanted.path);
    if (directory && shares_its_path)
        saved_code_remove(directory, &search->wanted);
    return !directory || shares_its_path ||
           saved_code_add(directory, &search->wanted, code, debug, error);
}

/* Room can come at any time. The waits grow, as each try costs a warning. */
static void note_answer(const struct images *images, struct search_outcome *outcome,
                        enum auxtrace_result answer)
{
    outcome->is_sent = answer == AUXTRACE_OK;
    outcome->is_refused = !outcome->is_sent;
    outcome->renewed_round = images->round;
    if (answer != AUXTRACE_LIMIT)
        return;
    outcome->retry_round = images->round + (UINT64_C(1) << outcome->shortages);
    outcome->shortages += outcome->shortages < MAX_RETRY_DOUBLINGS;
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
    image.key = search->images->options->daemon_is_private ? NULL : key->str;
    enum auxtrace_result answer = AUXTRACE_OK;
    if (!feed_image(search->images->feed, &image, elf->file->path, &answer, error))
        return false;
    if (answer != AUXTRACE_OK && debug->elf) { /* the code matters more than its names */
        image.debug = (struct auxtrace_bytes){0};
        image.key = NULL;
        if (!feed_image(search->images->feed, &image, elf->file->path, &answer, error))
            return false;
    }
    note_answer(search->images, outcome, answer);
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
    search->is_downloading = downloads_start(search->images->downloads, request);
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
        !elf->has_symbols || (search->images->options->wants_dwarf && !elf->has_dwarf);
    if (debug.elf || !lacks_names || !elf->build_id ||
        !start_download(search, DOWNLOAD_DEBUG_FILE, elf->build_id))
        return send_image(search, found, &debug, error);
    search->wants_debug_file = true;
    search->held = *found;
    found->elf = NULL;
    search->hold_until = search->is_late ? g_get_monotonic_time() + MAX_HOLD_MICROSECONDS : 0;
    search->images->held_count++;
    search->outcome->is_held = true;
    if (!search->outcome->build_id)
        search->outcome->build_id = g_strdup(elf->build_id);
    return true;
}

/* Takes ownership of the debug file, which may be NULL. */
static bool send_held(struct image_search *search, struct file *debug_file, GError **error)
{
    g_auto(CandidateFile) found = search->held;
    g_auto(CandidateFile) debug = {0};
    search->held.elf = NULL;
    search->outcome->is_held = false;
    search->images->held_count--;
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
    bool is_trusted = !elf->build_id && is_named_by_option(search->images->options, place);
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
    const struct images *images = search->images;
    return search->wanted.kind != IMAGE_VDSO || is_found(search->outcome) ||
           try_image(search, vdso_copy(images->options, images->machine, &search->wanted), false,
                     error);
}

static bool search_everywhere(struct image_search *search, GError **error)
{
    const struct images *images = search->images;
    const struct wanted_image *wanted = &search->wanted;
    const struct search_outcome *outcome = search->outcome;
    /* Without --symfs the running vdso comes first, as the cache's may be another machine's. */
    bool prefers_files = images->options->symfs != NULL;
    if (!prefers_files && !try_running_vdso(search, error))
        return false;
    g_autoptr(GPtrArray) places = places_of_image(images->options, images->machine, wanted);
    for (guint i = 0; i < places->len && !is_found(outcome); i++) {
        const char *place = places->pdata[i];
        if (!try_image(search, open_place(search, place), places_is_from_package(place), error))
            return false;
    }
    if (prefers_files && !try_running_vdso(search, error))
        return false;
    if (!is_found(outcome) && wanted->build_id && outcome->searches == 1)
        start_download(search, DOWNLOAD_PROGRAM, wanted->build_id);
    return true;
}

/* `path` is NULL if nothing came. */
static bool finish_download(struct image_search *search, const char *path, GError **error)
{
    search->is_downloading = false;
    if (search->wants_debug_file ? !search->held.elf : is_found(search->outcome))
        return true;
    struct file *file = path ? file_open(path, NULL) : NULL;
    if (search->wants_debug_file)
        return send_held(search, file, error);
    if (!try_image(search, file, true, error))
        return false;
    /* A kernel's debug file has the code too, unlike a program's. */
    if (!is_found(search->outcome) && search->wanted.kind != IMAGE_PROGRAM &&
        search->download_kind == DOWNLOAD_PROGRAM)
        start_download(search, DOWNLOAD_DEBUG_FILE, search->wanted.build_id);
    return true;
}

/*
 * Called when a pipe can wait no longer. Code matters more than names, so held images are sent
 * without their debug files.
 */
static bool stop_waiting(struct images *images, GError **error)
{
    for (guint i = 0; i < images->downloading->len; i++) {
        struct image_search *search = images->downloading->pdata[i];
        search->is_late = true;
        bool may_hold =
            g_get_monotonic_time() < search->hold_until && images->held_count < MAX_HELD_IMAGES;
        if (search->held.elf && !may_hold && !send_held(search, NULL, error))
            return false;
    }
    return true;
}

/* The first search whose download can still be used, or NULL. */
static const struct image_search *first_awaited(const struct images *images)
{
    for (guint i = 0; i < images->downloading->len; i++) {
        const struct image_search *search = images->downloading->pdata[i];
        if (search->held.elf || !is_found(search->outcome))
            return search;
    }
    return NULL;
}

/* A live pipe waits for each download only once, to save its waiting time for new ones. */
static bool has_new_download(const struct images *images)
{
    for (guint i = 0; i < images->downloading->len; i++) {
        if (!((const struct image_search *)images->downloading->pdata[i])->is_late)
            return true;
    }
    return false;
}

bool images_collect(struct images *images, GError **error)
{
    int64_t notice_at = g_get_monotonic_time() + MICROSECONDS_BEFORE_NOTICE;
    while (images->downloading->len > 0) {
        const struct image_search *awaited = first_awaited(images);
        int64_t began = g_get_monotonic_time();
        if (awaited && began > notice_at) {
            input_warn(images->options, "still waiting for %s from debuginfod", awaited->path);
            notice_at = INT64_MAX;
        }
        int64_t deadline = awaited ? wait_limit_deadline(&images->wait_limit, images->feed,
                                                         has_new_download(images))
                                   : 0;
        g_autofree char *path = NULL;
        struct image_search *search = downloads_take(images->downloads, deadline, &path);
        wait_limit_spend(&images->wait_limit, began);
        if (!search && deadline == 0)
            return stop_waiting(images, error);
        if (search && !finish_download(search, path, error))
            return false;
        if (search && !search->is_downloading)
            g_ptr_array_remove(images->downloading, search);
    }
    return true;
}

/*
 * One path can lead to different files, as it does in containers. Without a build ID, only the
 * inode tells them apart. Returns 0 where the path is enough.
 */
static uint64_t deciding_inode(const struct images *images, const struct auxtrace_mmap *mmap,
                               uint64_t inode)
{
    if (mmap->build_id)
        return 0;
    if (g_hash_table_contains(images->machine->shared_paths, mmap->path))
        return inode != 0 ? inode : UINT64_MAX; /* which no file has */
    return images->machine->is_live && !images->options->symfs ? inode : 0;
}

static void forget_oldest_outcomes(struct images *images)
{
    for (GList *link = images->recent.head; link && images->recent.length >= MAX_OUTCOMES;) {
        struct search_outcome *outcome = link->data;
        link = link->next;
        if (outcome->open_searches > 0)
            continue;
        g_queue_unlink(&images->recent, &outcome->link);
        g_hash_table_remove(images->outcomes, outcome->key);
    }
}

static struct search_outcome *outcome_of(struct images *images, const struct wanted_image *wanted)
{
    g_autofree char *key = g_strdup_printf(
        "%s %" PRIu64 " %s", wanted->build_id ? wanted->build_id : "", wanted->inode, wanted->path);
    struct search_outcome *outcome = g_hash_table_lookup(images->outcomes, key);
    if (outcome) {
        g_queue_unlink(&images->recent, &outcome->link);
        g_queue_push_tail_link(&images->recent, &outcome->link);
        return outcome;
    }
    forget_oldest_outcomes(images);
    outcome = g_new(struct search_outcome, 1);
    *outcome = (struct search_outcome){.key = g_steal_pointer(&key), .link.data = outcome};
    outcome->build_id = g_strdup(wanted->build_id);
    if (wanted->build_id || used_names_claim(images->paths, wanted->path, wanted->inode))
        outcome->name = g_strdup(wanted->path);
    else
        outcome->name = g_strdup_printf("%s#%" PRIu64, wanted->path, wanted->inode);
    g_hash_table_insert(images->outcomes, outcome->key, outcome);
    g_queue_push_tail_link(&images->recent, &outcome->link);
    return outcome;
}

/* The file may have changed since, so what it said of itself is forgotten too. */
static void start_afresh(struct search_outcome *outcome, const struct wanted_image *wanted)
{
    outcome->is_refused = false;
    outcome->searches = 0;
    outcome->retry_round = 0;
    g_free(outcome->build_id);
    outcome->build_id = g_strdup(wanted->build_id);
}

/* Finds out whether the daemon has the image, if it may have or may have released it. */
static bool renew(struct images *images, const struct wanted_image *wanted,
                  struct search_outcome *outcome, GError **error)
{
    if (outcome->retry_round != 0 && outcome->retry_round <= images->round)
        start_afresh(outcome, wanted);
    bool was_sent = outcome->is_sent;
    if (outcome->renewed_round == images->round || (!was_sent && outcome->renewed_round != 0))
        return true;
    outcome->renewed_round = images->round;
    if (!feed_renew_image(images->feed, outcome->build_id ? wanted->path : outcome->name,
                          outcome->build_id, &outcome->is_sent, error))
        return false;
    if (was_sent && !outcome->is_sent)
        start_afresh(outcome, wanted);
    return true;
}

void images_begin_round(struct images *images)
{
    images->round++;
}

static bool look_for(struct images *images, struct wanted_image wanted,
                     struct search_outcome *outcome, GError **error)
{
    outcome->searches++;
    struct image_search *search = search_new(images, wanted, outcome);
    bool is_fine = search_everywhere(search, error);
    if (search->is_downloading)
        g_ptr_array_add(images->downloading, search);
    else
        search_free(search);
    if (!is_found(outcome) && !wanted.build_id && outcome->searches == 1 &&
        g_hash_table_contains(images->machine->shared_paths, wanted.path))
        input_warn(images->options,
                   "several files were at %s, and the recording does not say which one "
                   "process %d ran: record with --buildid-mmap",
                   wanted.path, wanted.pid);
    return is_fine && (images->held_count < MAX_HELD_IMAGES || images_collect(images, error));
}

bool images_map(struct images *images, enum image_kind kind, struct auxtrace_sideband record,
                uint64_t inode, GError **error)
{
    struct auxtrace_mmap *mmap = &record.mmap;
    struct wanted_image wanted = {kind,
                                  mmap->path,
                                  mmap->build_id,
                                  record.pid,
                                  mmap->address,
                                  mmap->length,
                                  deciding_inode(images, mmap, inode)};
    struct search_outcome *outcome = outcome_of(images, &wanted);
    if (!renew(images, &wanted, outcome, error))
        return false;
    bool asks_processes = images->machine->is_live || !images->options->symfs;
    if (!is_found(outcome) && !outcome->is_refused &&
        outcome->searches < (asks_processes ? MAX_SEARCHES : 1) &&
        !look_for(images, wanted, outcome, error))
        return false;
    mmap->build_id = outcome->build_id;
    mmap->path = outcome->build_id ? mmap->path : outcome->name;
    return feed_sideband(images->feed, &record, error);
}
