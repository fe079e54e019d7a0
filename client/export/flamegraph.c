#include "client/export/flamegraph.h"

#include <inttypes.h>

#include "client/base/terminal.h"
#include "client/export/assets.h"

enum {
    HEADER_HEIGHT = 60,
    ROW_HEIGHT = 18,
    /*
     * A frame with less than one part in this many is left out: about a twentieth of a pixel,
     * unzoomed.
     */
    SMALLEST_SHARE = 20000,
};

static const char style[] =
    "text,input{font:12px system-ui,sans-serif}#title{font-size:16px;font-weight:600}"
    "input{box-sizing:border-box;width:100%;padding:3px 6px}"
    ".frame{cursor:pointer}.frame rect{stroke:#fff;stroke-width:.5}.frame:hover rect{stroke:#000}"
    ".above{opacity:.5}.hidden{display:none}.match rect{fill:#d9f}";

/* XML has no way to write control characters, U+FFFE or U+FFFF. */
static char *xml_text(const char *text)
{
    g_autofree char *printable = terminal_escape(text, strlen(text));
    g_autoptr(GString) allowed = g_string_new(printable);
    g_string_replace(allowed, "\xef\xbf\xbe", "\xef\xbf\xbd", 0);
    g_string_replace(allowed, "\xef\xbf\xbf", "\xef\xbf\xbd", 0);
    return g_markup_escape_text(allowed->str, -1);
}

/* The hue tells the kind of code, and a function has the same shade wherever it is. */
static void write_fill(struct output *output, const struct tree_function *function)
{
    static const struct {
        unsigned first_hue;
        unsigned saturation;
    } palettes[] = {
        [TREE_USER] = {15, 90},
        [TREE_KERNEL] = {190, 65},
        [TREE_INLINED] = {95, 50},
        [TREE_THREAD] = {0, 0},
    };
    unsigned hash = g_str_hash(function->name) * 2654435761U >> 16;
    output_printf(output, "hsl(%u,%u%%,%u%%)", palettes[function->kind].first_hue + hash % 32,
                  palettes[function->kind].saturation, 66 + hash / 32 % 14);
}

/* An inner svg element clips its text, so labels fit without a script. */
static void write_frame(struct output *output, const struct tree_function *function, int32_t row,
                        int64_t left, int64_t count, int64_t calls,
                        const struct function_tree *tree)
{
    g_autofree char *name = xml_text(function->name);
    double scale = 100 / (double)MAX(tree->total, 1);
    output_printf(output,
                  "<svg class=\"frame\" x=\"%.4f%%\" y=\"%d\" width=\"%.4f%%\" height=\"%d\" "
                  "data-left=\"%" PRId64 "\" data-count=\"%" PRId64 "\"><title>%s: %" PRId64
                  " %s (%.2f%%)",
                  (double)left * scale, HEADER_HEIGHT + row * ROW_HEIGHT, (double)count * scale,
                  ROW_HEIGHT, left, count, name, count, tree->unit, (double)count * scale);
    if (calls > 0)
        output_printf(output, ", %" PRId64 " call%s", calls, calls == 1 ? "" : "s");
    output_text(output, "</title><rect width=\"100%\" height=\"100%\" fill=\"");
    write_fill(output, function);
    output_printf(output, "\"/><text x=\"3\" y=\"13\">%s</text></svg>\n", name);
}

static bool is_drawn(const struct function_tree *tree, const struct tree_node *node)
{
    return node->total > tree->total / SMALLEST_SHARE;
}

static void write_frames(const struct function_tree *tree, struct output *output)
{
    struct tree_function all = {.name = "all", .kind = TREE_THREAD};
    write_frame(output, &all, 0, 0, tree->total, 0, tree);
    g_autofree int64_t *next_left = g_new0(int64_t, tree->max_depth + 2);
    for (int32_t i = 0; i < tree->node_count && !output->failure; i++) {
        const struct tree_node *node = &tree->nodes[i];
        int64_t left = next_left[node->depth];
        next_left[node->depth] += node->total;
        next_left[node->depth + 1] = left;
        if (is_drawn(tree, node))
            write_frame(output, &tree->functions[node->function], node->depth + 1, left,
                        node->total, node->calls, tree);
    }
}

void flamegraph_write(const struct function_tree *tree, const char *title, struct output *output)
{
    int32_t rows = 1;
    for (int32_t i = 0; i < tree->node_count; i++) {
        if (is_drawn(tree, &tree->nodes[i]))
            rows = MAX(rows, tree->nodes[i].depth + 2);
    }
    g_autofree char *heading = xml_text(title);
    output_printf(
        output,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"100%%\" height=\"%d\">\n"
        "<title>%s</title><style>%s</style><rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
        "<text id=\"title\" x=\"8\" y=\"24\">%s: %" PRId64 " %s</text>\n"
        "<text id=\"status\" x=\"8\" y=\"48\">Click a frame to zoom, and press Escape to go "
        "back.</text>\n"
        "<foreignObject x=\"70%%\" y=\"6\" width=\"29%%\" height=\"28\">"
        "<input xmlns=\"http://www.w3.org/1999/xhtml\" id=\"search\" type=\"search\" "
        "aria-label=\"Search\" placeholder=\"Search, by text or regular "
        "expression\"/></foreignObject>\n",
        HEADER_HEIGHT + (rows + 1) * ROW_HEIGHT, heading, style, heading, tree->total, tree->unit);
    write_frames(tree, output);
    /* The script names the unit once, in its summary of a search. */
    g_autoptr(GString) script = g_string_new(FLAMEGRAPH_JS);
    g_string_replace(script, "instructions", tree->unit, 0);
    output_printf(output, "<script><![CDATA[\n%s]]></script></svg>\n", script->str);
}
