#include <inttypes.h>

#include "client/base/terminal.h"
#include "client/profile/report_layout.h"
#include "client/session/command.h"
#include "client/session/query.h"
#include "proto/wire.h"

#define DEFAULT_PERCENT_LIMIT 0.5

enum {
    DEFAULT_TREE_DEPTH = 40,
    DEFAULT_CALLERS_DEPTH = 8,
};

struct report_options {
    gboolean flat;
    gboolean per_thread;
    char *callers;
    char *percent_text;
    char *depth_text;
    double percent_limit;
    unsigned max_depth;
};

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 0, "flat", OPTION_FLAG(struct report_options, flat), NULL,
     "one line for each function, not a tree"},
    {OPTIONS_OWN, 0, "callers", OPTION_SOLE_TEXT(struct report_options, callers), "SYMBOL",
     "the paths that led to this function"},
    {OPTIONS_OWN, 0, "per-thread", OPTION_FLAG(struct report_options, per_thread), NULL,
     "keep threads of one name apart"},
    {OPTIONS_OWN, 0, "percent-limit", OPTION_TEXT(struct report_options, percent_text), "P",
     "hide what is under P% (default: 0.5; --json: 0)"},
    {OPTIONS_OWN, 0, "max-depth", OPTION_TEXT(struct report_options, depth_text), "N",
     "hide what is deeper (default: 40; --json: none;\n--callers: 8)"},
};

static bool check(struct options *options, GError **error)
{
    struct report_options *own = options->own;
    if (own->flat && own->callers)
        return OPTIONS_REFUSE(error, "give --flat or --callers, not both");
    own->percent_limit = options->json ? 0 : DEFAULT_PERCENT_LIMIT;
    if (own->percent_text) {
        char *end = NULL;
        own->percent_limit = g_ascii_strtod(own->percent_text, &end);
        if (end == own->percent_text || *end ||
            !(own->percent_limit >= 0 && own->percent_limit <= 100))
            return OPTIONS_REFUSE(error, "--percent-limit: '%s' is not a number from 0 to 100",
                                  own->percent_text);
    }
    own->max_depth = options->json ? INT32_MAX : DEFAULT_TREE_DEPTH;
    if (own->callers)
        own->max_depth = DEFAULT_CALLERS_DEPTH;
    return options_number("--max-depth", own->depth_text, 0, INT32_MAX, &own->max_depth, error);
}

struct report {
    const struct report_options *own;
    bool json;
    struct output *output;
    const struct function_tree *tree;
};

static void add_thread(json_t *object, const struct profile_thread *thread)
{
    json_object_set_new(object, "capture", wire_text(thread->capture));
    json_object_set_new(object, "cpu", wire_id(thread->cpu));
    json_object_set_new(object, "pid", wire_id(thread->pid));
    json_object_set_new(object, "tid", wire_id(thread->tid));
    json_object_set_new(object, "comm", wire_text(thread->comm));
}

/* Takes ownership of the object, which holds the row's first keys. */
static void write_json(struct report *report, json_t *object, struct tree_row row)
{
    const struct tree_function *function = &report->tree->functions[row.function];
    json_object_set_new(object, "sym", wire_text(function->sym));
    json_object_set_new(object, "dso", wire_text(function->dso));
    json_object_set_new(object, "start",
                        function->start == PROFILE_NO_ADDRESS ? json_null()
                                                              : wire_hex(function->start));
    if (function->names.signature)
        json_object_set_new(object, "signature", wire_text(function->names.signature));
    if (!function->sym && function->names.alias_count > 0)
        json_object_set_new(object, "implements", wire_text(function->name));
    if (function->kind == TREE_INLINED)
        json_object_set_new(object, "inlined", json_true());
    json_object_set_new(object, "self", json_integer(row.self));
    json_object_set_new(object, "total", json_integer(row.total));
    json_object_set_new(object, "calls", json_integer(row.calls));
    output_json_line(report->output, object);
    json_decref(object);
}

static void write_line(struct report *report, struct tree_row row, int32_t depth)
{
    const struct tree_function *function = &report->tree->functions[row.function];
    struct output *output = report->output;
    output_printf(output, "%7.2f%% ", function_tree_percent(report->tree, row.total));
    if (function->kind == TREE_THREAD && !report->own->callers)
        output_printf(output, "%20s", "");
    else if (function->kind == TREE_INLINED && !report->own->callers)
        output_printf(output, "%7.2f%% %11s", function_tree_percent(report->tree, row.self), "");
    else
        output_printf(output, "%7.2f%% %11" PRId64, function_tree_percent(report->tree, row.self),
                      row.calls);
    output_printf(output, "  %*s", 2 * depth, "");
    output_name(output, function->name);
    if (function->kind == TREE_INLINED) {
        output_text(output, "  (inlined)");
    } else if ((function->sym || function->names.alias_count > 0) && function->dso) {
        output_text(output, "  (");
        output_name(output, profile_base_name(function->dso));
        if (!function->sym || function->has_namesake)
            output_printf(output, "+0x%" PRIx64, function->start);
        output_text(output, ")");
    }
    output_text(output, "\n");
}

