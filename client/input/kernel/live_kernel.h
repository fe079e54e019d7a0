/*
 * Keeps the daemon's copy of a running kernel's code up to date. Each round, it reads the list of
 * modules to find those that were loaded or unloaded, and has kernel_watch.h look for patches. Only
 * the feed's thread may call.
 */
#pragma once

#include "client/input/kernel/kcore.h"
#include "client/input/kernel/kernel_images.h"

struct live_kernel;

/* Borrows its arguments. `text` is the kernel's mmap record, which is the template for others. */
struct live_kernel *live_kernel_new(struct feed *feed, const struct traced_arch *arch,
                                    struct kernel_images *images, struct kcore *kcore,
                                    const struct auxtrace_sideband *text);
void live_kernel_free(struct live_kernel *live);

/* Does what kernel_images_map() does, and then watches the code for changes. */
bool live_kernel_map(struct live_kernel *live, struct kernel_code *code, GError **error);

/* Call once a round, before its trace is sent. `latest` is the newest position that was read. */
bool live_kernel_poll(struct live_kernel *live, int64_t latest, GError **error);
