#include "client/rpc/reply.h"

#include "proto/wire.h"

enum {
    LONGEST_REFUSAL = 16 << 10
};

json_t *reply_parse(const struct reply *reply, GError **error)
{
    bool continues = false;
    if (reply->message)
        return connection_parse_reply(reply->message, &continues, error);
    g_propagate_error(error, g_error_copy(reply->error));
    return NULL;
}

bool reply_succeeded(const struct reply *reply, GError **error)
{
    if (reply->length > LONGEST_REFUSAL)
        return true;
    g_autoptr(json_t) parameters = reply_parse(reply, error);
    return parameters != NULL;
}

bool reply_scan(const struct reply *reply, reply_reader read, void *user_data, GError **error)
{
    enum {
        PARAMETERS,
        ERROR,
        COUNT
    };
    static const struct json_span keys[] = {JSON_KEY("parameters"), JSON_KEY("error")};
    bool is_refusal = false;
    struct scanner scanner = scanner_of((struct json_span){reply->message, reply->length});
    bool has_parameters = false;
    for (struct json_member member = {0}; scanner_next_member(&scanner, keys, COUNT, &member);) {
        is_refusal |= member.index == ERROR;
        has_parameters |= member.index == PARAMETERS;
        if (member.index == PARAMETERS)
            read(&scanner, user_data);
        else
            scanner_take(&scanner);
    }
    /* An error reply is small, so parse it with jansson to get the reason. */
    if (is_refusal || !has_parameters) {
        g_autoptr(json_t) parameters = reply_parse(reply, error);
        if (!parameters)
            return false;
    }
    if (scanner_is_done(&scanner))
        return true;
    g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL,
                "the daemon's reply is malformed");
    return false;
}
