#include "client/top/top.h"
#include "client/session/command.h"

enum {
    MAX_INTERVAL_SECONDS = 3600
};

struct top_options {
    char *interval_text;
    gboolean recent;
    gboolean once;
    double interval;
};

static bool watch(struct live *live, struct output *output, GError **error)
{
    const struct top_options *own = live->options->own;
    return top_run(live, &(struct top_settings){own->interval, own->recent, own->once}, output,
                   error);
}

static bool run(const struct options *options, struct output *output, GError **error)
{
    return live_run(options, watch, output, error);
}

static bool check(struct options *options, GError **error)
{
    struct top_options *own = options->own;
    own->interval = 1;
    return live_parse_seconds("--interval", own->interval_text, MAX_INTERVAL_SECONDS,
                              &own->interval, error);
}

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 0, "interval", OPTION_TEXT(struct top_options, interval_text), "SECONDS",
     "how often to refresh (default: 1)"},
    {OPTIONS_OWN, 0, "recent", OPTION_FLAG(struct top_options, recent), NULL,
     "count only the last interval"},
    {OPTIONS_OWN, 0, "once", OPTION_FLAG(struct top_options, once), NULL,
     "print one page, as when the output is no terminal"},
};

static const struct command top_command = {
    .name = "top",
    .arguments = "[OPTION]...",
    .description = "Shows the hottest functions and threads, the decoding rate and the losses.\n"
                   "It waits for a daemon that is not there.",
    .examples = "  auxtrace top --recent --comms nginx\n"
                "  auxtrace top --weight time\n"
                "  auxtrace top --once --capture boot\n",
    .option_groups = (OPTIONS_OF_QUERIES | OPTIONS_WEIGHT) & ~OPTIONS_JSON,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct top_options), check},
    .run_alone = run,
};

int main(int argc G_GNUC_UNUSED, char **argv)
{
    return command_main(&top_command, argv);
}
