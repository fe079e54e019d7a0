/*
 * The captures that the daemon holds, and whose they are. It makes an agent wait while its capture
 * has no room, and drops closed captures when they are old, or when their user is short of room.
 * For the event loop.
 */
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/server/captures/endings.h"
#include "daemon/server/transport/peer.h"

struct capture_list;

struct capture_entry {
    uint64_t id;
    char *name;
    struct identity owner;
    struct capture *capture;
    struct peer *agent; /* NULL once the capture's input is complete */
    bool is_finished;   /* and all of it decoded */

    /* The rest is private. */
    struct capture_list *captures;
    struct call *waiting;     /* for room or, once the input is complete, for the end */
    struct call *refused;     /* waits for a dropped capture to be freed */
    bool has_new_room;        /* a capture of its user was freed during its agent's call */
    struct call *postponed;   /* waits for the next tick, when there may be room for its image */
    bool may_find_image_room; /* its agent's call has an image, and no search has been in vain */
    int64_t finished_at;
    int64_t heard_at; /* when its agent was last busy with it; 0 once it is taken for silent */
};

/* One capture that a call asks about. An empty array of these asks about all. */
struct capture_choice {
    const char *name; /* the call's; NULL if the id is given */
    uint64_t id;
};

struct capture_list *capture_list_new(const struct peer_host *host);

/* Drops all captures, finished or not. Free the list only when the workers have stopped. */
void capture_list_abandon(struct capture_list *captures);
void capture_list_free(struct capture_list *captures);

/* Hears of every capture. */
struct capture_listener {
    void (*on_opened)(struct capture_listener *listener, struct capture_entry *entry);
    /* Called just before the entry is marked as finished. It may remove this listener. */
    void (*on_finishing)(struct capture_listener *listener, struct capture_entry *entry);
};

void capture_list_add_listener(struct capture_list *captures, struct capture_listener *listener);
void capture_list_remove_listener(struct capture_list *captures, struct capture_listener *listener);

/* All of them, oldest first. */
const GPtrArray *capture_list_entries(const struct capture_list *captures);

/* NULL if there is none. */
struct capture_entry *capture_list_find(const struct capture_list *captures, uint64_t id);

/* The viewer's own newest capture of that name, or else the newest that they may see; or NULL. */
struct capture_entry *capture_list_find_named(const struct capture_list *captures,
                                              const struct identity *viewer, const char *name,
                                              bool only_open);

/* Fails if the viewer can see no such capture. */
struct capture_entry *capture_list_find_chosen(const struct capture_list *captures,
                                               const struct identity *viewer,
                                               struct capture_choice choice, GError **error);

/* Completes the setup, and starts a capture that the peer feeds. */
struct capture_entry *capture_list_open(struct capture_list *captures, struct peer *agent,
                                        struct capture_setup *setup, GError **error);

/* The capture with this id, if the peer is feeding it, for the call that the peer is making. */
struct capture_entry *capture_list_find_fed(const struct capture_list *captures, struct peer *agent,
                                            int64_t id, GError **error);

/* The chosen entries, oldest first and each once. It fails as capture_list_find_chosen() does. */
GPtrArray *capture_list_select(const struct capture_list *captures, const struct identity *viewer,
                               const GArray *choices, GError **error);

/* Replies to the call when the capture has room for more trace. */
void capture_list_await_room(struct capture_entry *entry, struct call *call);

/*
 * For a call that has found no room in a budget. If a closed capture of its user can give way, or
 * else idle images may, takes the call, and has it made again when they have been freed.
 */
bool capture_list_make_room(struct capture_list *captures, struct call *call);

/* Has a worker end the call with the capture's status. Takes the reply's other parameters. */
void capture_list_reply_with_status(const struct capture_entry *entry, struct call *call,
                                    json_t *parameters);

/* Completes the capture's input. The call, which may be NULL, gets its status at the end. */
void capture_list_close(struct capture_entry *entry, struct call *call);

bool capture_list_is_feeding(const struct capture_list *captures, const struct peer *agent);

/* The peer has gone. Closes the captures that it fed. */
void capture_list_forget_peer(struct capture_list *captures, const struct peer *peer);

struct endings *capture_list_endings(const struct capture_list *captures);

/* Applies the silence delay and retention, and makes room. Call it now and then. */
void capture_list_tick(struct capture_list *captures);

/* Whether every capture is finished, and those who waited for that have fetched its end. */
bool capture_list_is_idle(const struct capture_list *captures);
