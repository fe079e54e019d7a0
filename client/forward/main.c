#include <inttypes.h>

#include "client/commands/query.h"
#include "client/commands/terminal.h"
#include "client/forward/credentials.h"
#include "client/forward/forwarder.h"
#include "proto/wire.h"

enum {
    MAX_SECONDS = 86400,
    MAX_QUEUE_KIB = 16 << 20,
};

struct forward_options {
    char *url;
    char *credentials;
    char *ca_file;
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

static bool check(Options *options, GError **error)
{
    struct forward_options *own = options->own;
    own->interval = 15;
    own->timeout = 10;
    own->drain = 20;
    own->queue_kib = 64 << 10;
    own->once |= options->input || query_filter_of_history(options);
    options->wants_lines = own->lines;
    if (!own->url)
        return OPTIONS_REFUSE(error, "give Pyroscope's address, as in --url http://localhost:4040");
    if (own->once && own->skip_existing)
        return OPTIONS_REFUSE(error, "for a single push, --skip-existing leaves nothing");
    g_autofree char *url = poster_make_url(own->url, PUSH_PATH, error);
    return url && options_pairs("--tag", own->tags, error) &&
           query_check_profiles(options, error) &&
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

static void report(const struct accounts *accounts, bool as_json, Output *output)
{
    const struct tally *sent = &accounts->sent;
    const struct tally *dropped = &accounts->dropped;
    if (as_json)
        output_printf(output,
                      "{\"sent\":{\"profiles\":%" PRId64 ",\"instructions\":%" PRId64 "},"
                      "\"dropped\":{\"profiles\":%" PRId64 ",\"instructions\":%" PRId64 "},"
                      "\"retries\":%" PRId64 "}\n",
                      sent->pushes, sent->instructions, dropped->pushes, dropped->instructions,
                      accounts->retries);
    else
        terminal_say("profiles: %" PRId64 " sent, %" PRId64 " dropped; instructions: %" PRId64
                     " sent, %" PRId64 " dropped; retries: %" PRId64,
                     sent->pushes, dropped->pushes, sent->instructions, dropped->instructions,
                     accounts->retries);
}

static bool forward(Live *live, Output *output, GError **error)
{
    const struct forward_options *own = live->options->own;
    g_autofree char *url = poster_make_url(own->url, PUSH_PATH, NULL);
    g_autoptr(json_t) tags = read_tags(own->tags);
    struct outbox_settings sending = {
        .destination = {url, own->credentials, own->ca_file, own->timeout},
        .max_bytes = (size_t)own->queue_kib << 10,
        .first_delay = MIN(own->interval, 1),
    };
    struct forwarder_settings surveying = {
        .interval = own->interval,
        .drain = own->drain,
        .once = own->once,
        .lines = own->lines,
        .skip_existing = own->skip_existing,
        .tags = tags,
    };
    Outbox *outbox = outbox_new(live->base, sending);
    bool surveyed = forwarder_run(live, outbox, surveying, error);
    struct accounts accounts = outbox_close(outbox);
    if (!surveyed)
        return false;
    report(&accounts, live->options->json, output);
    if (!own->once || accounts.dropped.pushes == 0)
        return true;
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_IO, "the server did not take every profile");
    return false;
}

static bool run(const Options *options, Output *output, GError **error)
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
                   "the capture's labels. It outlasts restarts of the daemon and of the server,\n"
                   "and ends by saying what it sent and what it dropped.",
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
