#include <inttypes.h>

#include "client/base/terminal.h"
#include "client/forward/canonical.h"
#include "client/forward/credentials.h"
#include "client/forward/forwarder.h"
#include "client/forward/migration.h"
#include "client/forward/pyroscope.h"
#include "client/session/command.h"
#include "client/session/history.h"
#include "client/session/query.h"
#include "proto/wire.h"

enum {
    MAX_SECONDS = 86400,
    MAX_QUEUE_KIB = 16 << 20,
};

struct forward_options {
    char *url;
    char *credentials;
    char *ca_file;
    char *state;
    char **tags;
    char *interval_text;
    char *timeout_text;
    char *drain_text;
    char *queue_text;
    gboolean lines;
    gboolean skip_existing;
    gboolean once;

    double interval;
    double timeout;
    double drain;
    unsigned queue_kib;
};

#define TEXT(member) OPTION_TEXT(struct forward_options, member)
#define FLAG(member) OPTION_FLAG(struct forward_options, member)

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 0, "url", TEXT(url), "URL", "Pyroscope's address; required"},
    {OPTIONS_OWN, 0, "credentials", TEXT(credentials), "FILE",
     "lines of username=, password=, token= or tenant="},
    {OPTIONS_OWN, 0, "ca-file", TEXT(ca_file), "FILE", "trust these certificates, and no others"},
    {OPTIONS_OWN, 0, "state", TEXT(state), "FILE",
     "remember here what was sent (default: a file in\n$STATE_DIRECTORY or "
     "~/.local/state/auxtrace)"},
    {OPTIONS_OWN, 0, "tag", OPTION_LIST(struct forward_options, tags), "KEY=VALUE",
     "label every profile; may be repeated"},
    {OPTIONS_OWN, 0, "interval", TEXT(interval_text), "SECONDS", "how often to push (default: 15)"},
    {OPTIONS_OWN, 0, "timeout", TEXT(timeout_text), "SECONDS", "for one request (default: 10)"},
    {OPTIONS_OWN, 0, "drain", TEXT(drain_text), "SECONDS",
     "how long to keep trying at the end (default: 20)"},
    {OPTIONS_OWN, 0, "queue", TEXT(queue_text), "KIB",
     "how much may wait to be sent (default: 65536)"},
    {OPTIONS_OWN, 0, "lines", FLAG(lines), NULL, "add source lines and inlined functions"},
    {OPTIONS_OWN, 0, "skip-existing", FLAG(skip_existing), NULL,
     "leave out what was decoded before the start"},
    {OPTIONS_OWN, 0, "once", FLAG(once), NULL, "push what is there and exit, as with -i"},
};

static bool check(struct options *options, GError **error)
{
    struct forward_options *own = options->own;
    own->interval = 15;
    own->timeout = 10;
    own->drain = 20;
    own->queue_kib = 64 << 10;
    own->once |= options->input || history_option(options);
    options->wants_lines = own->lines;
    if (!own->url)
        return OPTIONS_REFUSE(error, "give Pyroscope's address, as in --url http://localhost:4040");
    if (own->once && own->skip_existing)
        return OPTIONS_REFUSE(error, "for a single push, --skip-existing leaves nothing");
    if (own->state && (options->input || history_option(options)))
        return OPTIONS_REFUSE(error,
                              "--state is for a running daemon's whole captures: leave out %s",
                              options->input ? "-i" : history_option(options));
    g_autofree char *url = poster_make_url(own->url, PYROSCOPE_PUSH_PATH, error);
    return url && options_pairs("--tag", own->tags, error) &&

           live_parse_seconds("--interval", own->interval_text, MAX_SECONDS, &own->interval,
                              error) &&
           live_parse_seconds("--timeout", own->timeout_text, MAX_SECONDS, &own->timeout, error) &&
           live_parse_seconds("--drain", own->drain_text, MAX_SECONDS, &own->drain, error) &&
           options_number("--queue", own->queue_text, 1, MAX_QUEUE_KIB, &own->queue_kib, error);
}

static json_t *read_tags(char *const *tags)
{
    json_t *object = json_object();
    for (; tags && *tags; tags++) {
        g_autofree char *key = g_utf8_make_valid(*tags, (gssize)strcspn(*tags, "="));
        json_object_set_new(object, key, wire_text(strchr(*tags, '=') + 1));
    }
    return object;
}

static json_t *describe(const struct profile_count *profile_count)
{
    return json_pack("{sI sI}", "profiles", (json_int_t)profile_count->profiles, "instructions",
                     (json_int_t)profile_count->instructions);
}

static void report(const struct accounts *accounts, bool as_json, struct output *output)
{
    if (as_json) {
        g_autoptr(json_t) object =
            json_pack("{so so so sI}", "sent", describe(&accounts->sent), "dropped",
                      describe(&accounts->dropped), "kept", describe(&accounts->kept), "retries",
                      (json_int_t)accounts->retries);
        output_json_line(output, object);
        return;
    }
    if (accounts->kept.profiles > 0)
        terminal_say("%" PRId64 " profiles of %" PRId64 " instructions are kept for the next run",
                     accounts->kept.profiles, accounts->kept.instructions);
    terminal_say("profiles: %" PRId64 " sent, %" PRId64 " dropped; instructions: %" PRId64
                 " sent, %" PRId64 " dropped; retries: %" PRId64,
                 accounts->sent.profiles, accounts->dropped.profiles, accounts->sent.instructions,
                 accounts->dropped.instructions, accounts->retries);
}

