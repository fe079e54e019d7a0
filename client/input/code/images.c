#include "client/input/code/images.h"

#include "client/input/code/image_search.h"
#include "client/input/code/wait_limit.h"

enum {
    /* A process can be gone before we look in its root, so we try again with others that map it. */
    MAX_SEARCHES = 8,
    MAX_HELD_IMAGES = 128, /* each has an open file */
    MICROSECONDS_BEFORE_NOTICE = 45000000,
};

struct images {
    struct search_context context;
    GPtrArray *downloading; /* struct image_search */
    struct wait_limit wait_limit;
};

struct images *images_new(struct feed *feed, const struct traced_machine *machine)
{
    struct images *images = g_new0(struct images, 1);
    images->context = (struct search_context){
        .feed = feed,
        .options = feed->options,
        .machine = machine,
        .downloads = downloads_new(feed->options),
        .outcomes = outcomes_new(feed),
    };
    images->downloading = g_ptr_array_new_with_free_func(image_search_free);
    return images;
}

void images_free(struct images *images)
{
    if (!images)
        return;
    downloads_free(images->context.downloads);
    g_ptr_array_unref(images->downloading);
    outcomes_free(images->context.outcomes);
    g_free(images);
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
        bool may_hold = g_get_monotonic_time() < search->hold_until &&
                        images->context.held_count < MAX_HELD_IMAGES;
        if (search->held.elf && !may_hold && !image_search_send_held(search, NULL, error))
            return false;
    }
    return true;
}

/* The first search whose download can still be used, or NULL. */
static const struct image_search *first_awaited(const struct images *images)
{
    for (guint i = 0; i < images->downloading->len; i++) {
        const struct image_search *search = images->downloading->pdata[i];
        if (search->held.elf || !outcome_is_found(search->outcome))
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
            input_warn(images->context.options, "still waiting for %s from debuginfod",
                       awaited->path);
            notice_at = INT64_MAX;
        }
        int64_t deadline = awaited ? wait_limit_deadline(&images->wait_limit, images->context.feed,
                                                         has_new_download(images))
                                   : 0;
        g_autofree char *path = NULL;
        struct image_search *search = downloads_take(images->context.downloads, deadline, &path);
        wait_limit_spend(&images->wait_limit, began);
        if (!search && deadline == 0)
            return stop_waiting(images, error);
        if (search && !image_search_finish_download(search, path, error))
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
    if (g_hash_table_contains(images->context.machine->shared_paths, mmap->path))
        return inode != 0 ? inode : UINT64_MAX; /* which no file has */
    return images->context.machine->is_live && !images->context.options->symfs ? inode : 0;
}

void images_begin_round(struct images *images)
{
    outcomes_begin_round(images->context.outcomes);
}

static bool look_for(struct images *images, struct wanted_image wanted,
                     struct search_outcome *outcome, GError **error)
{
    outcome->searches++;
    struct image_search *search = image_search_new(&images->context, wanted, outcome);
    bool is_fine = image_search_run(search, error);
    if (search->is_downloading)
        g_ptr_array_add(images->downloading, search);
    else
        image_search_free(search);
    if (!outcome_is_found(outcome) && !wanted.build_id && outcome->searches == 1 &&
        g_hash_table_contains(images->context.machine->shared_paths, wanted.path))
        input_warn(images->context.options,
                   "several files were at %s, and the recording does not say which one "
                   "process %d ran: record with --buildid-mmap",
                   wanted.path, wanted.pid);
    return is_fine &&
           (images->context.held_count < MAX_HELD_IMAGES || images_collect(images, error));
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
    struct search_outcome *outcome = outcomes_get(images->context.outcomes, &wanted);
    if (!outcomes_renew(images->context.outcomes, &wanted, outcome, error))
        return false;
    bool asks_processes = images->context.machine->is_live || !images->context.options->symfs;
    if (!outcome_is_found(outcome) && !outcome->is_refused &&
        outcome->searches < (asks_processes ? MAX_SEARCHES : 1) &&
        !look_for(images, wanted, outcome, error))
        return false;
    mmap->build_id = outcome->build_id;
    mmap->path = outcome->build_id ? mmap->path : outcome->name;
    return feed_sideband(images->context.feed, &record, error);
}
