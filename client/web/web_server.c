#include "client/web/web_server.h"

#include <errno.h>
#include <event2/listener.h>
#include <netinet/in.h>

#include "client/web/access.h"
#include "client/web/assets.h"
#include "client/web/routes.h"

enum {
    IDLE_SECONDS = 60,
    MAX_HEADER_BYTES = 64 << 10,
    BACKLOG = 128,
    MAX_WAITING_DOWNLOADS = 8,
    MAX_WAITING_PAGES = 64,
};

struct web_server {
    struct live *live;
    const char *token;
    struct evhttp *http;
    struct encoder *encoder;
    struct encoder *page_encoder; /* separate, so that a long download does not hold the page up */
    struct pages *pages;
    GQueue held;
};

static void serve_asset(struct evhttp_request *http, const char *name)
{
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    for (const struct asset *asset = assets; asset->name; asset++) {
        for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
            if (g_str_equal(asset->name, name) && g_str_has_suffix(name, types[i][0])) {
                response_send(http, types[i][1], asset->bytes, asset->size);
                return;
            }
        }
    }
    response_text(http, HTTP_NOTFOUND, "there is no such file");
}

static void route_page(const struct web_request *request)
{
    serve_asset(request->http, "index.html");
}

#define SELECTION "capture ids pid tid cpu comms dsos symbols time"

static const struct web_route {
    const char *path;
    void (*handle)(const struct web_request *request);
    const char *parameters;
} routes[] = {
    {"/", route_page, ""},
    {"/api/settings", route_settings, ""},
    {"/api/status", route_status, SELECTION},
    {"/api/profile", route_profile, SELECTION " after whole"},
    {"/api/stacks", route_stacks, SELECTION},
    {"/api/pprof", route_download, SELECTION " thread since until"},
    {"/events", route_events, SELECTION " itrace pauses rate"},
    {"/metrics", route_metrics, ""},
    {"/pprof", route_pprof, SELECTION " seconds"},
};

/* Otherwise a mistyped filter would be ignored, and the answer would silently have too much. */
static const char *unknown_parameter(const struct web_route *route, GHashTable *query)
{
    g_auto(GStrv) known = g_strsplit(route->parameters, " ", -1);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, query);
    for (void *name = NULL; g_hash_table_iter_next(&iterator, &name, NULL);) {
        if (!g_str_equal(name, "token") && !g_strv_contains((const char *const *)known, name))
            return name;
    }
    return NULL;
}

static void dispatch(const char *path, const struct web_request *request)
{
    for (const struct web_route *route = routes; route < routes + G_N_ELEMENTS(routes); route++) {
        if (!g_str_equal(route->path, path))
            continue;
        const char *unknown = unknown_parameter(route, request->query);
        g_autofree char *complaint =
            unknown ? g_strdup_printf("%s has no parameter '%s'", path, unknown) : NULL;
        if (complaint)
            response_text(request->http, HTTP_BADREQUEST, complaint);
        else
            route->handle(request);
        return;
    }
    response_text(request->http, HTTP_NOTFOUND,
                  "the addresses are /, /events, /pprof and /metrics");
}

static const char *header(struct evhttp_request *http, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(http), name);
}

/* The token is never in a cookie, which the browser would send to every port of this machine. */
static bool has_token(const struct web_server *server, const struct web_request *request)
{
    static const char scheme[] = "Bearer ";
    const char *authorization = header(request->http, "Authorization");
    if (authorization && g_ascii_strncasecmp(authorization, scheme, strlen(scheme)) == 0)
        return access_token_matches(server->token, authorization + strlen(scheme));
    return access_token_matches(server->token, web_request_value(request, "token"));
}

static void add_safeguards(struct evhttp_request *http)
{
    response_header(http, "Content-Security-Policy",
                    "default-src 'self'; base-uri 'none'; form-action 'none'; "
                    "frame-ancestors 'none'; require-trusted-types-for 'script'");
    response_header(http, "X-Content-Type-Options", "nosniff");
    response_header(http, "Referrer-Policy", "no-referrer");
    response_header(http, "Cache-Control", "no-store");
}

