/* Draws a tree as a flame graph, in one SVG that needs no other file. */
#pragma once

#include "client/base/output.h"
#include "client/profile/function_tree.h"

void flamegraph_write(const struct function_tree *tree, const char *title, struct output *output);

/*
 * Whether a frame's name is that of several kinds of code. Its colour is then that of the one which
 * comes first in the profile.
 */
bool flamegraph_has_mixed_frames(const struct function_tree *tree);
