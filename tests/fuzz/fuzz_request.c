/* Any bytes at all on a connection. What comes back must be JSON, and the daemon must let go. */
#include "daemon/server/transport/plain_json.h"
#include "tests/fuzz/stage.h"

#include <poll.h>
#include <sys/socket.h>

/* A call that waits, as for a capture to close, may never end by itself. */
static const int patience_ms = 200;

static bool takes_more_replies(GString *received)
{
    for (size_t size = 0; (size = strlen(received->str)) < received->len;) {
        g_autoptr(json_t) reply = json_loadb(received->str, size, JSON_REJECT_DUPLICATES, NULL);
        const json_t *parameters = json_object_get(reply, "parameters");
        g_assert_true(json_is_object(parameters));
        /* Of the calls with many replies, only SaveCapture is sure to end. */
        bool is_saving = json_object_get(parameters, "head") || json_object_get(parameters, "part");
        if (json_is_true(json_object_get(reply, "continues")) && !is_saving)
            return false;
        g_string_erase(received, 0, (gssize)size + 1);
    }
    return true;
}

/* The daemon's quick reader must agree with jansson on whatever it takes. */
static void compare_readers(const char *data, size_t size)
{
    for (size_t at = 0; at < size;) {
        g_autofree char *text = g_strndup(data + at, strnlen(data + at, size - at));
        g_autoptr(json_t) quick = plain_json_load(text);
        g_autoptr(json_t) usual = quick ? json_loads(text, JSON_REJECT_DUPLICATES, NULL) : NULL;
        g_assert_true(!quick || json_equal(quick, usual));
        at += strlen(text) + 1;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    compare_readers((const char *)data, size);
    struct stage stage;
    stage_start(&stage);
    send(stage.agent_fd, data, size, MSG_DONTWAIT);
    shutdown(stage.agent_fd, SHUT_WR);
    g_autoptr(GString) received = g_string_new(NULL);
    struct pollfd readable = {.fd = stage.agent_fd, .events = POLLIN};
    while (takes_more_replies(received) && poll(&readable, 1, patience_ms) != 0) {
        char bytes[4096];
        ssize_t count = recv(stage.agent_fd, bytes, sizeof bytes, MSG_DONTWAIT);
        if (count == 0)
            break;
        g_string_append_len(received, bytes, MAX(count, 0));
    }
    stage_stop(&stage);
    return 0;
}
