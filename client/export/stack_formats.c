/* The exports of instructions by stack. */
#include "client/base/terminal.h"
#include "client/export/flamegraph.h"
#include "client/export/formats.h"
#include "client/profile/pprof/pprof.h"
#include "client/session/query.h"
#include "proto/wire.h"

static struct profile *ask(struct session *session, unsigned parts, json_t **statuses,
                           GError **error)
{
    g_autoptr(Profile) profile = query_merged_profile(session, parts, statuses, error);
    if (profile && profile->instructions == 0 && !query_refuse_empty(session, error))
        return NULL;
    return g_steal_pointer(&profile);
}

/* The format has no escapes, and Perfetto takes a line that starts with '#' for a comment. */
static char *folded_name(const char *name)
{
    char *safe = g_strdelimit(terminal_escape(name, strlen(name)), ";", ':');
    if (safe[0] == '#')
        safe[0] = '_';
    return safe;
}

static void write_folded(const struct function_tree *tree, struct output *output)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (int32_t i = 0; i < tree->function_count; i++)
        g_ptr_array_add(names, folded_name(tree->functions[i].name));
    g_autoptr(GString) path = g_string_new(NULL);
    g_autofree size_t *lengths = g_new0(size_t, tree->max_depth + 2);
    for (int32_t i = 0; i < tree->node_count && !output->failure; i++) {
        const struct tree_node *node = &tree->nodes[i];
        g_string_truncate(path, lengths[node->depth]);
        if (node->depth > 0)
            g_string_append_c(path, ';');
        g_string_append(path, names->pdata[node->function]);
        lengths[node->depth + 1] = path->len;
        if (node->self <= 0)
            continue;
        output_bytes(output, path->str, path->len);
        output_text(output, " ");
        output_decimal(output, node->self);
        output_text(output, "\n");
    }
}

bool export_folded(struct session *session, struct output *output, GError **error)
{
    g_autoptr(Profile) profile = ask(session, 0, NULL, error);
    if (!profile)
        return false;
    g_autoptr(FunctionTree) tree = function_tree_new(profile, TREE_BY_COMM | TREE_BY_NAME);
    write_folded(tree, output);
    return true;
}

bool export_flamegraph(struct session *session, struct output *output, GError **error)
{
    g_autoptr(Profile) profile = ask(session, 0, NULL, error);
    if (!profile)
        return false;
    g_autoptr(FunctionTree) tree = function_tree_new(profile, TREE_BY_COMM | TREE_BY_NAME);
    g_autofree char *title = session_describe_captures(session);
    flamegraph_write(tree, title, output);
    return true;
}

bool export_pprof(struct session *session, struct output *output, GError **error)
{
    g_autoptr(json_t) statuses = NULL;
    g_autoptr(Profile) profile = ask(session, QUERY_LINES | QUERY_THREADS, &statuses, error);
    if (!profile)
        return false;
    struct pprof_options options = {0};
    pprof_set_times(&options, statuses);
    g_autoptr(GBytes) bytes = pprof_encode(profile, &options);
    output_bytes(output, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    return true;
}
