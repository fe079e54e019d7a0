/* Remembers what came of searching for each image, and whether the daemon still has it. */
#pragma once

#include "client/input/code/places.h"
#include "client/input/common/feed.h"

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

    /* The rest is private. */
    char *key;
    GList link; /* in `recent` */
};

static inline bool outcome_is_found(const struct search_outcome *outcome)
{
    return outcome->is_sent || outcome->is_held;
}

struct outcomes;

/* Borrows the feed. */
struct outcomes *outcomes_new(struct feed *feed);
void outcomes_free(struct outcomes *outcomes);

void outcomes_begin_round(struct outcomes *outcomes);

/* Makes one if there is none. It is valid until the next call, or while it has open searches. */
struct search_outcome *outcomes_get(struct outcomes *outcomes, const struct wanted_image *wanted);

/* Finds out whether the daemon has the image, if it may have or may have released it. */
bool outcomes_renew(struct outcomes *outcomes, const struct wanted_image *wanted,
                    struct search_outcome *outcome, GError **error);

/* Call with the daemon's answer, when the image has been sent. */
void outcomes_note_answer(const struct outcomes *outcomes, struct search_outcome *outcome,
                          enum auxtrace_result answer);
