/*
 * Keeps the histories of all passes within the budgets for history bytes. What goes first is the
 * oldest history of a closed capture, and then that of an open one. When only the overall budget is
 * short, it is the user with the most who gives way. Any worker may call.
 */
#pragma once

#include "daemon/base/budget.h"

/* A pass has one of these for as long as it has history. */
struct history_holder {
    struct budget *budget;
    _Atomic uint64_t oldest; /* the serial of what it would drop next; 0 if it can drop nothing */
    atomic_bool is_closed;

    /* The first fails if the pass is being freed. The second drops something, and releases it. */
    bool (*try_to_retain)(void *pass);
    void (*give_way)(void *pass);
    void *pass;
};

void history_room_add(struct history_holder *holder);
void history_room_remove(struct history_holder *holder);

/* Call when a user's history may have grown. Hold no pass's lock. */
void history_room_make(struct budget *budget);
