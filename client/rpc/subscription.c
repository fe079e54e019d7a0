#include "client/rpc/subscription.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/sample_format.h"
#include "proto/wire.h"

/* If the daemon has gone, the next read will show it. */
static void send_receipt(const struct subscription *subscription)
{
    TEMP_FAILURE_RETRY(send(connection_socket(subscription->connection),
                            &(char){SUBSCRIBER_RECEIPT}, 1, MSG_NOSIGNAL));
}

/* Without our first receipt, the daemon goes on sending all samples through the socket. */
static void accept_memory(struct subscription *subscription, int fd)
{
    /* Reading a file that has shrunk would raise SIGBUS. */
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0)
        return;
    const char *memory = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return;
    subscription->memory = (struct json_span){memory, (size_t)file.st_size};
    send_receipt(subscription);
}

bool subscription_start(struct subscription *subscription, struct connection *connection,
                        const char *method, json_t *parameters, GError **error)
{
    subscription_clear(subscription);
    subscription->connection = connection;
    if (!connection_send_call(connection, method, parameters, true, error))
        return false;
    size_t length = 0;
    int fd = -1;
    const char *message = connection_receive_passed(connection, &length, &fd, error);
    bool continues = false;
    g_autoptr(json_t) reply = message ? connection_parse_reply(message, &continues, error) : NULL;
    if (reply && fd >= 0)
        accept_memory(subscription, fd);
    if (fd >= 0)
        close(fd);
    const json_t *waiting = json_object_get(reply, "waiting");
    subscription->is_of_history = waiting != NULL;
    subscription->is_waiting = !json_is_false(waiting);
    return reply != NULL;
}

void subscription_clear(struct subscription *subscription)
{
    if (subscription->memory.at)
        munmap((void *)subscription->memory.at, subscription->memory.length);
    *subscription = (struct subscription){0};
}

static bool is_batch_of_lines(const char *message, size_t length)
{
    size_t head = strlen(SAMPLE_BATCH_HEAD);
    size_t tail = strlen(SAMPLE_BATCH_TAIL);
    return length >= head + tail && memcmp(message, SAMPLE_BATCH_HEAD, head) == 0 &&
           memcmp(message + length - tail, SAMPLE_BATCH_TAIL, tail) == 0;
}

static void hand_over_lines(const char *message, size_t length, subscription_handler handler,
                            void *user_data)
{
    const char *last_newline = message + length - strlen(SAMPLE_BATCH_TAIL);
    for (const char *line = message + strlen(SAMPLE_BATCH_HEAD); line < last_newline;) {
        const char *newline = memchr(line, '\n', last_newline + 1 - line);
        const char *end = newline[-1] == ',' ? newline - 1 : newline;
        if (end > line)
            handler((struct json_span){line, end - line}, user_data);
        line = newline + 1;
    }
}

/* For a reply that is not in lines, such as the last one, which brings the status. */
static void hand_over_array(json_t *samples, subscription_handler handler, void *user_data)
{
    for (size_t i = 0; i < json_array_size(samples); i++) {
        char *line = json_dumps(json_array_get(samples, i), JSON_COMPACT | JSON_ENCODE_ANY);
        handler((struct json_span){line, strlen(line)}, user_data);
        free(line);
    }
}

/* A whole number that is not negative; or else UINT64_MAX. */
static uint64_t count_of(const json_t *batch, const char *key)
{
    const json_t *value = json_object_get(batch, key);
    return json_is_integer(value) && json_integer_value(value) >= 0
               ? (uint64_t)json_integer_value(value)
               : UINT64_MAX;
}

static bool hand_over_shared(const struct subscription *subscription, const json_t *batch,
                             const struct sample_handlers *handlers, GError **error)
{
    struct json_span memory = subscription->memory;
    uint64_t offset = count_of(batch, SHARED_BATCH_KEY_OFFSET);
    uint64_t size = count_of(batch, SHARED_BATCH_KEY_SIZE);
    uint64_t dropped = count_of(batch, SHARED_BATCH_KEY_DROPPED);
    if (offset >= memory.length || size == 0 || size > memory.length - offset ||
        memory.at[offset + size - 1] != '\n' || dropped == UINT64_MAX) {
        g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL,
                    "the daemon's reply refers to samples that are not in its shared memory");
        return false;
    }
    const char *line = memory.at + offset;
    const char *end = line + size;
    if (handlers->lines) {
        handlers->lines((struct json_span){line, size}, dropped, handlers->user_data);
    } else {
        for (const char *newline = NULL; (newline = memchr(line, '\n', end - line));
             line = newline + 1)
            handlers->sample((struct json_span){line, newline - line}, handlers->user_data);
    }
    send_receipt(subscription);
    return true;
}

static bool read_reply(const struct subscription *subscription, struct json_span message,
                       const struct sample_handlers *handlers, json_t **ending, GError **error)
{
    if (is_batch_of_lines(message.at, message.length)) {
        hand_over_lines(message.at, message.length, handlers->sample, handlers->user_data);
        return true;
    }
    bool continues = false;
    g_autoptr(json_t) reply = connection_parse_reply(message.at, &continues, error);
    if (!reply)
        return false;
    hand_over_array(json_object_get(reply, SAMPLE_BATCH_KEY), handlers->sample,
                    handlers->user_data);
    const json_t *shared = json_object_get(reply, SHARED_BATCH_KEY);
    if (json_is_object(shared) && !hand_over_shared(subscription, shared, handlers, error))
        return false;
    if (handlers->reply)
        handlers->reply(reply, handlers->user_data);
    if (!continues)
        *ending = g_steal_pointer(&reply);
    return true;
}

bool subscription_receive(const struct subscription *subscription,
                          const struct sample_handlers *handlers, json_t **ending, GError **error)
{
    struct json_span message = {0};
    message.at = connection_receive(subscription->connection, &message.length, error);
    return message.at && read_reply(subscription, message, handlers, ending, error);
}

void subscription_keep_alive(struct connection *connection)
{
    send(connection_socket(connection), &(char){SUBSCRIBER_HEARTBEAT}, 1,
         MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool subscription_read(const char *message, size_t length, subscription_handler handler,
                       void *user_data, json_t **ending, GError **error)
{
    return read_reply(&(struct subscription){0}, (struct json_span){message, length},
                      &(struct sample_handlers){handler, .user_data = user_data}, ending, error);
}
