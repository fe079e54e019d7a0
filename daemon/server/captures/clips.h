/*
 * A clip in the list is asleep: it has its excerpt, and no capture. So a trigger's clips cost no
 * decoding, and little of any budget but their own. A call that names one waits while it is
 * decoded, and then finds an ordinary closed capture. It goes back to sleep when it has not been
 * used for a while. For the event loop, unless a call says otherwise.
 */
#pragma once

#include "daemon/server/captures/capture_list.h"

struct clips;

/* It borrows both. Free it only when the workers have stopped. */
struct clips *clips_new(const struct peer_host *host, struct capture_list *captures);
void clips_free(struct clips *clips);

/* A new name for the capture's next clip, such as "web@3". Any thread may call. */
char *clips_next_name(struct capture *source);

/* The `on_cut` of a clip that is in the list before it is cut. Any thread may call. */
void clips_post_cut(void *clips);

/*
 * Returns false if all the chosen clips are awake. Otherwise it takes the call, which is made again
 * when they are, or fails if one cannot be woken.
 */
bool clips_wake_chosen(struct clips *clips, struct call *call, const GArray *choices);

/* The same, until each clip among the entries has been awake once, if it can be now. */
bool clips_wake_for_status(struct clips *clips, struct call *call, const GPtrArray *entries);

/* A new reference to the clip's CaptureStatus. Until it has been awake, that has no counts. */
json_t *clips_status(const struct capture_entry *entry);

/* Call it now and then. */
void clips_tick(struct clips *clips);
