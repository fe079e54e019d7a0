/* Draws a graph as one SVG that needs no other file. One thread: the output's. */
#pragma once

#include "client/base/output.h"
#include "client/profile/function_tree.h"

void flamegraph_write(const struct function_tree *tree, const char *title, struct output *output);
