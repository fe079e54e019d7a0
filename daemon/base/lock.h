/* Scoped locks. They are pthread's, not GLib's, because ThreadSanitizer can see these. */
#pragma once

#include <glib.h>
#include <pthread.h>

static inline void lock_release_mutex(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

static inline void lock_release_rwlock(pthread_rwlock_t **lock)
{
    pthread_rwlock_unlock(*lock);
}

#define LOCK_SCOPED(type, acquire, release, lock)                                                  \
    __attribute__((cleanup(release), unused)) type *G_PASTE(held_, __LINE__) = (acquire(lock), lock)

/* Each holds the lock until the enclosing block ends. */
#define WITH_MUTEX(mutex)                                                                          \
    LOCK_SCOPED(pthread_mutex_t, pthread_mutex_lock, lock_release_mutex, mutex)
#define WITH_READ_LOCK(lock)                                                                       \
    LOCK_SCOPED(pthread_rwlock_t, pthread_rwlock_rdlock, lock_release_rwlock, lock)
#define WITH_WRITE_LOCK(lock)                                                                      \
    LOCK_SCOPED(pthread_rwlock_t, pthread_rwlock_wrlock, lock_release_rwlock, lock)
