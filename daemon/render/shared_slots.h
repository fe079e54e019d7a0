/*
 * Memory that one subscriber can read, so that its samples need not be copied through its socket.
 * It is cut into slots. A sink takes a slot and fills it; the slot is then lent to the subscriber,
 * who gives slots back in the order in which they were lent.
 *
 * The daemon makes the file and seals it. The subscriber can neither write nor resize it, so it
 * cannot make a worker fault or wait. Any thread may call.
 */
#pragma once

#include "daemon/base/budget.h"

#define SHARED_SLOT_SIZE ((size_t)1 << 20)

struct shared_slots;

/*
 * As many slots as fit in `max_size`. Sets *fd to their file, for the caller to close. Returns NULL
 * if too few fit, or if the system has no such memory to give. The budget must outlive the slots.
 */
struct shared_slots *shared_slots_new(struct budget *budget, size_t max_size, int *fd);
void shared_slots_free(struct shared_slots *slots);

/*
 * NULL if the subscriber has yet to send its first receipt, if no slot is free, or if the budget is
 * too low for another one. A slot that has been used counts as backlog_bytes for good.
 */
char *shared_slots_take(struct shared_slots *slots);

/* A slot that was taken must go to one of these two. */
void shared_slots_put_back(struct shared_slots *slots, const char *slot);
void shared_slots_lend(struct shared_slots *slots, const char *slot, size_t size);

size_t shared_slots_offset(const struct shared_slots *slots, const char *slot);

struct returned_slots {
    unsigned count;
    size_t size; /* of what was in them */
};

/*
 * The subscriber's first receipt says that it can read the memory, and each later one gives back
 * a slot. Any beyond those are ignored.
 */
struct returned_slots shared_slots_note_receipts(struct shared_slots *slots, size_t count);

/* For how many microseconds slots have been lent without one coming back; 0 if none is lent. */
int64_t shared_slots_stalled_for(struct shared_slots *slots);
