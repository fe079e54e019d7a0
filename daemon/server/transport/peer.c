#include "daemon/server/transport/peer.h"

#include "daemon/base/cpu_time.h"
#include "daemon/base/fault.h"
#include "daemon/server/transport/request.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* A longer message would keep the loop from others for more than a millisecond or two. */
    MAX_PARSE_ON_LOOP = 32 * 1024,
    /* As much parsed JSON takes as long to free. */
    MAX_FREE_ON_LOOP = 2 << 20,
    /* A reply this short is sent whatever its user has in hand: a connection has only one. */
    ASSURED_REPLY = 64 * 1024,
    /* The kernel may grant less. The more it holds, the less often a writer has to stop. */
    SEND_BUFFER_BYTES = 1 << 20,
};

/* All that can free a peer happens in its turn, so no caller is left holding a freed one. */
static void give_turn(void *user_data)
{
    event_add(((struct peer *)user_data)->turn, &(struct timeval){0});
}

static char *encode(json_t *reply)
{
    char *text = json_dumps(reply, JSON_COMPACT);
    g_assert(text);
    json_decref(reply);
    return text;
}

struct sent_reply {
    char *text;
    struct budget *budget;
    size_t weight;
    int fd; /* or -1 */
};

static void free_reply(void *user_data, bool written G_GNUC_UNUSED)
{
    g_autofree struct sent_reply *reply = user_data;
    budget_give(reply->budget, RESOURCE_MESSAGE_BYTES, reply->weight);
    free(reply->text);
    if (reply->fd >= 0)
        close(reply->fd);
}

/* Takes the text, and the descriptor unless that is -1. */
static void send_text(struct call *call, char *text, int fd)
{
    size_t size = strlen(text) + 1;
    struct sent_reply *reply = g_new(struct sent_reply, 1);
    *reply = (struct sent_reply){text, call->peer->identity.budget, .fd = fd};
    if (call->oneway) {
        free_reply(reply, false);
        return;
    }
    reply->weight = size > ASSURED_REPLY ? size : 0;
    g_autoptr(GError) error = NULL;
    if (!budget_take(reply->budget, RESOURCE_MESSAGE_BYTES, reply->weight, &error)) {
        free(text);
        reply->weight = 0;
        reply->text = encode(json_pack(
            "{ss s{so}}", "error", WIRE_INTERFACE ".LimitExceeded", "parameters", "message",
            json_sprintf("no room for a reply of %zu bytes: %s", size, error->message)));
        size = strlen(reply->text) + 1;
    }
    send_queue_add(call->peer->send_queue, &(struct outgoing){reply->text, size, free_reply, reply,
                                                              fd >= 0 ? &reply->fd : NULL});
}

static void release_json(void *json)
{
    json_decref(json);
}

static void end_call(struct call *call, char *text)
{
    struct peer *peer = call->peer;
    /* These go first, so that the client finds its budget free again. */
    incoming_free(call->message);
    budget_give(peer->identity.budget, RESOURCE_MESSAGE_BYTES, call->weight);
    if (call->reply_fd >= 0)
        close(call->reply_fd);
    send_text(call, text, -1);
    if (call->weight > MAX_FREE_ON_LOOP)
        pool_run(peer->identity.pool, release_json, call->json);
    else
        json_decref(call->json);
    free(call->reply);
    g_free(call);
    peer->call = NULL;
    give_turn(peer);
}

void call_prepare_reply(struct call *call, json_t *parameters)
{
    call->reply = encode(json_pack("{so}", "parameters", parameters ? parameters : json_object()));
}

size_t call_reply_room(const struct call *call)
{
    size_t room = budget_room(call->message->sender->budget, RESOURCE_MESSAGE_BYTES);
    return MAX(room, ASSURED_REPLY);
}

struct json_writer call_begin_written_reply(void)
{
    struct json_writer reply = {0};
    json_writer_begin_object(&reply, NULL);
    json_writer_begin_object(&reply, "parameters");
    return reply;
}

struct json_writer call_begin_written_part(void)
{
    struct json_writer reply = {0};
    json_writer_begin_object(&reply, NULL);
    json_writer_bool(&reply, "continues", true);
    json_writer_begin_object(&reply, "parameters");
    return reply;
}

bool call_prepare_written_reply(struct call *call, struct json_writer *reply, size_t max_size,
                                GError **error)
{
    if (reply->size > max_size) {
        json_writer_clear(reply);
        budget_refuse(call->message->sender->budget, RESOURCE_MESSAGE_BYTES, error);
        g_prefix_error(error, "no room for a reply of over %zu bytes: ", max_size);
        return false;
    }
    json_writer_end_object(reply);
    json_writer_end_object(reply);
    call->reply = json_writer_take(reply, &(size_t){0});
    return true;
}

