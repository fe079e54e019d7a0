/*
 * The captures that the daemon holds, and whose they are. It makes an agent wait while its capture
 * has no room, and drops closed captures when they are old.
 * For the event loop.
 */
#pragma once

#include "daemon/server/captures/endings.h"
#include "daemon/server/captures/entry.h"

struct capture_list;

/* One capture that a call asks about. An empty array of these asks about all. */
struct capture_choice {
    const char *name; /* the call's; NULL if the id is given */
    uint64_t id;
};

struct capture_list *capture_list_new(const struct peer_host *host);

/* Drops all captures, finished or not. Free the list only when the workers have stopped. */
void capture_list_abandon(struct capture_list *captures);
void capture_list_free(struct capture_list *captures);

/* Hears of every capture. Each of these is optional, and may remove this listener but no other. */
struct capture_listener {
    /* No worker has seen the capture yet, and this must not give it to one. on_opened is next. */
    void (*on_opening)(struct capture_listener *listener, struct capture_entry *entry);
    void (*on_opened)(struct capture_listener *listener, struct capture_entry *entry);
    /* Some pass of it that was watched has made progress: see capture_list_post_progress(). */
    void (*on_progress)(struct capture_listener *listener, struct capture_entry *entry);
    /* These two are called just before the entry is marked as finished, or is dropped. */
    void (*on_finishing)(struct capture_listener *listener, struct capture_entry *entry);
    void (*on_dropping)(struct capture_listener *listener, struct capture_entry *entry);
};

/* For a view of the capture with this id. Any thread may call. */
void capture_list_post_progress(void *captures, uint64_t id);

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

/* Fills in the settings that come from the configuration, and those that come from the owner. */
void capture_list_configure(struct capture_list *captures, const struct identity *owner,
                            struct capture_setup *setup);

uint64_t capture_list_new_id(struct capture_list *captures);

/* Adds a clip, and takes the name, the clip and one of the owner's RESOURCE_CLIPS. */
struct capture_entry *capture_list_add_clip(struct capture_list *captures,
                                            const struct identity *owner, char *name,
                                            struct clip *clip);

/* Adds a view that has finished, under its own id, and retains it. */
void capture_list_add_view(struct capture_list *captures, const struct peer *viewer,
                           struct capture *view, struct capture_entry *source);

/* For one that is finished. The queries and views that are using it end too. */
void capture_list_drop(struct capture_entry *entry);

/* Completes the setup, and starts a capture that the peer feeds. */
struct capture_entry *capture_list_open(struct capture_list *captures, struct peer *agent,
                                        struct capture_setup *setup, GError **error);

/* The capture with this id, if the peer is feeding it, for the call that the peer is making. */
struct capture_entry *capture_list_find_fed(const struct capture_list *captures, struct peer *agent,
                                            int64_t id, GError **error);

/*
 * The chosen entries, oldest first and each once. With no choice, it leaves out clips and views. It
 * fails as capture_list_find_chosen() does.
 */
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
void capture_list_reply_with_status(struct capture *capture, struct call *call, json_t *parameters);

/* Completes the capture's input. The call, which may be NULL, gets its status at the end. */
void capture_list_close(struct capture_entry *entry, struct call *call);

bool capture_list_is_feeding(const struct capture_list *captures, const struct peer *agent);

/* The peer has gone. Closes the captures that it fed, and drops its views. */
void capture_list_forget_peer(struct capture_list *captures, const struct peer *peer);

struct endings *capture_list_endings(const struct capture_list *captures);

/* Applies the silence delay and retention, and makes room. Call it now and then. */
void capture_list_tick(struct capture_list *captures);

/* Whether every capture is finished, and those who waited for that have fetched its end. */
bool capture_list_is_idle(const struct capture_list *captures);
