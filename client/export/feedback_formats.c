/* The exports for compilers and optimisers: one binary's ranges and branches. */
#include <inttypes.h>

#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/export/feedback_edges.h"
#include "client/export/formats.h"
#include "client/session/query.h"
#include "proto/wire.h"

enum {
    /* simpleperf pads a build ID with zeros to the length of a SHA-1. */
    PADDED_BUILD_ID_DIGITS = 40,
    /* llvm-profgen's address for all that is outside the binary. */
    LLVM_OUTSIDE = 1,
};

static bool say_coverage(struct session *session, json_t *statuses,
                         const struct feedback_edges *edges, GError **error)
{
    /* If the statuses are missing, asking again gives the error. */
    g_autoptr(json_t) captures = json_incref(statuses) ?: session_statuses(session, error);
    if (!captures)
        return false;
    json_int_t decoded = 0;
    for (size_t i = 0; i < json_array_size(captures); i++)
        decoded += member_number(json_array_get(captures, i), "instructions");
    terminal_say("%s: %u ranges cover %" PRId64 " of the %lld decoded instructions (%.1f%%)",
                 edges->image->path, edges->ranges->len, edges->instructions, decoded,
                 100.0 * (double)edges->instructions / (double)MAX(decoded, 1));
    return true;
}

static struct feedback_edges *ask(struct session *session, GError **error)
{
    g_auto(ProfileAnswer) answer = {0};
    if (!query_profiles(session, QUERY_EDGES, &answer, error))
        return NULL;
    g_autoptr(FeedbackEdges) edges =
        feedback_edges_new(answer.profiles, query_why_empty(session->options), error);
    return edges && say_coverage(session, answer.statuses, edges, error) ? g_steal_pointer(&edges)
                                                                         : NULL;
}

static void drop_branches_that_leave(struct feedback_edges *edges)
{
    struct edge_branch *branches = (void *)edges->branches->data;
    unsigned kept = 0;
    for (unsigned i = 0; i < edges->branches->len; i++) {
        if (branches[i].to != PROFILE_NO_ADDRESS)
            branches[kept++] = branches[i];
    }
    g_array_set_size(edges->branches, kept);
}

static void write_counted_ranges(const struct feedback_edges *edges, struct output *output)
{
    output_printf(output, "%u\n", edges->ranges->len);
    for (unsigned i = 0; i < edges->ranges->len; i++) {
        const struct edge_range *range = &g_array_index(edges->ranges, struct edge_range, i);
        output_printf(output, "%" PRIx64 "-%" PRIx64 ":%" PRId64 "\n", range->first, range->last,
                      range->count);
    }
}

static void write_counted_branches(const struct feedback_edges *edges, struct output *output)
{
    output_printf(output, "%u\n", edges->branches->len);
    for (unsigned i = 0; i < edges->branches->len; i++) {
        const struct edge_branch *branch = &g_array_index(edges->branches, struct edge_branch, i);
        output_printf(output, "%" PRIx64 "->%" PRIx64 ":%" PRId64 "\n",
                      branch->from == PROFILE_NO_ADDRESS ? LLVM_OUTSIDE : branch->from,
                      branch->to == PROFILE_NO_ADDRESS ? 0 : branch->to, branch->count);
    }
}

bool export_llvm(struct session *session, struct output *output, GError **error)
{
    g_autoptr(FeedbackEdges) edges = ask(session, error);
    if (!edges)
        return false;
    drop_branches_that_leave(edges);
    /* A function's entry count is the sum of the branches to it. */
    feedback_edges_add_entries(edges);
    write_counted_ranges(edges, output);
    write_counted_branches(edges, output);
    return true;
}

bool export_autofdo(struct session *session, struct output *output, GError **error)
{
    g_autoptr(FeedbackEdges) edges = ask(session, error);
    if (!edges)
        return false;
    feedback_edges_use_file_offsets(edges);
    write_counted_ranges(edges, output);
    output_text(output, "0\n"); /* no single addresses */
    write_counted_branches(edges, output);

    const char *build_id = edges->image->build_id ?: "";
    output_text(output, "// build_id: 0x");
    output_name(output, build_id);
    for (size_t i = strlen(build_id); i < PADDED_BUILD_ID_DIGITS; i++)
        output_text(output, "0");
    output_text(output, "\n// ");
    output_name(output, edges->image->path);
    output_text(output, "\n\n");
    return true;
}

bool export_bolt(struct session *session, struct output *output, GError **error)
{
    g_autoptr(FeedbackEdges) edges = ask(session, error);
    if (!edges)
        return false;
    /* Without these entries, BOLT treats a callback or a library's function as cold. */
    feedback_edges_add_entries(edges);
    /* BOLT learns that a branch was not taken only from a range that runs through it. */
    feedback_edges_join_ranges(edges);
    drop_branches_that_leave(edges);
    for (unsigned i = 0; i < edges->ranges->len; i++) {
        const struct edge_range *range = &g_array_index(edges->ranges, struct edge_range, i);
        /* Only "r" counts the step from a call to the block after it, even within the binary. */
        output_printf(output, "%c %" PRIx64 " %" PRIx64 " %" PRId64 "\n",
                      range->is_after_return ? 'r' : 'F', range->first, range->last, range->count);
    }
    for (unsigned i = 0; i < edges->branches->len; i++) {
        const struct edge_branch *branch = &g_array_index(edges->branches, struct edge_branch, i);
        if (branch->from == PROFILE_NO_ADDRESS)
            output_text(output, "B X:0");
        else
            output_printf(output, "B %" PRIx64, branch->from);
        output_printf(output, " %" PRIx64 " %" PRId64 " 0\n", branch->to, branch->count);
    }
    return true;
}