/*
 * The text that names the default state. Forwarders that send the same instructions to the same
 * place share a state, whatever their labels.
 */
static char *purpose_of(const struct live *live, const char *url)
{
    const struct forward_options *own = live->options->own;
    g_autofree char *socket = g_canonicalize_filename(live->socket_path, NULL);
    g_autofree char *credentials =
        own->credentials ? g_canonicalize_filename(own->credentials, NULL) : NULL;
    g_autoptr(json_t) purpose = json_copy(live->selection);
    json_object_del(purpose, "naming");
    json_object_update_new(purpose,
                           json_pack("{so so so}", "url", wire_text(url), "socket",
                                     wire_text(socket), "credentials", wire_text(credentials)));
    g_autofree char *filter = canonical_text(live->options->filter);
    json_object_set_new(purpose, "filter", json_string(filter));
    return canonical_text(purpose);
}

static struct state *open_state(const struct live *live, const char *url, GError **error)
{
    const struct forward_options *own = live->options->own;
    if (own->state || !live->socket_path)
        return state_open(own->state, error);
    g_autofree char *purpose = purpose_of(live, url);
    /* With --skip-existing, a restart repeats nothing even if there is nowhere to write. */
    g_autofree char *path = state_default_path(purpose, own->skip_existing ? NULL : error);
    return path || own->skip_existing ? state_open(path, error) : NULL;
}

static json_t *poll_parameters(const struct live *live)
{
    const struct forward_options *own = live->options->own;
    json_t *parameters = json_copy(live->selection);
    query_ask_for(parameters, QUERY_TIME | (own->lines ? QUERY_LINES : 0));
    /* Without lines, Pyroscope shows the calls from all sites in a function as one. */
    if (!own->lines && !live->options->inlined)
        json_object_set_new(parameters, "sum", json_pack("{sb}", "sites", false));
    return parameters;
}

static bool forward_queue(struct live *live, struct queue *queue, const char *url, GError **error)
{
    const struct forward_options *own = live->options->own;
    const struct filter_options *filter = &live->options->filter_options;
    g_autoptr(json_t) tags = read_tags(own->tags);
    /*
     * Make the filter a label. Otherwise the server would treat the profiles of two filters at the
     * same time as one profile.
     */
    g_autofree char *filter_text = canonical_text(live->options->filter);
    if (json_object_size(live->options->filter) > 0 && !json_object_get(tags, "filter"))
        json_object_set_new(tags, "filter", json_string(filter_text));
    struct baselines baselines;
    baselines_init(&baselines, queue->state);
    state_commit(queue->state);
    g_autoptr(json_t) parameters = poll_parameters(live);
    struct intake intake = {&baselines, queue, tags, parameters, filter->pids || filter->tids};
    struct forwarder_settings settings = {own->interval, own->drain, own->once, own->skip_existing};
    struct poster_target target = {url, own->credentials, own->ca_file, own->timeout};
    struct uploader *uploader = uploader_new(live->base, queue, target, MIN(own->interval, 1));
    bool forwarded =
        state_check(queue->state, error) && forwarder_run(live, &intake, uploader, settings, error);
    uploader_free(uploader);
    baselines_clear(&baselines);
    return forwarded;
}

static bool forward(struct live *live, struct output *output, GError **error)
{
    const struct forward_options *own = live->options->own;
    g_autofree char *url = poster_make_url(own->url, PYROSCOPE_PUSH_PATH, NULL);
    g_autoptr(State) state = open_state(live, url, error);
    if (!state)
        return false;
    migration_upgrade(state);
    struct queue queue;
    queue_init(&queue, state, (size_t)own->queue_kib << 10);
    bool forwarded = forward_queue(live, &queue, url, error);
    struct accounts accounts = queue_close(&queue);
    if (!forwarded)
        return false;
    report(&accounts, live->options->json, output);
    if (!own->once || accounts.dropped.profiles + accounts.kept.profiles == 0)
        return true;
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_IO, "the server did not get every profile");
    return false;
}

static bool run(const struct options *options, struct output *output, GError **error)
{
    const struct forward_options *own = options->own;
    g_auto(Credentials) credentials = {0};
    g_autofree char *certificates = NULL;
    return credentials_read(own->credentials, &credentials, error) &&
           (!own->ca_file || g_file_get_contents(own->ca_file, &certificates, NULL, error)) &&
           live_run(options, forward, output, error);
}

static const struct command forward_command = {
    .name = "forward",
    .arguments = "--url URL [OPTION]...",
    .description = "Each interval, pushes what is new in each capture to Pyroscope, as pprof with\n"
                   "each process's service_name. It outlasts restarts of the daemon, the server\n"
                   "and itself, and ends by saying what it sent and what it dropped.",
    .examples = "  auxtrace forward --url http://localhost:4040 --credentials login.txt\n"
                "  auxtrace forward --url http://localhost:4040 -i perf.data --lines\n",
    .option_groups = OPTIONS_OF_QUERIES,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct forward_options), check},
    .run_alone = run,
};

int main(int argc G_GNUC_UNUSED, char **argv)
{
    return command_main(&forward_command, argv);
}
