
#include "client/export/formats.h"
#include "client/session/command.h"

static const struct export_format {
    const char *name;
    bool (*write)(struct session *session, struct output *output, GError **error);
    bool is_binary;
    bool has_edges;
    bool is_of_stacks;
    bool has_clock;
} formats[] = {
    {"folded", export_folded, .is_of_stacks = true},
    {"pprof", export_pprof, .is_binary = true, .is_of_stacks = true},
    {"flamegraph", export_flamegraph, .is_of_stacks = true},
    {"llvm", export_llvm, .has_edges = true},
    {"autofdo", export_autofdo, .has_edges = true},
    {"bolt", export_bolt, .has_edges = true},
    {"timeline", export_timeline, .has_clock = true},
    {"perfetto", export_perfetto, .is_binary = true, .has_clock = true},
    {"sqlite", export_sqlite, .is_binary = true},
};

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 0, "format", OPTION_TEXT(struct export_options, format_name), "FORMAT",
     "one of the above"},
    {OPTIONS_OWN, 'o', "output", OPTION_TEXT(struct export_options, path), "FILE",
     "where to write (default: standard output)"},
    {OPTIONS_OWN, 0, "clock", OPTION_TEXT(struct export_options, clock), "CLOCK",
     "a timeline's axis: time (the default, if the\ntrace has it) or instructions"},
};

static bool find_format(struct export_options *own, GError **error)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (g_strcmp0(own->format_name, formats[i].name) == 0) {
            own->format = &formats[i];
            return true;
        }
        g_string_append_printf(names, "%s%s", i > 0 ? ", " : "", formats[i].name);
    }
    if (!own->format_name)
        return OPTIONS_REFUSE(error, "give --format, with one of %s", names->str);
    return OPTIONS_REFUSE(error, "--format: '%s' is not one of %s", own->format_name, names->str);
}

static bool check(struct options *options, GError **error)
{
    struct export_options *own = options->own;
    if (!find_format(own, error))
        return false;
    if (own->clock && !own->format->has_clock)
        return OPTIONS_REFUSE(error, "--clock is for --format timeline and perfetto");
    if (own->clock && !g_str_equal(own->clock, "time") && !g_str_equal(own->clock, "instructions"))
        return OPTIONS_REFUSE(error, "--clock: '%s' is not time or instructions", own->clock);
    if (!command_check_output(options, &own->path,
                              own->format->is_binary ? own->format->name : NULL, error))
        return false;
    if (options->inlined && !own->format->is_of_stacks)
        return OPTIONS_REFUSE(error, "--inline is for --format folded, pprof and flamegraph");
    if (options->weight && !own->format->is_of_stacks)
        return OPTIONS_REFUSE(error, "--weight is for --format folded, pprof and flamegraph");
    options->wants_lines = own->format->write == export_pprof;
    return !options->filter_options.inside || !own->format->has_edges ||
           OPTIONS_REFUSE(error,
                          "--format %s counts branches wherever they ran: leave out --inside",
                          own->format->name);
}

static bool run(const struct options *options, struct output *output, GError **error)
{
    const struct export_options *own = options->own;
    return command_write_file(own->format->write, options, own->path, output, error);
}

const struct command export_command = {
    .name = "export",
    .arguments = "--format FORMAT [-o FILE] [OPTION]...",
    .summary = "write a profile, a timeline or compiler feedback",
    .description = "Writes what was decoded for another tool. A failure leaves FILE as it was.\n\n"
                   "  folded      stacks and their instructions or time, as text\n"
                   "  pprof       the same with calls, lines and labels, for go tool pprof\n"
                   "  flamegraph  an SVG with zoom and search\n"
                   "  llvm        one binary's ranges and branches, for llvm-profgen\n"
                   "  autofdo     the same for AutoFDO's create_llvm_prof and create_gcov\n"
                   "  bolt        the same for perf2bolt --pa\n"
                   "  timeline    every call of every thread, as JSON for speedscope\n"
                   "  perfetto    the same with waits, in Perfetto's far smaller protobuf\n"
                   "  sqlite      every branch and call, for perf's exported-sql-viewer.py\n\n"
                   "The last three are made from one capture's history, or with -i.",
    .examples = "  auxtrace export --format pprof --capture boot -o boot.pb.gz\n"
                "  auxtrace export --format llvm -i perf.data --dsos server -o server.txt\n",
    .option_groups = (OPTIONS_OF_QUERIES & ~OPTIONS_JSON) | OPTIONS_WEIGHT,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct export_options), check},
    .run_alone = run,
};