static void write_json_line(struct report *report, const struct report_line *line)
{
    const struct function_tree *tree = report->tree;
    if (tree->functions[line->row.function].kind == TREE_THREAD)
        return;
    json_t *object = json_object();
    if (line->thread)
        add_thread(object, line->thread);
    if (line->node >= 0) {
        int32_t depth = line->thread ? line->depth - 1 : line->depth;
        json_object_set_new(object, "id", json_integer(line->node));
        json_object_set_new(object, "parent",
                            wire_id(depth == 0 ? -1 : tree->nodes[line->node].parent));
        json_object_set_new(object, "depth", json_integer(depth));
    }
    write_json(report, object, line->row);
}

static void write_report(struct report *report, const struct report_layout *layout)
{
    const struct report_options *own = report->own;
    if (!report->json)
        output_printf(report->output, "# %" PRId64 " %s\n%8s %8s %11s  %s\n", report->tree->total,
                      report->tree->unit, "Children", "Self", "Calls",
                      own->callers ? "Function, then its callers" : "Function");
    for (guint i = 0; i < layout->lines->len && !report->output->failure; i++) {
        const struct report_line *line = &g_array_index(layout->lines, struct report_line, i);
        if (report->json)
            write_json_line(report, line);
        else
            write_line(report, line->row, line->depth);
    }
    if (report->json)
        return;
    if (layout->hidden_as_small > 0)
        output_printf(report->output, "# %" PRId64 " more under %g%%%s: see --percent-limit\n",
                      layout->hidden_as_small, own->percent_limit,
                      own->callers ? " of the function" : "");
    if (layout->is_cut_at_depth)
        output_printf(report->output, "# more below depth %u: see --max-depth\n", own->max_depth);
}

static unsigned roots_of(const struct options *options)
{
    const struct report_options *own = options->own;
    if (own->callers)
        return own->per_thread && !options->json ? TREE_BY_THREAD : 0;
    return own->per_thread || options->json ? TREE_BY_THREAD : TREE_BY_COMM;
}

static struct report_layout lay_out(const struct options *options, const struct function_tree *tree)
{
    const struct report_options *own = options->own;
    if (own->flat)
        return report_layout_flat(tree, own->percent_limit, roots_of(options) == TREE_BY_THREAD);
    return report_layout_tree(tree, own->percent_limit, (int32_t)own->max_depth,
                              own->callers != NULL);
}

/*
 * `sum` is what the daemon was asked for, or NULL. Returns false, having printed nothing, if that
 * does not tell the order of the lines.
 */
static bool print(const struct options *options, const struct profile *profile,
                  const struct query_sum *sum, struct output *output)
{
    const struct report_options *own = options->own;
    g_autoptr(FunctionTree) tree =
        function_tree_new(profile, roots_of(options) | TREE_HOTTEST_FIRST |
                                       (options->weighs_time ? TREE_BY_TIME : 0) |
                                       (sum && sum->flat ? TREE_OF_FLAT_SUM : 0));
    /* Ask for one level more than is shown, to learn whether any are hidden. */
    g_autoptr(FunctionTree) callers =
        own->callers
            ? function_tree_callers(tree, own->callers, (int32_t)MIN(own->max_depth + 1, INT32_MAX))
            : NULL;
    struct report report = {own, options->json, output, callers ?: tree};
    g_auto(ReportLayout) layout = lay_out(options, report.tree);
    if (sum && layout.has_ties)
        return false;
    if (tree->node_count == 0)
        terminal_say("%s", query_why_empty(options));
    else if (report.tree->node_count == 0)
        terminal_say("no function named '%s' ran; --flat lists those that did", own->callers);
    else
        write_report(&report, &layout);
    return true;
}

/*
 * Lines that tie need the whole profile, so a sum is of use only where those are rare. The IDs in a
 * JSON tree also count what is hidden.
 */
static bool can_use_sum(const struct options *options)
{
    const struct report_options *own = options->own;
    return own->percent_limit > 0 && (own->flat || own->callers || !options->json);
}

static struct query_sum sum_for(const struct options *options)
{
    const struct report_options *own = options->own;
    struct query_sum sum = {.threads = own->flat || own->callers ? SUM_ALL_THREADS : SUM_BY_COMM};
    if (roots_of(options) == TREE_BY_THREAD)
        sum.threads = SUM_EACH_THREAD;
    sum.flat = own->flat && !options->inlined;
    if (!own->flat && !own->callers && !options->inlined)
        sum.least_percent = own->percent_limit;
    return sum;
}

static bool run(struct session *session, struct output *output, GError **error)
{
    const struct options *options = session->options;
    struct query_sum wanted = sum_for(options);
    const struct query_sum *sum = can_use_sum(options) ? &wanted : NULL;
    unsigned parts = roots_of(options) == TREE_BY_THREAD ? QUERY_THREADS : 0;
    g_autoptr(Profile) profile = query_merged_profile(session, parts, sum, error);
    if (!profile || print(options, profile, sum, output))
        return profile != NULL;
    g_autoptr(Profile) whole = query_whole_profile(session, error);
    return whole && print(options, whole, NULL, output);
}

const struct command report_command = {
    .name = "report",
    .arguments = "[OPTION]...",
    .summary = "print the call graph",
    .description =
        "Prints the call graph, with exact counts. Children is the share of all\n"
        "instructions, or of all time, in a function and its callees. Self is the share\n"
        "in the function alone.",
    .examples = "  auxtrace report --capture boot --comms nginx\n"
                "  auxtrace report -i perf.data --callers memcpy\n"
                "  auxtrace report -i perf.data --flat --weight time\n",
    .option_groups = OPTIONS_OF_QUERIES | OPTIONS_WEIGHT,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct report_options), check},
    .run = run,
};
