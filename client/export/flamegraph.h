/* Draws a tree as a flame graph, in one SVG that needs no other file. */
#pragma once

#include "client/base/output.h"
#include "client/profile/function_tree.h"

void flamegraph_write(const struct function_tree *tree, const char *title, struct output *output);
