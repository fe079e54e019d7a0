#include "daemon/server/transport/send_queue.h"

#include "daemon/base/lock.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/socket.h>

struct send_queue {
    atomic_uint references;
    struct mailbox *mailbox;
    void (*on_empty)(void *);
    void *user_data;
    struct event *writable; /* the loop's; NULL once closed */

    pthread_mutex_t lock;
    int fd; /* -1 once nothing more can be written */
    GQueue messages;
    size_t written; /* of the first */
    int64_t last_progress;
    bool loop_will_write;
};

static void finish_first(struct send_queue *send_queue, bool written)
{
    g_autofree struct outgoing *message = g_queue_pop_head(&send_queue->messages);
    send_queue->written = 0;
    message->done(message->user_data, written);
}

/* Returns whether nothing is left. Hold the lock. */
static bool flush(struct send_queue *send_queue)
{
    for (const struct outgoing *first = NULL; (first = g_queue_peek_head(&send_queue->messages));) {
        if (send_queue->fd < 0) {
            finish_first(send_queue, false);
            continue;
        }
        ssize_t count = send(send_queue->fd, first->bytes + send_queue->written,
                             first->size - send_queue->written, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            return false;
        if (count < 0) {
            shutdown(send_queue->fd, SHUT_RDWR); /* so that the reading side notices */
            send_queue->fd = -1;
            continue;
        }
        send_queue->last_progress = g_get_monotonic_time();
        send_queue->written += (size_t)count;
        if (send_queue->written == first->size)
            finish_first(send_queue, true);
    }
    return true;
}

static void on_writable(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *user_data)
{
    struct send_queue *send_queue = user_data;
    pthread_mutex_lock(&send_queue->lock);
    bool is_empty = flush(send_queue);
    send_queue->loop_will_write = !is_empty;
    pthread_mutex_unlock(&send_queue->lock);
    if (is_empty)
        send_queue->on_empty(send_queue->user_data);
    else
        event_add(send_queue->writable, NULL);
}

static void wait_for_room(void *user_data)
{
    struct send_queue *send_queue = user_data;
    if (send_queue->writable)
        event_add(send_queue->writable, NULL);
    send_queue_release(send_queue);
}

struct send_queue *send_queue_new(struct event_base *loop, struct mailbox *mailbox, int fd,
                                  void (*on_empty)(void *), void *user_data)
{
    struct send_queue *send_queue = g_new0(struct send_queue, 1);
    send_queue->references = 1;
    send_queue->mailbox = mailbox;
    send_queue->on_empty = on_empty;
    send_queue->user_data = user_data;
    send_queue->writable = event_new(loop, fd, EV_WRITE, on_writable, send_queue);
    pthread_mutex_init(&send_queue->lock, NULL);
    send_queue->fd = fd;
    return send_queue;
}

void send_queue_close(struct send_queue *send_queue)
{
    g_clear_pointer(&send_queue->writable, event_free);
    pthread_mutex_lock(&send_queue->lock);
    send_queue->fd = -1;
    flush(send_queue);
    pthread_mutex_unlock(&send_queue->lock);
    send_queue_release(send_queue);
}

struct send_queue *send_queue_retain(struct send_queue *send_queue)
{
    send_queue->references++;
    return send_queue;
}

void send_queue_release(struct send_queue *send_queue)
{
    if (--send_queue->references == 0)
        g_free(send_queue);
}

void send_queue_add(struct send_queue *send_queue, const struct outgoing *message)
{
    WITH_MUTEX(&send_queue->lock);
    if (g_queue_is_empty(&send_queue->messages))
        send_queue->last_progress = g_get_monotonic_time();
    g_queue_push_tail(&send_queue->messages, g_memdup2(message, sizeof *message));
    if (flush(send_queue) || send_queue->loop_will_write)
        return;
    send_queue->loop_will_write = true;
    mailbox_post(send_queue->mailbox, wait_for_room, send_queue_retain(send_queue));
}

bool send_queue_is_empty(struct send_queue *send_queue)
{
    WITH_MUTEX(&send_queue->lock);
    return g_queue_is_empty(&send_queue->messages);
}

int64_t send_queue_stalled_for(struct send_queue *send_queue)
{
    WITH_MUTEX(&send_queue->lock);
    /* A socket wakes its writer only when it is nearly empty, which a slow reader can put off. */
    return flush(send_queue) ? 0 : g_get_monotonic_time() - send_queue->last_progress;
}