static void on_request(struct evhttp_request *http, void *user_data)
{
    static const char assets_path[] = "/assets/";
    struct web_server *server = user_data;
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(http);
    const char *path = evhttp_uri_get_path(uri) ?: "";
    g_autoptr(GHashTable) query =
        g_uri_parse_params(evhttp_uri_get_query(uri) ?: "", -1, "&", G_URI_PARAMS_WWW_FORM, NULL);
    struct web_request request = {
        http,          query,        server->live, server->encoder, server->page_encoder,
        server->pages, &server->held};
    add_safeguards(http);

    if (!server->live->queries) {
        response_text(http, HTTP_SERVUNAVAIL, "auxtrace is stopping");
    } else if (!access_host_is_local(header(http, "Host"))) {
        response_text(http, HTTP_FORBIDDEN, "the Host must be 127.0.0.1 or localhost");
    } else if (evhttp_request_get_command(http) != EVHTTP_REQ_GET) {
        response_header(http, "Allow", "GET");
        response_header(http, "Connection", "close"); /* a HEAD client would not read the text */
        response_text(http, HTTP_BADMETHOD, "only GET is served");
    } else if (g_str_has_prefix(path, assets_path)) {
        serve_asset(http, path + strlen(assets_path)); /* no token needed: the same for all users */
    } else if (!query) {
        response_text(http, HTTP_BADREQUEST, "the query is not NAME=VALUE&... in UTF-8");
    } else if (!has_token(server, &request)) {
        response_header(http, "WWW-Authenticate", "Bearer");
        response_text(http, HTTP_UNAUTHORIZED,
                      "The token is missing or wrong. Open the address that auxtrace web printed.");
    } else {
        dispatch(path, &request);
    }
}

struct web_server *web_server_new(struct live *live, const char *token, GError **error)
{
    struct encoder *encoder = encoder_new(live->base, "pprof", MAX_WAITING_DOWNLOADS, error);
    if (!encoder)
        return NULL;
    struct encoder *page_encoder = encoder_new(live->base, "page", MAX_WAITING_PAGES, error);
    if (!page_encoder) {
        encoder_free(encoder);
        return NULL;
    }
    struct web_server *server = g_new0(struct web_server, 1);
    server->encoder = encoder;
    server->page_encoder = page_encoder;
    server->pages = pages_new(live);
    server->live = live;
    server->token = token;
    server->http = evhttp_new(live->base);
    evhttp_set_gencb(server->http, on_request, server);
    evhttp_set_timeout(server->http, IDLE_SECONDS);
    evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(server->http, 0);
    return server;
}

void web_server_free(struct web_server *server)
{
    live_hang_up(server->live);
    for (struct held_request *held = NULL; (held = g_queue_peek_head(&server->held));)
        held->end(held);
    encoder_free(server->encoder);
    encoder_free(server->page_encoder);
    /* One more turn of the loop sends those last answers. */
    event_base_loopexit(server->live->base, NULL);
    event_base_loop(server->live->base, EVLOOP_NONBLOCK);
    evhttp_free(server->http);
    pages_free(server->pages);
    g_free(server);
}

static void resume_accepting(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *listener)
{
    evconnlistener_enable(listener);
}

/* With no descriptor left, the listener would stay readable and the loop would spin. */
static void on_accept_error(struct evconnlistener *listener, void *user_data G_GNUC_UNUSED)
{
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener,
                    &(struct timeval){.tv_sec = 1});
}

unsigned web_server_listen(struct web_server *server, unsigned port, GError **error)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    socklen_t size = sizeof address;
    struct evconnlistener *listener =
        evconnlistener_new_bind(server->live->base, NULL, NULL,
                                LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
                                BACKLOG, (struct sockaddr *)&address, (int)size);
    if (!listener) {
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno),
                    "cannot listen on 127.0.0.1:%u: %s", port, g_strerror(errno));
        return 0;
    }
    evhttp_bind_listener(server->http, listener);
    evconnlistener_set_error_cb(listener, on_accept_error);
    getsockname(evconnlistener_get_fd(listener), (struct sockaddr *)&address, &size);
    return ntohs(address.sin_port);
}
