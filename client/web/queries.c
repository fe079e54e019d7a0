/* The page's own addresses, which pass on the daemon's status, stacks or profile. */
#include "client/web/routes.h"
#include "proto/wire.h"

void route_settings(const struct request *request)
{
    g_autoptr(json_t) settings = json_pack("{so}", "socket", wire_text(request->live->socket_path));
    char *text = json_dumps(settings, JSON_COMPACT);
    respond(request->http, "application/json", text, strlen(text));
    free(text);
}

static void pass_on(const struct reply *reply, void *http)
{
    g_autoptr(GError) error = NULL;
    if (reply_succeeded(reply, &error))
        respond(http, "application/json", reply->message, reply->length);
    else
        respond_error(http, error, reply);
}

/* To the page, a capture that has not started yet is no error. */
static void pass_on_status(const struct reply *reply, void *http)
{
    static const char none[] = "{\"parameters\":{\"captures\":[]}}";
    if (reply_lacks_capture(reply))
        respond(http, "application/json", none, strlen(none));
    else
        pass_on(reply, http);
}

static void ask(const struct request *request, const char *method, reply_handler handler)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) selection = request_selection(request, &error);
    if (!selection) {
        respond_error(request->http, error, NULL);
        return;
    }
    if (handler == pass_on_status)
        json_object_del(selection, "naming");
    link_call(request->live->link, method, selection, handler, request->http);
}

void route_status(const struct request *request)
{
    ask(request, "GetStatus", pass_on_status);
}

void route_profile(const struct request *request)
{
    ask(request, "GetProfile", pass_on);
}

void route_stacks(const struct request *request)
{
    ask(request, "GetStacks", pass_on);
}
