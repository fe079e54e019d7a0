/*
 * Finds the patches that a running kernel makes to its code without writing a record.
 *
 * It keeps a copy of what the daemon was sent, and compares that with the kernel's memory. Static
 * keys change most, so they are checked in each of perf's rounds. All other code is compared piece
 * by piece, as time allows.
 *
 * A change cannot be dated exactly. So the daemon is first told that the instruction is unknown,
 * from when it was last seen unchanged. It gets the new instruction only when perf's pipe has
 * caught up with the moment at which the change was found: see throttle.h. Only the feed's thread
 * may call.
 */
#pragma once

#include "client/input/kernel/kcore.h"
#include "client/input/kernel/kernel_images.h"
#include "client/input/kernel/throttle.h"

struct kernel_watch;

/* Borrows its arguments. */
struct kernel_watch *kernel_watch_new(struct feed *feed, const struct traced_arch *arch,
                                      struct kernel_images *images, struct kcore *kcore);
void kernel_watch_free(struct kernel_watch *watch);

struct watched_code {
    struct auxtrace_sideband record; /* the mmap record, whose strings but the path must stay */
    uint64_t address;
    GBytes *bytes;    /* as sent */
    bool is_function; /* one function, which the kernel may free or replace without notice */
};

/* Keeps its own reference to the bytes. Call kernel_watch_release() on their range first. */
void kernel_watch_add(struct kernel_watch *watch, const struct watched_code *code,
                      struct pipe_moment now);

/* Stops watching whatever overlaps the range, which has other code now. */
bool kernel_watch_release(struct kernel_watch *watch, uint64_t address, uint64_t size,
                          struct pipe_moment now, GError **error);

/*
 * Looks for changes. The static keys and the other code each get at most 0.5% of a CPU, however
 * often this is called and however much code there is.
 */
bool kernel_watch_poll(struct kernel_watch *watch, struct pipe_moment now, GError **error);
