#include "client/session/options.h"

#include "build_config.h"
#include "client/samples/sample_fields.h"

enum {
    MAX_WORKERS = 1024,
    HELP_COLUMN = 28,
};

#define FLAG(member) OPTION_FLAG(struct options, member)
#define TEXT(member) OPTION_TEXT(struct options, member)
#define SOLE_TEXT(member) OPTION_SOLE_TEXT(struct options, member)
#define LIST(member) OPTION_LIST(struct options, member)

static const struct option_spec specs[] = {
    {OPTIONS_WEIGHT, 0, "weight", TEXT(weight), "WHAT",
     "instructions (default), or time: nanoseconds on\na CPU, from the trace's timestamps"},

    {OPTIONS_SAMPLES, 0, "itrace", TEXT(itrace), "SPEC",
     "b branches (default), c calls, r returns,\n"
     "iN every Nth instruction, gN with a callchain,\n"
     "lN with the last N branches, sN skip the first N;\n"
     "with -i also Z ignore timestamps, T take them\nfor kernel time"},
    {OPTIONS_SAMPLES, 0, "calls", FLAG(calls), NULL,
     "a record for each call as it ends, and no other\nsamples unless --itrace asks for them"},
    {OPTIONS_SAMPLES, 'F', "fields", TEXT(field_list), "LIST",
     "what to print, or +FIELD and -FIELD: capture,\n"
     "comm,pid,tid,cpu,time,event,ip,addr,sym,symoff,\n"
     "dso,flags,period,brstack,srcline,insn,disasm"},
    {OPTIONS_SAMPLES, 0, "lossless", FLAG(lossless), NULL,
     "hold the decoding up rather than lose samples"},
    {OPTIONS_SAMPLES, 0, "reconnect", FLAG(reconnect), NULL,
     "if the daemon restarts, mark the gap and go on"},

    {OPTIONS_NAMING, 0, "no-demangle", FLAG(no_demangle), NULL,
     "print C++ and Rust names as they were linked"},
    {OPTIONS_NAMING, 0, "inline", FLAG(inlined), NULL, "show inlined functions; needs DWARF"},

    {OPTIONS_FILTER, 0, "pid", LIST(filter_options.pids), "LIST", "only these processes"},
    {OPTIONS_FILTER, 0, "tid", LIST(filter_options.tids), "LIST", "only these threads"},
    {OPTIONS_FILTER, 'C', "cpu", LIST(filter_options.cpus), "LIST",
     "only these CPUs, such as 0,4-7"},
    {OPTIONS_FILTER, 'c', "comms", LIST(filter_options.comms), "LIST", "only threads so named"},
    {OPTIONS_FILTER, 'd', "dsos", LIST(filter_options.dsos), "LIST",
     "only code in these files, by path or base name"},
    {OPTIONS_FILTER, 'S', "symbols", LIST(filter_options.symbols), "LIST",
     "only code in these functions"},
    {OPTIONS_FILTER, 0, "inside", LIST(filter_options.inside), "LIST",
     "only what ran during calls of these functions"},
    {OPTIONS_SPAN, 0, "time", SOLE_TEXT(filter_options.time), "START,STOP",
     "only this span, in seconds; either may be empty"},
    {OPTIONS_SPAN, 0, "last", SOLE_TEXT(filter_options.last), "DURATION",
     "only the newest trace, such as 50ms; or all"},

    {OPTIONS_PRIVATE, 'i', "input", SOLE_TEXT(input), "INPUT",
     "decode this perf.data, saved capture, snapshot\ndirectory, bare dump, or - for standard "
     "input"},
    {OPTIONS_PRIVATE, 0, "workers", TEXT(workers), "N", "decode on N threads"},
    {OPTIONS_PRIVATE, 0, "decoder", TEXT(decoder), "NAME", "auto (default) or opencsd"},

    {OPTIONS_OF_ANY_INPUT, 0, "symfs", TEXT(symfs), "DIR",
     "the traced machine's files are under DIR"},
    {OPTIONS_OF_ANY_INPUT, 'k', "vmlinux", TEXT(vmlinux), "FILE", "the traced kernel"},
    {OPTIONS_OF_ANY_INPUT, 0, "kcore", TEXT(kcore), "FILE",
     "the traced kernel's memory, as /proc/kcore"},
    {OPTIONS_OF_ANY_INPUT, 0, "kallsyms", TEXT(kallsyms), "FILE", "its symbols, as /proc/kallsyms"},
    {OPTIONS_OF_ANY_INPUT, 0, "guestvmlinux", TEXT(guest_vmlinux), "FILE",
     "the kernel that ran at EL1 under the traced one"},
    {OPTIONS_OF_ANY_INPUT, 0, "buildid-dir", TEXT(buildid_dir), "DIR",
     "perf's build-ID cache (default: ~/.debug)"},
    {OPTIONS_OF_ANY_INPUT, 0, "debuginfod", TEXT(debuginfod), "URLS",
     "servers to ask for missing files, or '' for none\n(default: $DEBUGINFOD_URLS)"},
    {OPTIONS_INPUT, 0, "save-code", TEXT(save_code), "DIR",
     "copy the code that is found to DIR, for --symfs\non another machine"},
    {OPTIONS_INPUT, 0, "elf", LIST(board.programs), "FILE[@ADDR]",
     "a program that ran, for a snapshot or a bare\ndump; may be repeated"},
    {OPTIONS_INPUT, 0, "core", TEXT(board.core), "NAME",
     "a bare dump's core, such as cortex-m7\n(default: what the ELF file was built for)"},
    {OPTIONS_INPUT, 0, "register", LIST(board.registers), "NAME=VALUE",
     "a register of its trace unit; may be repeated"},
    {OPTIONS_INPUT, 0, "trace-format", TEXT(board.format), "NAME",
     "raw, framed or dstream (default: as it looks)"},
    {OPTIONS_INPUT, 0, "trace-id", TEXT(board.trace_id), "ID",
     "the core's, if its frames have several"},
    {OPTIONS_INPUT, 0, "itrace", TEXT(itrace), "SPEC",
     "Z ignore timestamps, T take them for kernel time"},
    {OPTIONS_INPUT, 0, "shed", FLAG(shed), NULL,
     "drop trace, and report it, rather than wait for\nthe daemon"},
    {OPTIONS_OF_ANY_INPUT, 0, "keep-only", FLAG(keep_only), NULL,
     "keep the newest trace, and decode it only when\nit is asked about"},
    {OPTIONS_OF_ANY_INPUT, 0, "label", LIST(labels), "KEY=VALUE",
     "label the capture; may be repeated"},
    {OPTIONS_OF_ANY_INPUT, 0, "base64", FLAG(base64), NULL,
     "send bytes inline, for a forwarded socket"},

    {OPTIONS_BASIC, 0, "capture", LIST(captures), "NAME",
     "the capture's name; a query also takes #ID, and\nmay repeat the option"},
    {OPTIONS_BASIC, 0, "socket", TEXT(socket), "PATH",
     "the daemon's socket (default: $AUXTRACE_SOCKET,\nelse " AUXTRACE_DEFAULT_SOCKET ")"},
    {OPTIONS_JSON, 0, "json", FLAG(json), NULL, "print one JSON object a line"},
    {OPTIONS_BASIC, 'h', "help", FLAG(help), NULL, "show this help"},
    {OPTIONS_BASIC, 0, "version", FLAG(version), NULL, "show the version"},
};

