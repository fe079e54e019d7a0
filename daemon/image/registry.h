/*
 * Shares images between captures, and counts each once against every user who holds it. They are
 * matched by content, never by name or build ID, so one user's upload cannot stand in for
 * another's. A user is known by their budget. Any thread may call.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/image/image.h"

/*
 * Takes ownership of the image. Returns a reference to it, or to an equal one that is already
 * shared; NULL if the user has no room for it. It compares whole images, so call it on a worker.
 */
struct image *registry_share(struct image *image, struct budget *user, GError **error);

/* The user must hold a reference already. */
struct image *registry_retain(struct image *image, struct budget *user);

/* The same for any user, while someone else holds a reference. NULL if the user has no room. */
struct image *registry_retain_for(struct image *image, struct budget *user, GError **error);

void registry_release(struct image *image, struct budget *user);

/* The same, but if only the user's keys would then hold the image, those go too. */
void registry_discard(struct image *image, struct budget *user);

/* What an image costs a user who holds it, and among how many references, apart from keys. */
struct image_cost {
    uint64_t image_bytes;
    uint64_t block_bytes;
    unsigned references;
};

struct image_cost registry_cost(struct image *image, struct budget *user);

/* Caches the image under the user's own key, until the memory is needed for something else. */
void registry_remember(struct image *image, struct budget *user, const char *key);

/* A reference to what the user has under the key, or NULL. */
struct image *registry_recall(struct budget *user, const char *key);

/* As budget_take() of image bytes, but it first drops cached images, least recently used first. */
bool registry_take_bytes(struct budget *user, uint64_t bytes, GError **error);

/*
 * A cached image keeps its blocks. This drops such images while half of the user's block bytes are
 * spent. It costs next to nothing otherwise.
 */
void registry_make_room_for_blocks(struct budget *user);

/* Drops every key. Call it before the budgets are freed. */
void registry_forget_keys(void);
