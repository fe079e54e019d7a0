/* One of the captures that the daemon holds. For the event loop. */
#pragma once

#include "daemon/capture/clip.h"
#include "daemon/server/transport/peer.h"

/* It is an agent's capture, a clip or a view. The last two are closed from the start. */
struct capture_entry {
    uint64_t id;
    char *name;
    struct identity owner;
    struct capture *capture; /* NULL for a clip that is asleep: see clips.h */
    struct peer *agent;      /* NULL once the capture's input is complete */
    bool is_finished;        /* and all of it decoded */
    unsigned readers;        /* the queries and views that are using it */

    struct clip *clip;
    json_t *clip_status; /* NULL until it has been awake */
    bool is_waking;
    int64_t used_at;

    /* See snapshots.h. Its agent takes none unless it has polled. */
    struct {
        uint64_t wanted;
        uint64_t taken;
        int64_t polled_at;
    } snapshots;

    /* A view is found only by its ID, and goes with its viewer or its source. */
    const struct peer *viewer;
    uint64_t source_id;

    /* The rest is private to the list and its room. */
    struct capture_list *captures;
    struct call *waiting;     /* for room or, once the input is complete, for the end */
    struct call *refused;     /* waits for a dropped capture to be freed */
    bool has_new_room;        /* a capture of its user was freed during its agent's call */
    struct call *postponed;   /* waits for the next tick, when there may be room for its image */
    bool may_find_image_room; /* its agent's call has an image, and no search has been in vain */
    int64_t finished_at;
    int64_t heard_at; /* when its agent was last busy with it; 0 once it is taken for silent */
};

static inline bool capture_entry_is_agents(const struct capture_entry *entry)
{
    return !entry->clip && !entry->viewer;
}

/* In an array of entries; NULL if there is none. */
static inline struct capture_entry *capture_entries_find(const GPtrArray *entries, uint64_t id)
{
    for (guint i = 0; i < entries->len; i++) {
        if (((const struct capture_entry *)entries->pdata[i])->id == id)
            return entries->pdata[i];
    }
    return NULL;
}
