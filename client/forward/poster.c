#include "client/forward/poster.h"

#include <curl/curl.h>

#include "build_config.h"
#include "client/forward/credentials.h"
#include "client/live/live.h"

enum {
    KEPT_REPLY_BYTES = 256 << 10,
    SHOWN_REPLY_BYTES = 300,
};

struct poster {
    struct event_base *base;
    struct poster_target target;
    outcome_handler handler;
    void *user_data;
    CURLM *multi;
    CURL *request;
    struct curl_slist *headers;
    struct event *timer;
    GHashTable *watches; /* by descriptor, its event */
    GString *reply;
    char failure[CURL_ERROR_SIZE];
};

char *poster_make_url(const char *base, const char *path, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(base, G_URI_FLAGS_ENCODED, NULL);
    const char *scheme = uri ? g_uri_get_scheme(uri) : "";
    const char *fault = NULL;
    if ((!g_str_equal(scheme, "http") && !g_str_equal(scheme, "https")) ||
        !*(g_uri_get_host(uri) ?: "") || g_uri_get_query(uri) || g_uri_get_fragment(uri))
        fault = "is not an address such as http://localhost:4040";
    else if (g_uri_get_userinfo(uri))
        fault = "would show its password to all users: use --credentials";
    if (fault) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE, "--url %s", fault);
        return NULL;
    }
    return g_str_has_suffix(base, path) ? g_strdup(base) : g_build_path("/", base, path, NULL);
}

static void conclude(struct poster *poster, CURLcode result)
{
    struct outcome outcome = {.reply = poster->reply->str};
    curl_off_t wait = 0;
    if (result == CURLE_OK) {
        curl_easy_getinfo(poster->request, CURLINFO_RESPONSE_CODE, &outcome.status);
        curl_easy_getinfo(poster->request, CURLINFO_RETRY_AFTER, &wait);
    }
    g_autofree char *text =
        result == CURLE_OK
            ? g_strdup_printf("HTTP %ld %.*s", outcome.status, SHOWN_REPLY_BYTES,
                              poster->reply->str)
            : g_strdup(*poster->failure ? poster->failure : curl_easy_strerror(result));
    long sent_bytes = 0;
    curl_easy_getinfo(poster->request, CURLINFO_REQUEST_SIZE, &sent_bytes);
    outcome.was_sent = sent_bytes > 0;
    outcome.wait = (double)wait;
    outcome.text = g_strchomp(text);
    curl_multi_remove_handle(poster->multi, poster->request);
    poster->handler(&outcome, poster->user_data);
}

static void on_event(int fd, short events, void *user_data)
{
    struct poster *poster = user_data;
    int readiness =
        (events & EV_READ ? CURL_CSELECT_IN : 0) | (events & EV_WRITE ? CURL_CSELECT_OUT : 0);
    int count = 0;
    curl_multi_socket_action(poster->multi, events & EV_TIMEOUT ? CURL_SOCKET_TIMEOUT : fd,
                             readiness, &count);
    const CURLMsg *message = curl_multi_info_read(poster->multi, &count);
    if (message && message->msg == CURLMSG_DONE)
        conclude(poster, message->data.result);
}

static int watch_socket(CURL *request G_GNUC_UNUSED, curl_socket_t fd, int wanted, void *user_data,
                        void *socket_data G_GNUC_UNUSED)
{
    struct poster *poster = user_data;
    g_hash_table_remove(poster->watches, GINT_TO_POINTER(fd));
    if (wanted == CURL_POLL_REMOVE)
        return 0;
    int events = (wanted & CURL_POLL_IN ? EV_READ : 0) | (wanted & CURL_POLL_OUT ? EV_WRITE : 0);
    struct event *watch =
        event_new(poster->base, fd, (short)(events | EV_PERSIST), on_event, poster);
    g_hash_table_insert(poster->watches, GINT_TO_POINTER(fd), watch);
    return event_add(watch, NULL);
}

static int set_timer(CURLM *multi G_GNUC_UNUSED, long milliseconds, void *user_data)
{
    const struct poster *poster = user_data;
    if (milliseconds < 0)
        event_del(poster->timer);
    else
        live_set_timer(poster->timer, (double)milliseconds / 1000);
    return 0;
}

