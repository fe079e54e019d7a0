#include "daemon/server/transport/receive_buffer.h"

#include "daemon/base/fault.h"
#include "proto/sample_format.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    READ_SIZE = 64 * 1024,
    /* So that a read of many tiny messages does not become much more memory. */
    MAX_MESSAGES_PER_READ = 64,
};

struct passed {
    int fd;
    struct budget *budget;
};

static void close_passed(struct passed passed)
{
    /* A socket may be set to linger, which would make close() wait. */
    setsockopt(passed.fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
    close(passed.fd);
    budget_give(passed.budget, RESOURCE_DESCRIPTORS, 1);
}

static void close_on_worker(void *user_data)
{
    g_autofree struct passed *passed = user_data;
    close_passed(*passed);
}

/* Only a file in memory has seals, and closing one of those waits for nobody. */
static void discard_passed(const struct identity *sender, int fd)
{
    struct passed passed = {fd, sender->budget};
    if (fcntl(fd, F_GET_SEALS) >= 0)
        close_passed(passed);
    else
        pool_run(sender->pool, close_on_worker, g_memdup2(&passed, sizeof passed));
}

void incoming_close_descriptors(struct incoming *message)
{
    while (message->fd_count > 0)
        close_passed((struct passed){message->fds[--message->fd_count], message->sender->budget});
}

static void drop_text(struct incoming *message)
{
    if (!message->text)
        return;
    budget_give(message->sender->budget, RESOURCE_MESSAGE_BYTES, message->text->len);
    g_string_free(g_steal_pointer(&message->text), true);
}

void incoming_free(struct incoming *message)
{
    if (!message)
        return;
    drop_text(message);
    for (unsigned i = 0; i < message->fd_count; i++)
        discard_passed(message->sender, message->fds[i]);
    g_clear_error(&message->refusal);
    g_free(message);
}

void receive_buffer_clear(struct receive_buffer *buffer)
{
    g_clear_pointer(&buffer->partial, incoming_free);
    for (struct incoming *message = NULL; (message = receive_buffer_take(buffer));)
        incoming_free(message);
}

struct incoming *receive_buffer_take(struct receive_buffer *buffer)
{
    return g_queue_pop_head(&buffer->complete);
}

struct client_signs receive_buffer_take_signs(struct receive_buffer *buffer)
{
    struct client_signs signs = buffer->signs;
    buffer->signs = (struct client_signs){0};
    return signs;
}

/* Returns whether the byte is one. */
static bool note_sign(struct client_signs *signs, char byte)
{
    signs->receipts += byte == SUBSCRIBER_RECEIPT;
    signs->is_in_hurry |= byte == SUBSCRIBER_HURRY;
    return byte == SUBSCRIBER_HEARTBEAT || byte == SUBSCRIBER_RECEIPT || byte == SUBSCRIBER_HURRY;
}

static void add_text(struct incoming *message, const char *text, size_t size, size_t size_limit)
{
    if (!message->refusal && message->text->len + size > size_limit)
        g_set_error(&message->refusal, FAULT, FAULT_LIMIT_EXCEEDED,
                    "the message is longer than [limits] message_size = %zu", size_limit);
    if (!message->refusal &&
        budget_take(message->sender->budget, RESOURCE_MESSAGE_BYTES, size, &message->refusal))
        g_string_append_len(message->text, text, (gssize)size);
    else
        drop_text(message);
}

static void refuse_many_descriptors(struct incoming *message)
{
    if (!message->refusal)
        g_set_error(&message->refusal, FAULT, FAULT_LIMIT_EXCEEDED,
                    "a call may carry %d descriptors at most", WIRE_MAX_FDS);
}

static void add_descriptor(struct incoming *message, int fd)
{
    budget_charge(message->sender->budget, RESOURCE_DESCRIPTORS, 1);
    if (message->fd_count < WIRE_MAX_FDS) {
        message->fds[message->fd_count++] = fd;
        return;
    }
    refuse_many_descriptors(message);
    discard_passed(message->sender, fd);
}

/* `room` is how many the kernel was asked for. It has dropped any others. */
static void add_descriptors(struct incoming *message, struct msghdr *header, size_t room)
{
    size_t count = 0;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int fd = -1;
            memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
            add_descriptor(message, fd);
            count++;
        }
    }
    if (!(header->msg_flags & MSG_CTRUNC) || message->refusal)
        return;
    if (count < room)
        g_set_error(&message->refusal, FAULT, FAULT_LIMIT_EXCEEDED,
                    "the daemon has run out of file descriptors");
    else if (room < WIRE_MAX_FDS)
        budget_refuse(message->sender->budget, RESOURCE_DESCRIPTORS, &message->refusal);
    else
        refuse_many_descriptors(message);
}

/* Returns the message that the last byte belongs to. */
static struct incoming *add_bytes(struct receive_buffer *buffer, const char *at, const char *end,
                                  size_t size_limit)
{
    struct incoming *message = NULL;
    do {
        if (!buffer->partial) {
            buffer->partial = g_new0(struct incoming, 1);
            buffer->partial->text = g_string_new(NULL);
            buffer->partial->sender = buffer->sender;
        }
        message = buffer->partial;
        while (buffer->drops_spaces && !message->refusal && message->text->len == 0 && at < end &&
               note_sign(&buffer->signs, *at))
            at++;
        const char *nul = memchr(at, '\0', (size_t)(end - at));
        add_text(message, at, (size_t)((nul ? nul : end) - at), size_limit);
        if (nul)
            g_queue_push_tail(&buffer->complete, g_steal_pointer(&buffer->partial));
        at = nul ? nul + 1 : end;
    } while (at < end);
    return message;
}

/* How many of the waiting bytes to take now. */
static ssize_t peek_size(int fd, char *bytes)
{
    ssize_t size = recv(fd, bytes, READ_SIZE, MSG_DONTWAIT | MSG_PEEK);
    const char *at = bytes;
    for (unsigned count = 0; size > 0 && count < MAX_MESSAGES_PER_READ; count++, at++) {
        at = memchr(at, '\0', (size_t)(bytes + size - at));
        if (!at)
            return size;
    }
    return size > 0 ? at - bytes : size;
}

bool receive_buffer_read(struct receive_buffer *buffer, int fd, size_t size_limit)
{
    char bytes[READ_SIZE];
    ssize_t size = peek_size(fd, bytes);
    /* Accept no descriptor past the limit: once received, it may be slow to close. */
    size_t room = budget_room(buffer->sender->budget, RESOURCE_DESCRIPTORS);
    room = MIN(room, WIRE_MAX_FDS);
    union {
        char bytes[CMSG_SPACE(WIRE_MAX_FDS * sizeof(int))];
        struct cmsghdr alignment;
    } control;
    struct msghdr header = {
        .msg_iov = &(struct iovec){bytes, (size_t)size},
        .msg_iovlen = 1,
        .msg_control = control.bytes,
        .msg_controllen = CMSG_LEN(room * sizeof(int)),
    };
    if (size > 0)
        size = recvmsg(fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size <= 0)
        return size < 0 && (errno == EAGAIN || errno == EINTR);
    /* The kernel ends a read with the bytes that descriptors were sent with. */
    add_descriptors(add_bytes(buffer, bytes, bytes + size, size_limit), &header, room);
    return true;
}
