/* Which lines `auxtrace report` shows of a tree, and in what order. Any thread may call. */
#pragma once

#include "client/profile/function_tree.h"

struct report_line {
    struct tree_row row;
    int32_t node; /* -1 in a flat report */
    int32_t depth;
    const struct profile_thread *thread; /* if each thread has a root */
};

struct report_layout {
    GArray *lines; /* of struct report_line */
    int64_t hidden_as_small;
    bool is_cut_at_depth;
    /* Some lines are in the order in which their functions first come in the profile. */
    bool has_ties;
};

/* These borrow the tree, which must have its hottest nodes first. */
struct report_layout report_layout_tree(const struct function_tree *tree, double percent_limit,
                                        int32_t max_depth, bool is_of_callers);
struct report_layout report_layout_flat(const struct function_tree *tree, double percent_limit,
                                        bool is_by_thread);

void report_layout_clear(struct report_layout *layout);
typedef struct report_layout ReportLayout;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ReportLayout, report_layout_clear)
