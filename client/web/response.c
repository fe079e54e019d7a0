#include "client/web/response.h"

#include <event2/buffer.h>

#include "client/base/terminal.h"
#include "client/rpc/connection.h"

void response_header(struct evhttp_request *http, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(http), name, value);
}

static void send_body(struct evhttp_request *http, int status, const char *type, const void *bytes,
                      size_t size)
{
    response_header(http, "Content-Type", type);
    evbuffer_add(evhttp_request_get_output_buffer(http), bytes, size);
    evhttp_send_reply(http, status, NULL, NULL);
}

void response_send(struct evhttp_request *http, const char *type, const void *bytes, size_t size)
{
    send_body(http, HTTP_OK, type, bytes, size);
}

void response_text(struct evhttp_request *http, int status, const char *text)
{
    g_autofree char *escaped = terminal_escape(text, strlen(text));
    g_autofree char *line = g_strconcat(escaped, "\n", NULL);
    send_body(http, status, "text/plain; charset=utf-8", line, strlen(line));
}

void response_error(struct evhttp_request *http, const GError *error)
{
    int status = HTTP_BADREQUEST;
    if (g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_NO_SUCH_CAPTURE))
        status = HTTP_NOTFOUND;
    else if (g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL))
        status = HTTP_BAD_GATEWAY;
    else if (g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_LOST) ||
             g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_LIMIT))
        status = HTTP_SERVUNAVAIL;
    response_text(http, status, error->message);
}