void call_reply(struct call *call, json_t *parameters)
{
    if (!call->reply)
        call_prepare_reply(call, parameters);
    end_call(call, g_steal_pointer(&call->reply));
}

void call_continue(struct call *call, json_t *parameters)
{
    if (parameters)
        call->reply = encode(json_pack("{sb so}", "continues", true, "parameters", parameters));
    send_text(call, g_steal_pointer(&call->reply), call->reply_fd);
    call->peer->was_passed_descriptor |= call->reply_fd >= 0;
    call->reply_fd = -1;
}

bool call_may_pass_descriptor(const struct call *call)
{
    return !call->peer->was_passed_descriptor;
}

void call_pass_descriptor(struct call *call, int fd)
{
    call->reply_fd = fd;
}

void call_fail_as(struct call *call, const char *name, json_t *parameters)
{
    end_call(call, encode(json_pack("{ss so}", "error", name, "parameters", parameters)));
}

void call_fail(struct call *call, GError *error)
{
    static const char *const names[] = {
        [FAULT_INVALID_FIELD] = WIRE_INTERFACE ".InvalidField",
        [FAULT_NO_SUCH_CAPTURE] = WIRE_INTERFACE ".NoSuchCapture",
        [FAULT_NO_SUCH_IMAGE] = WIRE_INTERFACE ".NoSuchImage",
        [FAULT_CAPTURE_EXISTS] = WIRE_INTERFACE ".CaptureExists",
        [FAULT_BAD_INPUT] = WIRE_INTERFACE ".BadInput",
        [FAULT_NEEDS_HISTORY] = WIRE_INTERFACE ".NeedsHistory",
        [FAULT_LIMIT_EXCEEDED] = WIRE_INTERFACE ".LimitExceeded",
        [FAULT_NO_ROOM] = WIRE_INTERFACE ".LimitExceeded",
    };
    g_assert(error->domain == FAULT);
    if (error->code == FAULT_NO_ROOM && call->peer->host->on_no_room(call)) {
        g_error_free(error);
        return;
    }
    json_t *parameters = json_object();
    char *message = error->message;
    if (error->code == FAULT_INVALID_FIELD || error->code == FAULT_NEEDS_HISTORY) {
        char *separator = strstr(message, ": ");
        *separator = '\0';
        json_object_set_new(parameters, "field", wire_text(message));
        message = separator + 2;
    }
    json_object_set_new(parameters, "message", wire_text(message));
    call_fail_as(call, names[error->code], parameters);
    g_error_free(error);
}

void call_conclude(struct call *call, GError *error)
{
    if (error)
        call_fail(call, error);
    else
        call_reply(call, NULL);
}

static bool parse_call(struct call *call, GError **error)
{
    struct request request = {0};
    bool parsed = request_parse(call->message->text, GPOINTER_TO_UINT(call->user_data),
                                call->message->sender->budget, &request, error);
    call->weight = request.weight;
    call->user_data = NULL;
    call->json = request.json;
    call->method = request.method;
    call->parameters = request.parameters;
    call->more = request.more;
    call->upgrade = request.upgrade;
    call->oneway = request.oneway;
    return parsed;
}

static void finish_work(void *user_data)
{
    struct call *call = user_data;
    struct peer *peer = call->peer;
    int64_t began = thread_cpu_time() - call->work_time;
    give_turn(peer); /* it may have left meanwhile */
    call->after_work(call, g_steal_pointer(&call->error));
    peer->cpu_time += thread_cpu_time() - began;
}

static void do_work(void *user_data)
{
    struct call *call = user_data;
    if (call->work(call, &call->error) && call->work != parse_call && !call->work_is_short)
        incoming_close_descriptors(call->message);
    call->work_time = pool_task_cpu_time();
    mailbox_post(call->peer->host->mailbox, finish_work, call);
}

static void post_work(struct call *call, bool is_short,
                      bool (*work)(struct call *call, GError **error),
                      void (*after)(struct call *call, GError *error))
{
    call->on_hang_up = call->on_hurry = call->on_all_sent = call->on_tick = NULL;
    call->on_receipts = NULL;
    call->work = work;
    call->after_work = after;
    call->work_is_short = is_short;
    pool_run(is_short ? call->peer->host->short_work : call->peer->identity.pool, do_work, call);
}

void call_on_worker(struct call *call, bool (*work)(struct call *call, GError **error),
                    void (*after)(struct call *call, GError *error))
{
    post_work(call, false, work, after);
}