static size_t keep_reply(char *bytes, size_t size G_GNUC_UNUSED, size_t count, void *user_data)
{
    GString *reply = user_data;
    g_string_append_len(reply, bytes, (gssize)MIN(count, KEPT_REPLY_BYTES - reply->len));
    return count;
}

static void free_watch(void *watch)
{
    event_free(watch);
}

struct poster *poster_new(struct event_base *base, struct poster_target target,
                          outcome_handler handler, void *user_data)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    struct poster *poster = g_new(struct poster, 1);
    *poster = (struct poster){
        .base = base,
        .target = target,
        .handler = handler,
        .user_data = user_data,
        .multi = curl_multi_init(),
        .request = curl_easy_init(),
        .timer = evtimer_new(base, on_event, poster),
        .watches = g_hash_table_new_full(NULL, NULL, NULL, free_watch),
        .reply = g_string_new(NULL),
    };
    if (!poster->multi || !poster->request)
        g_error("cannot start libcurl");
    curl_multi_setopt(poster->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(poster->multi, CURLMOPT_SOCKETDATA, poster);
    curl_multi_setopt(poster->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(poster->multi, CURLMOPT_TIMERDATA, poster);

    CURL *request = poster->request;
    curl_easy_setopt(request, CURLOPT_URL, target.url);
    curl_easy_setopt(request, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(request, CURLOPT_USERAGENT, "auxtrace/" AUXTRACE_VERSION);
    curl_easy_setopt(request, CURLOPT_TIMEOUT_MS, (long)(target.timeout_seconds * 1000));
    curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(request, CURLOPT_ERRORBUFFER, poster->failure);
    curl_easy_setopt(request, CURLOPT_WRITEFUNCTION, keep_reply);
    curl_easy_setopt(request, CURLOPT_WRITEDATA, poster->reply);
    if (target.ca_path) {
        curl_easy_setopt(request, CURLOPT_CAINFO, target.ca_path);
        curl_easy_setopt(request, CURLOPT_CAPATH, NULL);
    }
    return poster;
}

void poster_free(struct poster *poster)
{
    curl_multi_remove_handle(poster->multi, poster->request);
    curl_easy_cleanup(poster->request);
    curl_multi_cleanup(poster->multi);
    curl_slist_free_all(poster->headers);
    curl_global_cleanup();
    g_hash_table_unref(poster->watches);
    event_free(poster->timer);
    g_string_free(poster->reply, true);
    g_free(poster);
}

static void add_header(struct poster *poster, const char *start, const char *value)
{
    g_autofree char *line = g_strconcat(start, value, NULL);
    if (value)
        poster->headers = curl_slist_append(poster->headers, line);
}

void poster_send(struct poster *poster, GBytes *body)
{
    g_auto(Credentials) credentials = {0};
    g_autoptr(GError) error = NULL;
    if (!credentials_read(poster->target.credentials_path, &credentials, &error)) {
        poster->handler(&(struct outcome){.text = error->message, .reply = ""}, poster->user_data);
        return;
    }
    curl_slist_free_all(g_steal_pointer(&poster->headers));
    add_header(poster, "Content-Type: ", "application/json");
    add_header(poster, "Expect:", ""); /* else libcurl waits a second before a large body */
    add_header(poster, "Authorization: Bearer ", credentials.token);
    add_header(poster, "X-Scope-OrgID: ", credentials.tenant);

    CURL *request = poster->request;
    curl_easy_setopt(request, CURLOPT_HTTPHEADER, poster->headers);
    curl_easy_setopt(request, CURLOPT_USERNAME, credentials.username);
    curl_easy_setopt(request, CURLOPT_PASSWORD, credentials.password);
    curl_easy_setopt(request, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)g_bytes_get_size(body));
    curl_easy_setopt(request, CURLOPT_POSTFIELDS, g_bytes_get_data(body, NULL));
    g_string_truncate(poster->reply, 0);
    curl_multi_add_handle(poster->multi, request);
}
