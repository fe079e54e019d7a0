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
