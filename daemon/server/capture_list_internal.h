/* What capture list.c, eviction.c and followers.c share. For the event loop, unless it says
 * otherwise.
 */
#pragma once

#include "daemon/server/capture_list.h"

struct capture_list {
    const struct peer_host *host;
    GPtrArray *entries; /* oldest first */
    GPtrArray *followers;
    GHashTable *dropped; /* the owners of the captures that are yet to be freed, by id */
    struct endings *endings;
    uint64_t last_id;
};

/* From any thread to the loop, about a capture. */
struct note {
    struct capture_list *captures;
    uint64_t id;
};

static inline struct entry *entry_at(const struct capture_list *captures, guint index)
{
    return captures->entries->pdata[index];
}

/* NULL if there is none. */
struct entry *capture_list_find(const struct capture_list *captures, uint64_t id);

/* The viewer's own newest capture of that name, or else the newest that they may see; or NULL. */
struct entry *capture_list_find_named(const struct capture_list *captures,
                                      const struct identity *viewer, const char *name,
                                      bool only_open);

struct entry *capture_list_find_chosen(const struct capture_list *captures,
                                       const struct identity *viewer, struct capture_choice choice,
                                       GError **error);

/* Call the first when the entry is new, and the second before it is marked as finished. */
void followers_note_opened(struct entry *entry);
void followers_note_finished(struct entry *entry);

/* Frees an entry that has left the list. A worker frees its capture. */
void eviction_free_entry(void *pointer);

/* A capture's `on_freed`, for any thread. The context is the capture list. */
void eviction_note_freed(void *user_data, uint64_t id);

/* It is the user's own capture that goes, so that nobody can push out another's. */
bool eviction_drop_oldest(struct capture_list *captures, const struct identity *owner);

/* Decoding and replay cannot wait for room, so closed captures give way before it runs out. */
void eviction_keep_headroom(struct capture_list *captures, const struct identity *owner);
