#include "build_config.h"
#include "daemon/base/heap.h"
#include "daemon/base/log.h"
#include "daemon/image/debug_info.h"
#include "daemon/names/services/service.h"
#include "daemon/server/server.h"

#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    EXIT_USAGE = 2
};

struct flags {
    struct config_source source;
    gboolean check_config;
    gboolean show_config;
    gboolean version;
    gboolean is_private;
    gboolean keeps_history;
    char **connections;
};

static bool parse_flags(struct flags *flags, int argc, char **argv, GError **error)
{
    const GOptionEntry entries[] = {
        {"socket", 0, 0, G_OPTION_ARG_FILENAME, &flags->source.socket,
         "listen here (default: " AUXTRACE_DEFAULT_SOCKET ")", "PATH"},
        {"config", 0, 0, G_OPTION_ARG_FILENAME, &flags->source.path,
         "read this configuration (default: " AUXTRACE_DEFAULT_CONFIG ")", "FILE"},
        {"workers", 0, 0, G_OPTION_ARG_FILENAME, &flags->source.workers,
         "decode on N threads (default: one for each CPU)", "N"},
        {"decoder", 0, 0, G_OPTION_ARG_FILENAME, &flags->source.decoder,
         "auto (default) or opencsd", "NAME"},
        {"check-config", 0, 0, G_OPTION_ARG_NONE, &flags->check_config,
         "check the configuration, and exit", NULL},
        {"show-config", 0, 0, G_OPTION_ARG_NONE, &flags->show_config,
         "print every setting as it would apply, and exit", NULL},
        {"version", 0, 0, G_OPTION_ARG_NONE, &flags->version, "show the version", NULL},
        /* How auxtrace starts the daemon for -i. */
        {"private", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &flags->is_private, NULL, NULL},
        {"keep-history", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &flags->keeps_history, NULL,
         NULL},
        {"connection", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_FILENAME_ARRAY, &flags->connections,
         NULL, NULL},
        {0},
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_summary(context, "Decodes Arm CoreSight trace while it arrives. "
                                          "auxtrace is its client.");
    g_option_context_set_description(
        context, "Example:\n  auxtraced --socket ./auxtraced.sock --workers 4\n");
    g_option_context_add_main_entries(context, entries, NULL);
    if (!g_option_context_parse(context, &argc, &argv, error))
        return false;
    flags->source.is_private = flags->is_private;
    flags->source.keeps_history = flags->keeps_history;
#ifndef __SANITIZE_ADDRESS__
    /* Its client is waiting, and freeing a large capture piece by piece takes a while. */
    flags->source.exits_at_once = flags->is_private;
#endif
    if (argc > 1)
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_FAILED, "unexpected argument '%s'",
                    argv[1]);
    else if (flags->is_private != (flags->connections != NULL))
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_FAILED,
                    "--private and --connection go together");
    return !*error;
}

static void prepare_process(bool is_private)
{
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN); /* a limit on the size of files also applies to a memfd */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    heap_configure(is_private);
    json_object_seed(0); /* before there are threads to race for it */
}

static bool run(const struct flags *flags, GError **error)
{
    if (flags->version)
        return puts("auxtraced " AUXTRACE_VERSION) >= 0;
    g_autoptr(GArray) sockets = g_array_new(false, false, sizeof(int));
    for (char **text = flags->connections; text && *text; text++) {
        gint64 number = 0;
        if (!g_ascii_string_to_signed(*text, 10, 0, G_MAXINT, &number, error))
            return false;
        int fd = (int)number;
        g_array_append_val(sockets, fd);
    }
    struct config *config = config_load(&flags->source, error);
    if (!config)
        return false;
    if (flags->check_config || flags->show_config) {
        g_autofree char *settings = config_describe(config);
        config_free(config);
        return !flags->show_config || fputs(settings, stdout) >= 0;
    }
    if (flags->is_private) {
        log_set_threshold(LOG_WARNING);
        debug_info_leave_in_files();
    }
    prepare_process(flags->is_private);
    return server_run(config, &flags->source, (const void *)sockets->data, sockets->len, error);
}

int main(int argc, char **argv)
{
    service_run_if_asked(argc, argv);
    struct flags flags = {0};
    g_autoptr(GError) error = NULL;
    bool succeeded = parse_flags(&flags, argc, argv, &error) && run(&flags, &error);
    g_free(flags.source.path);
    g_free(flags.source.socket);
    g_free(flags.source.workers);
    g_free(flags.source.decoder);
    g_strfreev(flags.connections);
    if (error)
        log_line(LOG_ERR, "%s", error->message);
    if (error && error->domain == G_OPTION_ERROR)
        return EXIT_USAGE;
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
