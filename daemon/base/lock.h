/*
 * The daemon's locks, and the one order in which they may be taken.
 *
 * Each lock has a rank from the list below. A thread may take a lock only if all those that it
 * holds come earlier in the list, so threads cannot deadlock. This is checked each time: a breach
 * is a GLib critical, which the tests make fatal.
 *
 * They are pthread's locks and not GLib's, because ThreadSanitizer can see these.
 */
#pragma once

#include <glib.h>
#include <pthread.h>

enum lock_rank {
    /* These can be held for long, even while waiting for a helper process. */
    LOCK_THREAD,       /* one traced thread's replayer, for a replay job or a query's copy */
    LOCK_LINES_HELPER, /* one helper process that reads DWARF */
    LOCK_DEMANGLER,
    LOCK_DISASSEMBLER,

    /* These are held while work is done in memory. */
    LOCK_PASS, /* a pass's queues, sequencer and scheduler */
    LOCK_STORE,
    LOCK_OPENCSD, /* the library's global state */
    LOCK_MACHINE,
    LOCK_POKE_MARKS,
    LOCK_IMAGE_REGISTRY,
    LOCK_BLOCK_CACHE, /* for adding to one image's blocks */
    LOCK_RUN_NUMBERS,
    LOCK_GRAPH_TABLES, /* for adding to a pass's labels or links */
    LOCK_IMAGE_NAMES,  /* for adding to one image's names */
    LOCK_HELPER_SLOTS, /* the table of which image has which DWARF helper */
    LOCK_MEMO,
    LOCK_CALL_SUMMARY, /* for adding to one query's durations or slowest calls */

    /*
     * The event loop's thread always counts as holding this rank, so that taking any of the slower
     * locks above is a breach of the order.
     */
    LOCK_EVENT_LOOP,

    /* These are held for a moment. */
    LOCK_CAPTURE,
    LOCK_PASS_SUMMARY,
    LOCK_HISTORY_HOLDERS,
    LOCK_SUBSCRIBER_LIST,
    LOCK_DELIVERY, /* for sending to one subscriber */
    LOCK_SHARED_SLOTS,
    LOCK_SEND_QUEUE,
    LOCK_SAMPLE_ACCOUNT,
    LOCK_MAILBOX,
    LOCK_POOL,
    LOCK_CHUNK_MEMORY,
};

/* Notes that the calling thread is about to take a lock of this rank, or has let go of it. */
void lock_rank_enter(enum lock_rank rank);
void lock_rank_leave(enum lock_rank rank);

struct mutex {
    pthread_mutex_t mutex;
    enum lock_rank rank;
};

struct rwlock {
    pthread_rwlock_t rwlock;
    enum lock_rank rank;
};

#define MUTEX_OF(rank) ((struct mutex){PTHREAD_MUTEX_INITIALIZER, rank})

static inline void mutex_lock(struct mutex *lock)
{
    lock_rank_enter(lock->rank);
    pthread_mutex_lock(&lock->mutex);
}

static inline void mutex_unlock(struct mutex *lock)
{
    lock_rank_leave(lock->rank);
    pthread_mutex_unlock(&lock->mutex);
}

static inline void rwlock_lock_to_read(struct rwlock *lock)
{
    lock_rank_enter(lock->rank);
    pthread_rwlock_rdlock(&lock->rwlock);
}

static inline void rwlock_lock_to_write(struct rwlock *lock)
{
    lock_rank_enter(lock->rank);
    pthread_rwlock_wrlock(&lock->rwlock);
}

static inline void mutex_leave_scope(struct mutex **lock)
{
    mutex_unlock(*lock);
}

static inline void rwlock_leave_scope(struct rwlock **lock)
{
    lock_rank_leave((*lock)->rank);
    pthread_rwlock_unlock(&(*lock)->rwlock);
}

#define LOCK_SCOPED(type, acquire, release, lock)                                                  \
    __attribute__((cleanup(release), unused)) type *G_PASTE(held_, __LINE__) = (acquire(lock), lock)

/* Each holds the lock until the enclosing block ends. */
#define WITH_MUTEX(lock) LOCK_SCOPED(struct mutex, mutex_lock, mutex_leave_scope, lock)
#define WITH_READ_LOCK(lock)                                                                       \
    LOCK_SCOPED(struct rwlock, rwlock_lock_to_read, rwlock_leave_scope, lock)
#define WITH_WRITE_LOCK(lock)                                                                      \
    LOCK_SCOPED(struct rwlock, rwlock_lock_to_write, rwlock_leave_scope, lock)
