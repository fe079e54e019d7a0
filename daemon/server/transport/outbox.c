#include "daemon/server/transport/outbox.h"

#include "daemon/base/lock.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/socket.h>

struct outbox {
    atomic_uint references;
    struct mailbox *mailbox;
    void (*on_empty)(void *);
    void *context;
    struct event *writable; /* the loop's; NULL once closed */

    pthread_mutex_t lock;
    int fd; /* -1 once nothing more can be written */
    GQueue messages;
    size_t written; /* of the first */
    int64_t last_progress;
    bool loop_will_write;
};

static void finish_first(struct outbox *outbox, bool written)
{
    g_autofree struct outgoing *message = g_queue_pop_head(&outbox->messages);
    outbox->written = 0;
    message->done(message->context, written);
}

/* Returns whether nothing is left. Hold the lock. */
static bool flush(struct outbox *outbox)
{
    for (const struct outgoing *first = NULL; (first = g_queue_peek_head(&outbox->messages));) {
        if (outbox->fd < 0) {
            finish_first(outbox, false);
            continue;
        }
        ssize_t count = send(outbox->fd, first->bytes + outbox->written,
                             first->size - outbox->written, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            return false;
        if (count < 0) {
            shutdown(outbox->fd, SHUT_RDWR); /* so that the reading side notices */
            outbox->fd = -1;
            continue;
        }
        outbox->last_progress = g_get_monotonic_time();
        outbox->written += (size_t)count;
        if (outbox->written == first->size)
            finish_first(outbox, true);
    }
    return true;
}

static void on_writable(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct outbox *outbox = context;
    pthread_mutex_lock(&outbox->lock);
    bool is_empty = flush(outbox);
    outbox->loop_will_write = !is_empty;
    pthread_mutex_unlock(&outbox->lock);
    if (is_empty)
        outbox->on_empty(outbox->context);
    else
        event_add(outbox->writable, NULL);
}

static void wait_for_room(void *context)
{
    struct outbox *outbox = context;
    if (outbox->writable)
        event_add(outbox->writable, NULL);
    outbox_release(outbox);
}

struct outbox *outbox_new(struct event_base *loop, struct mailbox *mailbox, int fd,
                          void (*on_empty)(void *), void *context)
{
    struct outbox *outbox = g_new0(struct outbox, 1);
    outbox->references = 1;
    outbox->mailbox = mailbox;
    outbox->on_empty = on_empty;
    outbox->context = context;
    outbox->writable = event_new(loop, fd, EV_WRITE, on_writable, outbox);
    pthread_mutex_init(&outbox->lock, NULL);
    outbox->fd = fd;
    return outbox;
}

void outbox_close(struct outbox *outbox)
{
    g_clear_pointer(&outbox->writable, event_free);
    pthread_mutex_lock(&outbox->lock);
    outbox->fd = -1;
    flush(outbox);
    pthread_mutex_unlock(&outbox->lock);
    outbox_release(outbox);
}

struct outbox *outbox_retain(struct outbox *outbox)
{
    outbox->references++;
    return outbox;
}

void outbox_release(struct outbox *outbox)
{
    if (--outbox->references == 0)
        g_free(outbox);
}

void outbox_add(struct outbox *outbox, const struct outgoing *message)
{
    WITH_MUTEX(&outbox->lock);
    if (g_queue_is_empty(&outbox->messages))
        outbox->last_progress = g_get_monotonic_time();
    g_queue_push_tail(&outbox->messages, g_memdup2(message, sizeof *message));
    if (flush(outbox) || outbox->loop_will_write)
        return;
    outbox->loop_will_write = true;
    mailbox_post(outbox->mailbox, wait_for_room, outbox_retain(outbox));
}

bool outbox_is_empty(struct outbox *outbox)
{
    WITH_MUTEX(&outbox->lock);
    return g_queue_is_empty(&outbox->messages);
}

int64_t outbox_stalled_for(struct outbox *outbox)
{
    WITH_MUTEX(&outbox->lock);
    /* A socket wakes its writer only when it is nearly empty, which a slow reader can put off. */
    return flush(outbox) ? 0 : g_get_monotonic_time() - outbox->last_progress;
}
