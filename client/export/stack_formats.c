/* The exports of instructions or time by stack. */
#include "client/base/terminal.h"
#include "client/export/flamegraph.h"
#include "client/export/formats.h"
#include "client/profile/merger.h"
#include "client/profile/pprof/pprof.h"
#include "client/session/query.h"
#include "proto/wire.h"

static bool check_not_empty(struct session *session, bool has_instructions, bool has_time,
                            GError **error)
{
    if (!has_instructions)
        return query_refuse_empty(session, error);
    if (has_time || !session->options->weighs_time)
        return true;
    g_set_error(
        error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
        "there is nothing to write: no time was measured in the code that passes the filters");
    return false;
}

static struct profile *ask(struct session *session, const struct query_sum *sum, GError **error)
{
    g_autoptr(Profile) profile = query_merged_profile(session, 0, sum, error);
    if (profile &&
        !check_not_empty(session, profile->instructions != 0, profile->nanoseconds != 0, error))
        return NULL;
    return g_steal_pointer(&profile);
}

static struct function_tree *tree_of(const struct session *session, const struct profile *profile)
{
    return function_tree_new(profile, TREE_BY_COMM | TREE_BY_NAME |
                                          (session->options->weighs_time ? TREE_BY_TIME : 0));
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
    g_autoptr(Profile) profile = ask(session, &(struct query_sum){.threads = SUM_BY_COMM}, error);
    if (!profile)
        return false;
    g_autoptr(FunctionTree) tree = tree_of(session, profile);
    write_folded(tree, output);
    return true;
}

bool export_flamegraph(struct session *session, struct output *output, GError **error)
{
    /*
     * A name that is both the kernel's and a library's, such as strlen, has the colour of the one
     * that comes first in the profile. A sum does not tell which that is.
     */
    g_autoptr(Profile) profile = ask(session, NULL, error);
    if (!profile)
        return false;
    g_autoptr(FunctionTree) tree = tree_of(session, profile);
    g_autofree char *title = session_describe_captures(session);
    flamegraph_write(tree, title, output);
    return true;
}

static bool is_any_timed(const GPtrArray *raw_profiles)
{
    for (guint i = 0; i < raw_profiles->len; i++) {
        if (((const struct raw_profile *)raw_profiles->pdata[i])->is_timed)
            return true;
    }
    return false;
}

/* Each thread has samples of its own, so only one is held at a time. */
bool export_pprof(struct session *session, struct output *output, GError **error)
{
    g_auto(ProfileAnswer) answer = {0};
    if (!query_profiles(session, QUERY_LINES | QUERY_THREADS | QUERY_TIME, &answer, error))
        return false;
    g_autoptr(ThreadWalk) walk = thread_walk_new(answer.profiles, error);
    if (!walk)
        return false;
    const struct profile *profile = thread_walk_profile(walk);
    struct pprof_options options = {.with_time = is_any_timed(answer.profiles),
                                    .time_is_default = session->options->weighs_time};
    pprof_set_times(&options, answer.statuses);
    struct pprof_writer *writer = pprof_writer_new(profile, &options);
    bool has_instructions = false;
    bool has_time = false;
    bool is_valid = true;
    for (int32_t i = 0; is_valid && i < profile->thread_count; i++) {
        is_valid = thread_walk_load(walk, i, error);
        pprof_writer_add(writer);
        has_instructions |= profile->instructions != 0;
        has_time |= profile->nanoseconds != 0;
        if (options.time_is_default ? has_time : has_instructions)
            pprof_writer_drain(writer, output);
    }
    g_autoptr(GBytes) bytes = pprof_writer_finish(writer);
    if (!is_valid || !check_not_empty(session, has_instructions, has_time, error))
        return false;
    output_bytes(output, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    return true;
}
