/*
 * The passes of a capture's views that read on from its store, because their spans reach into the
 * future. They get its input as its own pass does, and its agent waits for them as for that.
 */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/pass/pass.h"

struct followers {
    struct mutex lock;
    GPtrArray *passes;
};

/* Any thread may call these. A pass must be removed before its last release. */
void followers_init(struct followers *followers);
void followers_clear(struct followers *followers);
void followers_add(struct followers *followers, struct pass *pass);
void followers_remove(struct followers *followers, struct pass *pass);

/* Whether all have room. As pass_watch(), it asks to be told when that changes. */
bool followers_watch_room(struct followers *followers);

void followers_stop_waiting(struct followers *followers, int64_t position);

/* These two are for workers: see pass_update() and pass_is_full(). */
void followers_update(struct followers *followers);
bool followers_are_full(struct followers *followers);
