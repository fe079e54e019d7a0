#include <inttypes.h>

#include "client/base/terminal.h"
#include "client/profile/function_tree.h"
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
    return options_number("--max-depth", own->depth_text, 0, INT32_MAX, &own->max_depth, error) &&
           query_check_profiles(options, error);
}

struct report {
    const struct report_options *own;
    bool json;
    struct output *output;
    const struct function_tree *tree;
    int64_t hidden_as_small;
    int64_t hidden_as_deep;
};

static double percent(const struct report *report, int64_t instructions)
{
    return report->tree->total > 0 ? 100.0 * (double)instructions / (double)report->tree->total : 0;
}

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
    output_printf(output, "%7.2f%% ", percent(report, row.total));
    if (function->kind == TREE_THREAD && !report->own->callers)
        output_printf(output, "%20s", "");
    else if (function->kind == TREE_INLINED && !report->own->callers)
        output_printf(output, "%7.2f%% %11s", percent(report, row.self), "");
    else
        output_printf(output, "%7.2f%% %11" PRId64, percent(report, row.self), row.calls);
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

static void write_tree_json(struct report *report, int32_t index, struct tree_row row,
                            const struct profile_thread *thread)
{
    const struct function_tree *tree = report->tree;
    const struct tree_node *node = &tree->nodes[index];
    int32_t depth = thread ? node->depth - 1 : node->depth;
    json_t *object = json_object();
    if (thread)
        add_thread(object, thread);
    json_object_set_new(object, "id", json_integer(index));
    json_object_set_new(object, "parent", wire_id(depth == 0 ? -1 : node->parent));
    json_object_set_new(object, "depth", json_integer(depth));
    write_json(report, object, row);
}

static void write_tree(struct report *report)
{
    const struct function_tree *tree = report->tree;
    const struct profile_thread *thread = NULL;
    int32_t root_depth = report->own->callers ? 0 : 1;
    int64_t whole = tree->total;
    for (int32_t i = 0; i < tree->node_count && !report->output->failure;) {
        const struct tree_node *node = &tree->nodes[i];
        /*
         * The limit is a percentage of the function's own total. Otherwise every caller of a cold
         * function would be hidden.
         */
        if (report->own->callers && node->depth == 0)
            whole = node->total;
        bool is_small = 100 * (double)node->total < report->own->percent_limit * (double)whole;
        if (is_small || node->depth - root_depth > (int32_t)report->own->max_depth) {
            *(is_small ? &report->hidden_as_small : &report->hidden_as_deep) += node->end - i;
            i = node->end;
            continue;
        }
        struct tree_row row = {node->function, node->calls, node->self, node->total};
        if (!report->json)
            write_line(report, row, node->depth);
        else if (tree->functions[node->function].kind == TREE_THREAD)
            thread = tree->functions[node->function].thread;
        else
            write_tree_json(report, i, row, thread);
        i++;
    }
}

static void write_rows(struct report *report, int32_t first, int32_t end,
                       const struct profile_thread *thread)
{
    g_autoptr(GArray) rows = function_tree_flatten(report->tree, first, end);
    for (unsigned i = 0; i < rows->len; i++) {
        struct tree_row row = g_array_index(rows, struct tree_row, i);
        if (percent(report, row.self) < report->own->percent_limit) {
            report->hidden_as_small++;
        } else if (report->json && thread) {
            json_t *object = json_object();
            add_thread(object, thread);
            write_json(report, object, row);
        } else {
            write_line(report, row, thread ? 1 : 0);
        }
    }
}

static void write_flat(struct report *report)
{
    const struct function_tree *tree = report->tree;
    if (!report->json && !report->own->per_thread) {
        write_rows(report, 0, tree->node_count, NULL);
        return;
    }
    for (int32_t i = 0; i < tree->node_count; i = tree->nodes[i].end) {
        const struct tree_node *root = &tree->nodes[i];
        if (!report->json && percent(report, root->total) >= report->own->percent_limit)
            write_line(report, (struct tree_row){.function = root->function, .total = root->total},
                       0);
        write_rows(report, i, root->end, tree->functions[root->function].thread);
    }
}

static void write_report(struct report *report)
{
    const struct report_options *own = report->own;
    if (!report->json)
        output_printf(report->output, "# %" PRId64 " instructions\n%8s %8s %11s  %s\n",
                      report->tree->total, "Children", "Self", "Calls",
                      own->callers ? "Function, then its callers" : "Function");
    (own->flat ? write_flat : write_tree)(report);
    if (report->json)
        return;
    if (report->hidden_as_small > 0)
        output_printf(report->output, "# %" PRId64 " more under %g%%%s: see --percent-limit\n",
                      report->hidden_as_small, own->percent_limit,
                      own->callers ? " of the function" : "");
    if (report->hidden_as_deep > 0)
        output_printf(report->output, "# more below depth %u: see --max-depth\n", own->max_depth);
}

static unsigned roots_of(const struct options *options)
{
    const struct report_options *own = options->own;
    if (own->callers)
        return own->per_thread && !options->json ? TREE_BY_THREAD : 0;
    return own->per_thread || options->json ? TREE_BY_THREAD : TREE_BY_COMM;
}

static bool run(struct session *session, struct output *output, GError **error)
{
    const struct options *options = session->options;
    const struct report_options *own = options->own;
    unsigned parts = roots_of(options) == TREE_BY_THREAD ? QUERY_THREADS : 0;
    g_autoptr(Profile) profile = query_merged_profile(session, parts, NULL, error);
    if (!profile)
        return false;
    g_autoptr(FunctionTree) tree =
        function_tree_new(profile, roots_of(options) | TREE_HOTTEST_FIRST);
    /* Ask for one level more than is shown, to learn whether any are hidden. */
    g_autoptr(FunctionTree) callers =
        own->callers
            ? function_tree_callers(tree, own->callers, (int32_t)MIN(own->max_depth + 1, INT32_MAX))
            : NULL;
    struct report report = {own, options->json, output, callers ?: tree, 0, 0};
    if (tree->node_count == 0)
        terminal_say("%s", query_why_empty(options));
    else if (report.tree->node_count == 0)
        terminal_say("no function named '%s' ran; --flat lists those that did", own->callers);
    else
        write_report(&report);
    return true;
}

const struct command report_command = {
    .name = "report",
    .arguments = "[OPTION]...",
    .summary = "print the call graph",
    .description = "Prints the call graph, with exact counts. Children is the share of all\n"
                   "instructions that ran in a function and its callees; Self is in it alone.",
    .examples = "  auxtrace report --capture boot --comms nginx\n"
                "  auxtrace report -i perf.data --callers memcpy\n",
    .option_groups = OPTIONS_OF_QUERIES,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct report_options), check},
    .run = run,
};
