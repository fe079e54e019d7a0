/* Writes a call tree as the columns of a CallTree in the interface file. */
#pragma once

#include "daemon/render/call_tree.h"

/* The columns that are not always there. */
struct tree_columns {
    bool time;
    bool places;
};

/* Whether anything ran in it. */
bool tree_writer_has_rows(const struct call_tree *tree);

/* Adds them to the open object, without the contexts in and below which nothing ran. */
void tree_writer_write(struct json_writer *json, struct locations *locations,
                       const struct call_tree *tree, struct tree_columns columns);
