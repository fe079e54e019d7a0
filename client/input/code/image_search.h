/* Tries each place for one image and its debug file, and sends what it finds. */
#pragma once

#include <sys/stat.h>

#include "client/input/code/downloads.h"
#include "client/input/code/elf_probe.h"
#include "client/input/code/outcomes.h"

/* What all the searches of one input share. */
struct search_context {
    struct feed *feed;
    const struct input_options *options;
    const struct traced_machine *machine;
    struct downloads *downloads; /* the user data of each is its search */
    struct outcomes *outcomes;
    unsigned held_count; /* of images that wait for their debug files */
};

/* A file that may be the image, or its debug file. */
struct candidate_file {
    struct elf_probe *elf;
    struct stat status; /* from before it was unpacked */
};

/* One search for an image. It lasts until its last download has ended. */
struct image_search {
    struct search_context *context;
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

struct image_search *image_search_new(struct search_context *context, struct wanted_image wanted,
                                      struct search_outcome *outcome);
void image_search_free(void *data);

/* Tries the local places. It may leave the search downloading. */
bool image_search_run(struct image_search *search, GError **error);

/* `path` is NULL if nothing came. It may start another download. */
bool image_search_finish_download(struct image_search *search, const char *path, GError **error);

/* Sends the image that is held. Takes ownership of the debug file, which may be NULL. */
bool image_search_send_held(struct image_search *search, struct file *debug_file, GError **error);
