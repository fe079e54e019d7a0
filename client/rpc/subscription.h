/*
 * The client's side of Subscribe and Watch. The daemon puts each sample on a line of its own, so
 * samples are handed over as text without being parsed. Only the thread that uses the connection
 * may call.
 */
#pragma once

#include "client/base/scanner.h"
#include "client/rpc/connection.h"

/* It is given one sample's JSON, which has no terminator and is valid only during the call. */
typedef void (*subscription_handler)(struct json_span sample, void *user_data);

/* It is given whole samples, each with a newline. The gaps among them stand for `dropped` more. */
typedef void (*subscription_lines_handler)(struct json_span lines, uint64_t dropped,
                                           void *user_data);

struct sample_handlers {
    subscription_handler sample;
    subscription_lines_handler lines; /* optional; it takes large batches in place of `sample` */
    /* Optional. It is given the parameters of each reply that is not a batch of samples. */
    void (*reply)(json_t *parameters, void *user_data);
    void *user_data;
};

/* The daemon puts large batches in memory that it shares, if it can. Zero this to start with. */
struct subscription {
    struct connection *connection; /* borrowed */
    struct json_span memory;
    bool is_of_history;
    bool is_waiting; /* for trace that is yet to be decoded */
};

/* Borrows the parameters. Returns once the subscription is in force. It can start again. */ bool
subscription_start(struct subscription *subscription, struct connection *connection,
                   const char *method, json_t *parameters, GError **error);
void subscription_clear(struct subscription *subscription);

typedef struct subscription Subscription;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Subscription, subscription_clear)

/*
 * Waits for the next batch, and hands over its samples. After the last batch, *ending is the
 * last reply's parameters, for the caller to release; until then it is left alone.
 */
bool subscription_receive(const struct subscription *subscription,
                          const struct sample_handlers *handlers, json_t **ending, GError **error);

/*
 * Tells the daemon that the subscriber is still passing samples on, though it has read none lately.
 */
void subscription_keep_alive(struct connection *connection);

/*
 * Like subscription_receive(), for a caller that has subscribed by itself, without shared memory,
 * and has received a NUL-terminated message.
 */
bool subscription_read(const char *message, size_t length, subscription_handler handler,
                       void *user_data, json_t **ending, GError **error);
