/* Who is at the other end of a socket, and what is each user's. For the event loop. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/server/transport/identity.h"

struct users;

struct users *users_new(struct pool *pool);

/* Budgets last until this, as workers may hold them after their user has left. */
void users_free(struct users *users);

/* Applies the configuration's limits, to present and future users. */
void users_set_limits(struct users *users, const struct config *config);

/* Asks the kernel. Returns false if it will not say. */
bool users_identify(struct users *users, int fd, const struct config *config,
                    struct identity *identity);
