/*
 * Lets a test turn off replay's fast path, so that follow_branch.c takes every run. The linker uses
 * this fast_path_follow() in place of the daemon's.
 */
#pragma once

#include "daemon/replay/fast_path.h"

static bool fast_path_is_on = true;
static uint64_t fast_words_taken;

uint32_t real_fast_path_follow(struct follow_state *follow, const struct fast_words *input);
#define fast_path_follow real_fast_path_follow
#include "daemon/replay/fast_path.c" // NOLINT(bugprone-suspicious-include)
#undef fast_path_follow

uint32_t fast_path_follow(struct follow_state *follow, const struct fast_words *input)
{
    if (input->lasting)
        input->lasting->first = G_N_ELEMENTS(input->lasting->list);
    uint32_t taken = fast_path_is_on ? real_fast_path_follow(follow, input) : 0;
    fast_words_taken += taken;
    return taken;
}
