#include "daemon/server/transport/send_queue.h"

#include "daemon/base/lock.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>

struct send_queue {
    atomic_uint references;
    struct mailbox *mailbox;
    void (*on_empty)(void *);
    void *user_data;
    struct event *writable; /* the loop's; NULL once closed */

    struct mutex lock;
    int fd; /* -1 once nothing more can be written */
    GQueue messages;
    size_t written; /* of the first */
    int64_t last_progress;
    bool loop_will_write;
};

static void finish_first(struct send_queue *queue, bool written)
{
    g_autofree struct outgoing *message = g_queue_pop_head(&queue->messages);
    queue->written = 0;
    message->done(message->user_data, written);
}

static ssize_t send_with_descriptor(int socket_fd, const struct outgoing *message)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.bytes = {0}};
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(sizeof(int));
    memcpy(control.bytes + CMSG_LEN(0), message->fd, sizeof(int));
    struct msghdr header = {
        .msg_iov = &(struct iovec){(void *)message->bytes, message->size},
        .msg_iovlen = 1,
        .msg_control = control.bytes,
        .msg_controllen = sizeof control.bytes,
    };
    return sendmsg(socket_fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static ssize_t send_some(int socket_fd, const struct outgoing *message, size_t written)
{
    if (message->fd && written == 0) {
        ssize_t count = send_with_descriptor(socket_fd, message);
        /* The descriptor alone may be refused, as when too many of them are unread. */
        if (count >= 0 || errno == EAGAIN || errno == EINTR)
            return count;
    }
    return send(socket_fd, message->bytes + written, message->size - written,
                MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Returns whether nothing is left. Hold the lock. */
static bool flush(struct send_queue *queue)
{
    for (const struct outgoing *first = NULL; (first = g_queue_peek_head(&queue->messages));) {
        if (queue->fd < 0) {
            finish_first(queue, false);
            continue;
        }
        ssize_t count = send_some(queue->fd, first, queue->written);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            return false;
        if (count < 0) {
            shutdown(queue->fd, SHUT_RDWR); /* so that the reading side notices */
            queue->fd = -1;
            continue;
        }
        queue->last_progress = g_get_monotonic_time();
        queue->written += (size_t)count;
        if (queue->written == first->size)
            finish_first(queue, true);
    }
    return true;
}

static void on_writable(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *user_data)
{
    struct send_queue *queue = user_data;
    mutex_lock(&queue->lock);
    bool is_empty = flush(queue);
    queue->loop_will_write = !is_empty;
    mutex_unlock(&queue->lock);
    if (is_empty)
        queue->on_empty(queue->user_data);
    else
        event_add(queue->writable, NULL);
}

static void wait_for_room(void *user_data)
{
    struct send_queue *queue = user_data;
    if (queue->writable)
        event_add(queue->writable, NULL);
    send_queue_release(queue);
}

struct send_queue *send_queue_new(struct event_base *loop, struct mailbox *mailbox, int fd,
                                  void (*on_empty)(void *), void *user_data)
{
    struct send_queue *queue = g_new0(struct send_queue, 1);
    queue->references = 1;
    queue->mailbox = mailbox;
    queue->on_empty = on_empty;
    queue->user_data = user_data;
    queue->writable = event_new(loop, fd, EV_WRITE, on_writable, queue);
    queue->lock = MUTEX_OF(LOCK_SEND_QUEUE);
    queue->fd = fd;
    return queue;
}

void send_queue_close(struct send_queue *queue)
{
    g_clear_pointer(&queue->writable, event_free);
    mutex_lock(&queue->lock);
    queue->fd = -1;
    flush(queue);
    mutex_unlock(&queue->lock);
    send_queue_release(queue);
}

struct send_queue *send_queue_retain(struct send_queue *queue)
{
    queue->references++;
    return queue;
}

void send_queue_release(struct send_queue *queue)
{
    if (--queue->references == 0)
        g_free(queue);
}

void send_queue_add(struct send_queue *queue, const struct outgoing *message)
{
    WITH_MUTEX(&queue->lock);
    if (g_queue_is_empty(&queue->messages))
        queue->last_progress = g_get_monotonic_time();
    g_queue_push_tail(&queue->messages, g_memdup2(message, sizeof *message));
    if (flush(queue) || queue->loop_will_write)
        return;
    queue->loop_will_write = true;
    mailbox_post(queue->mailbox, wait_for_room, send_queue_retain(queue));
}

bool send_queue_is_empty(struct send_queue *queue)
{
    WITH_MUTEX(&queue->lock);
    return g_queue_is_empty(&queue->messages);
}

int64_t send_queue_stalled_for(struct send_queue *queue)
{
    WITH_MUTEX(&queue->lock);
    /* A socket wakes its writer only when it is nearly empty, which a slow reader can put off. */
    return flush(queue) ? 0 : g_get_monotonic_time() - queue->last_progress;
}
