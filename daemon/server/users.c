#include "daemon/server/users.h"

#include <errno.h>
#include <sys/socket.h>

struct user {
    struct budget budget;
    struct pool_share *pool;
};

struct users {
    struct budget overall;
    struct pool *pool;
    GHashTable *by_uid;
};

struct users *users_new(struct pool *pool)
{
    struct users *users = g_new0(struct users, 1);
    users->pool = pool;
    users->by_uid = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return users;
}

void users_free(struct users *users)
{
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        g_assert_cmpuint(users->overall.used[resource], ==, 0);
    g_hash_table_unref(users->by_uid);
    g_free(users);
}

static void set_limits(struct budget *budget, const uint64_t *limits)
{
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        budget->limits[resource] = limits[resource];
}

void users_set_limits(struct users *users, const struct config *config)
{
    set_limits(&users->overall, config->overall);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, users->by_uid);
    for (void *user = NULL; g_hash_table_iter_next(&iterator, NULL, &user);)
        set_limits(&((struct user *)user)->budget, config->user);
}

static bool has_supplementary_group(int fd, gid_t group)
{
    socklen_t size = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0 || errno != ERANGE)
        return false;
    g_autofree gid_t *groups = g_malloc(size);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) != 0)
        return false;
    for (size_t i = 0; i < size / sizeof *groups; i++) {
        if (groups[i] == group)
            return true;
    }
    return false;
}

bool users_identify(struct users *users, int fd, const struct config *config,
                    struct identity *identity)
{
    struct ucred credentials;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof credentials}))
        return false;
    struct user *user = g_hash_table_lookup(users->by_uid, GUINT_TO_POINTER(credentials.uid));
    if (!user) {
        user = g_new0(struct user, 1);
        user->budget.overall = &users->overall;
        user->pool = pool_add_share(users->pool);
        set_limits(&user->budget, config->user);
        g_hash_table_insert(users->by_uid, GUINT_TO_POINTER(credentials.uid), user);
    }
    *identity = (struct identity){
        .uid = credentials.uid,
        .in_group =
            config->group != CONFIG_NO_GROUP &&
            (credentials.gid == config->group || has_supplementary_group(fd, config->group)),
        .budget = &user->budget,
        .pool = user->pool,
    };
    return true;
}
