/*
 * Which connection has a bookmark in which capture: see daemon/capture/changes.h. A bookmark does
 * not keep its capture from being dropped. For the event loop.
 */
#pragma once

#include "daemon/server/captures/capture_list.h"

/* In one capture. Each slows its replay, and takes some of its profile bytes. */
#define BOOKMARKS_PER_USER 8

struct bookmark {
    const struct peer *peer;
    uint64_t number; /* by which the capture knows it */
    uint64_t place;  /* by which the client knows it; this changes whenever it moves */
};

struct bookmarks;

/* Borrows the list. */
struct bookmarks *bookmarks_new(const struct capture_list *captures);
void bookmarks_free(struct bookmarks *bookmarks);

/* NULL if the peer has none there. It is valid until any is added or removed. */
struct bookmark *bookmarks_find(const struct bookmarks *bookmarks, const struct peer *peer,
                                uint64_t capture_id);

/* The same for a new one, where the peer has none. NULL if its user has too many there. */
struct bookmark *bookmarks_add(struct bookmarks *bookmarks, const struct peer *peer,
                               uint64_t capture_id);

/* Gives it a place that no bookmark has had. */
void bookmarks_move(struct bookmarks *bookmarks, struct bookmark *bookmark);

/* For one that its capture has already dropped. */
void bookmarks_remove(struct bookmarks *bookmarks, const struct peer *peer, uint64_t capture_id);

/* The peer has gone. Removes its bookmarks, and has workers drop them from their captures. */
void bookmarks_forget_peer(struct bookmarks *bookmarks, const struct peer *peer);