void call_on_short_worker(struct call *call, bool (*work)(struct call *call, GError **error),
                          void (*after)(struct call *call, GError *error))
{
    post_work(call, true, work, after);
}

static void dispatch(struct call *call, GError *error)
{
    call->feeds = false;
    if (error)
        call_fail(call, error);
    else
        call->peer->host->on_call(call);
}

static void start_call(struct peer *peer, struct incoming *message)
{
    struct call *call = peer->call = g_new0(struct call, 1);
    call->peer = peer;
    call->message = message;
    call->reply_fd = -1;
    call->user_data = GUINT_TO_POINTER(peer->host->config->message_depth);
    GError *error = g_steal_pointer(&message->refusal);
    if (!error && message->text->len > MAX_PARSE_ON_LOOP) {
        call->feeds = true;
        call_on_worker(call, parse_call, dispatch);
        return;
    }
    if (!error)
        parse_call(call, &error);
    dispatch(call, error);
}

static void free_peer(struct peer *peer)
{
    peer->host->on_gone(peer);
    send_queue_close(peer->send_queue);
    receive_buffer_clear(&peer->receive_buffer);
    event_free(peer->readable);
    event_free(peer->turn);
    close(peer->fd);
    g_free(peer);
}

static bool has_hung_up(const struct peer *peer)
{
    struct pollfd state = {.fd = peer->fd};
    return poll(&state, 1, 0) > 0 && state.revents & (POLLHUP | POLLERR);
}

static void take_turn(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *user_data)
{
    struct peer *peer = user_data;
    if (peer->has_left && peer->call && peer->call->on_hang_up)
        peer->call->on_hang_up(peer->call);
    if (peer->call && peer->call->on_all_sent && send_queue_is_empty(peer->send_queue))
        peer->call->on_all_sent(peer->call);
    /* A client that does not read its replies gets no more of them. */
    if (!peer->call && (peer->has_left || send_queue_is_empty(peer->send_queue))) {
        struct incoming *message = receive_buffer_take(&peer->receive_buffer);
        if (!message && peer->said_all) {
            free_peer(peer);
            return;
        }
        if (message) {
            int64_t began = thread_cpu_time();
            start_call(peer, message);
            peer->cpu_time += thread_cpu_time() - began;
        }
        /* If the new call waits, no other event would come to end it. */
        if (message && peer->has_left)
            give_turn(peer);
    }
    if (peer->said_all || !g_queue_is_empty(&peer->receive_buffer.complete))
        event_del(peer->readable);
    else
        event_add(peer->readable, NULL);
}

static void on_readable(evutil_socket_t fd, short what, void *user_data)
{
    struct peer *peer = user_data;
    int64_t began = thread_cpu_time();
    peer->heard_at = g_get_monotonic_time();
    if (!receive_buffer_read(&peer->receive_buffer, fd, peer->host->config->message_size)) {
        peer->said_all = true;
        peer->has_left = has_hung_up(peer);
    }
    struct client_signs signs = receive_buffer_take_signs(&peer->receive_buffer);
    if (signs.receipts > 0 && peer->call && peer->call->on_receipts)
        peer->call->on_receipts(peer->call, signs.receipts);
    if (signs.is_in_hurry && peer->call && peer->call->on_hurry)
        peer->call->on_hurry(peer->call);
    peer->cpu_time += thread_cpu_time() - began;
    take_turn(fd, what, peer);
}

struct peer *peer_new(struct peer_host *host, int fd, struct identity identity)
{
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
    struct peer *peer = g_new(struct peer, 1);
    *peer = (struct peer){
        .host = host,
        .identity = identity,
        .send_queue = send_queue_new(host->loop, host->mailbox, fd, give_turn, peer),
        .fd = fd,
        .receive_buffer = {.sender = &peer->identity},
        .readable = event_new(host->loop, fd, EV_READ | EV_PERSIST, on_readable, peer),
        .turn = evtimer_new(host->loop, take_turn, peer),
    };
    event_add(peer->readable, NULL);
    return peer;
}

void peer_drop(struct peer *peer)
{
    shutdown(peer->fd, SHUT_RDWR);
    receive_buffer_clear(&peer->receive_buffer);
    peer->said_all = peer->has_left = true;
    give_turn(peer);
}

void peer_check(struct peer *peer)
{
    if (!event_pending(peer->readable, EV_READ, NULL) && !peer->has_left && has_hung_up(peer)) {
        peer->has_left = true;
        give_turn(peer);
    }
    if (peer->call && peer->call->on_tick)
        peer->call->on_tick(peer->call);
}

void peer_expect_spaces(struct peer *peer)
{
    peer->receive_buffer.drops_spaces = true;
}
