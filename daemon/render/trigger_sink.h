/* The sink of a subscriber that watches for triggers, and gets their firings as JSON. */
#pragma once

#include "daemon/names/naming.h"
#include "daemon/pass/queues/subscriber.h"

enum trigger_type {
    TRIGGER_ENTER,
    TRIGGER_SLOW,
    TRIGGER_CRASH,
    TRIGGER_LOSS,
};

struct trigger {
    enum trigger_type type;
    char *name;
    struct filter *function; /* for enter and slow; else NULL */
    int64_t duration;        /* for slow */
};

/* What one subscriber watches for. Only the counts change once it is shared. */
struct triggers {
    GArray *list;
    struct filter code;    /* the dsos and symbols that the subscriber has picked */
    struct filter entered; /* the functions of all enter triggers */
    struct naming naming;
    /*
     * Optional, and called on a worker. It returns the name of a new clip of the times, for the
     * caller to free. `owner` is as in struct sink_setup.
     */
    char *(*make_clip)(struct subscriber *subscriber, void *owner, int64_t from, int64_t to,
                       GError **error);

    /*
     * If not 0, a job sends only this many. A thread's firings come in order, so the earliest of
     * all are among those that are sent.
     */
    uint64_t most_for_job;

    _Atomic int64_t firings_left;
    _Atomic uint64_t missed; /* because the subscriber was too far behind */
};

/* It must be zeroed. With a `count` of 0, there is no end to its firings. */
void triggers_init(struct triggers *triggers, int64_t count);
void triggers_clear(struct triggers *triggers);

/* `symbol` is NULL unless the type needs one. */
void triggers_add(struct triggers *triggers, enum trigger_type type, const char *name,
                  const char *symbol, int64_t duration);

/* Call once they are all added. Turns a request that has only a filter into one for their records.
 */
void triggers_make_request(struct triggers *triggers, struct sink_request *request);

/* For one replay job. It borrows its arguments. The second sends the last batch, and frees it. */
struct sink *trigger_sink_new(struct subscriber *subscriber, struct triggers *triggers,
                              struct sink_setup *setup);
void trigger_sink_finish(struct sink *sink);