static void *value_of(struct options *options, const struct option_spec *spec)
{
    return (char *)(spec->group == OPTIONS_OWN ? options->own : options) + spec->offset;
}

static gboolean has_same_name(const void *one, const void *other)
{
    return g_str_equal(((const struct option_spec *)one)->name,
                       ((const struct option_spec *)other)->name);
}

/* Where two groups have an option of one name, a command that takes both gets the first. */
static GPtrArray *list_offered(unsigned groups, const struct own_options *own)
{
    GPtrArray *offered = g_ptr_array_new();
    for (size_t i = 0; i < own->count; i++)
        g_ptr_array_add(offered, (void *)&own->specs[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(specs); i++) {
        if ((specs[i].group & groups) &&
            !g_ptr_array_find_with_equal_func(offered, &specs[i], has_same_name, NULL))
            g_ptr_array_add(offered, (void *)&specs[i]);
    }
    return offered;
}

static bool is_given(struct options *options, const struct option_spec *spec)
{
    void *value = value_of(options, spec);
    if (spec->kind == G_OPTION_ARG_NONE)
        return *(gboolean *)value;
    return spec->kind == G_OPTION_ARG_FILENAME ? *(char **)value != NULL : *(char ***)value != NULL;
}

/* `values` has what was given for each sole option, by its place among those offered. */
static bool take_sole_values(struct options *options, GStrv *values, GError **error)
{
    const char *repeated = NULL;
    for (unsigned i = 0; i < options->offered->len; i++) {
        const struct option_spec *spec = options->offered->pdata[i];
        g_auto(GStrv) given = values[i];
        if (!given)
            continue;
        *(char **)value_of(options, spec) = g_strdup(given[0]);
        repeated = given[1] ? spec->name : repeated;
    }
    return !repeated || OPTIONS_REFUSE(error, "--%s takes one value, and is given twice", repeated);
}

/* Fills the options, and leaves the arguments that are not options in *rest. */
static bool read_arguments(struct options *options, char *const *arguments, char ***rest,
                           GError **error)
{
    g_autofree GOptionEntry *entries = g_new0(GOptionEntry, options->offered->len + 2);
    g_autofree GStrv *sole_values = g_new0(GStrv, options->offered->len);
    entries[0] = (GOptionEntry){
        .long_name = G_OPTION_REMAINING, .arg = G_OPTION_ARG_FILENAME_ARRAY, .arg_data = rest};
    for (unsigned i = 0; i < options->offered->len; i++) {
        const struct option_spec *spec = options->offered->pdata[i];
        entries[i + 1] =
            (GOptionEntry){.long_name = spec->name,
                           .short_name = spec->letter,
                           .arg = spec->is_sole ? G_OPTION_ARG_FILENAME_ARRAY : spec->kind,
                           .arg_data = spec->is_sole ? &sole_values[i] : value_of(options, spec)};
    }
    g_autoptr(GOptionContext) parser = g_option_context_new(NULL);
    g_option_context_set_help_enabled(parser, false);
    g_option_context_set_strict_posix(parser, options->groups & OPTIONS_RECORD);
    g_option_context_add_main_entries(parser, entries, NULL);
    g_auto(GStrv) copy = g_strdupv((char **)arguments);
    return g_option_context_parse_strv(parser, &copy, error) &&
           take_sole_values(options, sole_values, error);
}

static bool check_query(struct options *options, char **rest, GError **error)
{
    if (rest)
        return OPTIONS_REFUSE(error, "unexpected argument '%s'; to decode a file, put -i before it",
                              *rest);
    options->private_daemon = options->input != NULL;
    if (options->private_daemon && options->shed)
        return OPTIONS_REFUSE(error, "-i loses nothing: leave out --shed");
    if (options->private_daemon && options->keep_only)
        return OPTIONS_REFUSE(error, "-i decodes its input at once: leave out --keep-only");
    if (options->private_daemon && options->reconnect)
        return OPTIONS_REFUSE(error, "-i starts its own daemon: leave out --reconnect");
    if (options->private_daemon)
        return !options->socket ||
               OPTIONS_REFUSE(error, "-i starts its own daemon: leave out --socket");
    for (unsigned i = 0; i < options->offered->len; i++) {
        const struct option_spec *spec = options->offered->pdata[i];
        if ((spec->group & (OPTIONS_PRIVATE | OPTIONS_INPUT)) && is_given(options, spec))
            return OPTIONS_REFUSE(error, "--%s needs -i INPUT", spec->name);
    }
    return true;
}

static bool take_input(struct options *options, char **rest, GError **error)
{
    if (!rest)
        return OPTIONS_REFUSE(error,
                              "name the input: a perf.data file, a snapshot directory, or -");
    if (rest[1])
        return OPTIONS_REFUSE(error, "unexpected argument '%s': give one input", rest[1]);
    options->input = g_strdup(rest[0]);
    return true;
}

bool options_number(const char *name, const char *text, unsigned least, unsigned most,
                    unsigned *value, GError **error)
{
    guint64 number = *value;
    if (text && !g_ascii_string_to_unsigned(text, 10, least, most, &number, NULL))
        return OPTIONS_REFUSE(error, "%s: '%s' is not a number from %u to %u", name, text, least,
                              most);
    *value = (unsigned)number;
    return true;
}

bool options_pairs(const char *name, char *const *pairs, GError **error)
{
    for (; pairs && *pairs; pairs++) {
        if (**pairs == '=' || !strchr(*pairs, '='))
            return OPTIONS_REFUSE(error, "%s: '%s' is not KEY=VALUE", name, *pairs);
    }
    return true;
}

static bool check_values(struct options *options, GError **error)
{
    if (g_strv_contains((const char *const *)options->captures, ""))
        return OPTIONS_REFUSE(error, "--capture: the name is empty");
    if (g_strv_length(options->captures) > 1 &&
        (options->input || options->groups & OPTIONS_RECORD))
        return OPTIONS_REFUSE(error,
                              "--capture: the trace goes into one capture, so give one name");
    if (!options_number("--workers", options->workers, 1, MAX_WORKERS, &(unsigned){0}, error))
        return false;
    if (options->decoder && !g_str_equal(options->decoder, "auto") &&
        !g_str_equal(options->decoder, "opencsd"))
        return OPTIONS_REFUSE(error, "--decoder: '%s' is not auto or opencsd", options->decoder);
    options->weighs_time = g_strcmp0(options->weight, "time") == 0;
    if (options->weight && !options->weighs_time && !g_str_equal(options->weight, "instructions"))
        return OPTIONS_REFUSE(error, "--weight: '%s' is not instructions or time", options->weight);
    const char *format = options->board.format;
    if (format && !g_strv_contains((const char *[]){"raw", "framed", "dstream", NULL}, format))
        return OPTIONS_REFUSE(error, "--trace-format: '%s' is not raw, framed or dstream", format);
    return options_pairs("--label", options->labels, error);
}

static bool check_letters(struct options *options, GError **error)
{
    if (!itrace_parse(options->itrace, &options->letters, error))
        return false;
    char other = options->itrace[strspn(options->itrace, "ZTe, ")];
    if (other && !(options->groups & OPTIONS_SAMPLES))
        return OPTIONS_REFUSE(error, "the letter '%c' picks samples: this command takes Z and T",
                              other);
    const char *about_input = strpbrk(options->itrace, "ZT");
    if (about_input && !options->input)
        return OPTIONS_REFUSE(
            error, "the letter '%c' is about an input: give it to push, or with -i", *about_input);
    return true;
}

static bool check_samples(struct options *options, GError **error)
{
    if (options->itrace && !check_letters(options, error)) {
        g_prefix_error(error, "--itrace: ");
        return false;
    }
    options->fields = options->json ? FIELDS_ALL : FIELDS_OF_TEXT;
    if (options->field_list && !sample_fields_parse(options->field_list, &options->fields, error)) {
        g_prefix_error(error, "-F: ");
        return false;
    }
    return true;
}

static bool check_arguments(struct options *options, char **rest, GError **error)
{
    if (options->groups & OPTIONS_PRIVATE)
        return check_query(options, rest, error);
    if (options->groups & OPTIONS_INPUT)
        return take_input(options, rest, error);
    if (options->groups & OPTIONS_RECORD)
        options->command = g_strdupv(rest);
    return options->command || !rest || OPTIONS_REFUSE(error, "unexpected argument '%s'", *rest);
}

static bool check(struct options *options, const struct own_options *own, char **rest,
                  GError **error)
{
    if (own->takes_words)
        options->command = g_strdupv(rest);
    if (!check_arguments(options, own->takes_words ? NULL : rest, error) ||
        !check_values(options, error) || !check_samples(options, error))
        return false;
    options->filter = filter_build(&options->filter_options, error);
    return options->filter && (!own->check || own->check(options, error));
}

struct options *options_parse(unsigned groups, const struct own_options *own,
                              char *const *arguments, GError **error)
{
    g_autoptr(Options) options = g_new0(struct options, 1);
    options->groups = groups;
    options->offered = list_offered(groups, own);
    options->own = g_malloc0(own->size);
    g_auto(GStrv) rest = NULL;
    if (!read_arguments(options, arguments, &rest, error))
        return NULL;
    options->captures = options->captures ?: g_new0(char *, 1);
    if (!options->help && !options->version && !check(options, own, rest, error))
        return NULL;
    return g_steal_pointer(&options);
}

void options_free(struct options *options)
{
    if (!options)
        return;
    for (unsigned i = 0; i < options->offered->len; i++) {
        const struct option_spec *spec = options->offered->pdata[i];
        if (spec->kind == G_OPTION_ARG_FILENAME)
            g_free(*(char **)value_of(options, spec));
        else if (spec->kind == G_OPTION_ARG_FILENAME_ARRAY)
            g_strfreev(*(char ***)value_of(options, spec));
    }
    if (!(options->groups & OPTIONS_PRIVATE))
        g_free(options->input);
    g_strfreev(options->command);
    g_ptr_array_unref(options->offered);
    json_decref(options->filter);
    g_free(options->own);
    g_free(options);
}

static const char *heading_of(enum option_group group)
{
    switch (group) {
    case OPTIONS_OWN:
    case OPTIONS_WEIGHT:
        return "Options";
    case OPTIONS_SAMPLES:
        return "Samples";
    case OPTIONS_NAMING:
        return "Names";
    case OPTIONS_FILTER:
    case OPTIONS_SPAN:
        return "Filters (lists are separated by commas)";
    case OPTIONS_PRIVATE:
        return "Without a running daemon";
    case OPTIONS_INPUT:
    case OPTIONS_OF_ANY_INPUT:
        return "With an input";
    default:
        return "General";
    }
}

static void describe(const struct option_spec *spec, struct output *output)
{
    char letter[] = {'-', spec->letter, ',', '\0'};
    g_autofree char *synopsis =
        g_strdup_printf("  %3s --%s %s", spec->letter ? letter : "", spec->name,
                        spec->placeholder ? spec->placeholder : "");
    g_auto(GStrv) lines = g_strsplit(spec->help, "\n", -1);
    for (char **line = lines; *line; line++)
        output_printf(output, "%-*s%s\n", HELP_COLUMN, line == lines ? synopsis : "", *line);
}

void options_describe(unsigned groups, const struct own_options *own, struct output *output)
{
    g_autoptr(GPtrArray) offered = list_offered(groups, own);
    const char *heading = "";
    for (unsigned i = 0; i < offered->len; i++) {
        const struct option_spec *spec = offered->pdata[i];
        if (!g_str_equal(heading, heading_of(spec->group))) {
            heading = heading_of(spec->group);
            output_printf(output, "\n%s:\n", heading);
        }
        describe(spec, output);
    }
}
