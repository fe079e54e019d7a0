#include "client/rpc/subscription.h"

#include <string.h>
#include <sys/socket.h>

#include "proto/sample_format.h"
#include "proto/wire.h"

bool subscription_start(struct connection *connection, json_t *parameters, GError **error)
{
    if (!connection_send_call(connection, "Subscribe", parameters, true, error))
        return false;
    size_t length = 0;
    const char *message = connection_receive(connection, &length, error);
    bool continues = false;
    g_autoptr(json_t) reply = message ? connection_parse_reply(message, &continues, error) : NULL;
    return reply != NULL;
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

bool subscription_receive(struct connection *connection, subscription_handler handler,
                          void *user_data, json_t **status, GError **error)
{
    size_t length = 0;
    const char *message = connection_receive(connection, &length, error);
    return message && subscription_read(message, length, handler, user_data, status, error);
}

void subscription_keep_alive(struct connection *connection)
{
    send(connection_socket(connection), " ", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool subscription_read(const char *message, size_t length, subscription_handler handler,
                       void *user_data, json_t **status, GError **error)
{
    if (is_batch_of_lines(message, length)) {
        hand_over_lines(message, length, handler, user_data);
        return true;
    }
    bool continues = false;
    g_autoptr(json_t) reply = connection_parse_reply(message, &continues, error);
    if (!reply)
        return false;
    hand_over_array(json_object_get(reply, SAMPLE_BATCH_KEY), handler, user_data);
    if (!continues) {
        json_t *final = json_object_get(reply, "status");
        *status = json_is_object(final) ? json_incref(final) : json_object();
    }
    return true;
}
