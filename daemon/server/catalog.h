/* The captures that the daemon holds, whose they are, and who follows them. For the event loop. */
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/server/transport/peer.h"

struct catalog;

struct entry {
    uint64_t id;
    char *name;
    struct identity owner;
    struct capture *capture;
    struct peer *agent; /* NULL once the capture's input is complete */
    bool is_finished;   /* and all of it decoded */

    /* The rest is private. */
    struct catalog *catalog;
    struct call *waiting; /* for room or, once the input is complete, for the end */
    struct call *refused; /* waits for a dropped capture to be freed */
    bool has_new_room;    /* one has been since its agent's call began */
    int64_t finished_at;
    int64_t heard_at; /* when its agent last fed it, or could not; 0 once it is taken for silent */
};

/* A subscriber's interest in captures. Its owner keeps it until catalog_unfollow(). */
struct follower {
    struct identity identity;
    const char *name; /* NULL to follow all */
    struct subscriber *subscriber;
    /* With a name: that capture has ended. It must call catalog_unfollow(). */
    void (*on_finished)(struct follower *follower, struct entry *entry);
    struct entry *entry; /* with a name: NULL until there is such a capture */
};

struct catalog *catalog_new(const struct peer_host *host);

/* Drops all captures, finished or not. Workers may post to the catalog until they have stopped. */
void catalog_abandon(struct catalog *catalog);
void catalog_free(struct catalog *catalog);

/* Completes the setup, and starts a capture that the peer feeds. */
struct entry *catalog_open(struct catalog *catalog, struct peer *agent, struct capture_setup *setup,
                           GError **error);

/* The capture with this id, if the peer is feeding it, for the call that the peer is making. */
struct entry *catalog_find_fed(const struct catalog *catalog, struct peer *agent, int64_t id,
                               GError **error);

/* The entries that someone may see, oldest first; with a name, the one that it means to them. */
GPtrArray *catalog_select(const struct catalog *catalog, const struct identity *viewer,
                          const char *name, GError **error);

/* Replies to the call when the capture has room for more trace. */
void catalog_await_room(struct entry *entry, struct call *call);

/*
 * For a call that has found no room in a budget. If a closed capture of its user can give way,
 * takes the call, and has it made again when that capture has been freed.
 */
bool catalog_make_room(struct catalog *catalog, struct call *call);

/* Has a worker end the call with the capture's status. Takes the reply's other parameters. */
void catalog_reply_with_status(const struct entry *entry, struct call *call, json_t *parameters);

/* Completes the capture's input. The call, which may be NULL, gets its status at the end. */
void catalog_close(struct entry *entry, struct call *call);

bool catalog_is_feeding(const struct catalog *catalog, const struct peer *agent);

/* Closes the captures that the peer feeds. */
void catalog_close_fed(struct catalog *catalog, const struct peer *agent);

void catalog_follow(struct catalog *catalog, struct follower *follower);
void catalog_unfollow(struct catalog *catalog, struct follower *follower);

/* Call when the follower's subscriber is no longer behind. */
void catalog_wake(struct catalog *catalog, const struct follower *follower);

/* Applies the silence delay and retention, and makes room. Call it now and then. */
void catalog_tick(struct catalog *catalog);

/* Whether every capture is finished. */
bool catalog_is_idle(const struct catalog *catalog);
