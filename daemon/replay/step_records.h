/*
 * Makes call records and last branches from the steps that the fast path has taken. Neither needs
 * the stack, so that can be done afterwards.
 */
#pragma once

#include "daemon/replay/word_window.h"

/* Where the thread was before a run. */
struct step_origin {
    flow_word word;
    uint32_t node;
};

/* Some words of a window, which have their steps. */
struct taken_words {
    struct step_origin from;
    uint32_t first;
    uint32_t end;
};

/* Tells the call log of one step. The thread's counts and clock must be as before it. */
void step_records_log_call(struct follow_state *follow, struct step_origin from, flow_word word,
                           struct cell_step step);

/* The same for many. It adds their instructions and branches to the thread's. */
void step_records_log_calls(struct follow_state *follow, struct word_window *window,
                            struct taken_words taken);

/* The same, but only for the window's lasting steps, so that it needs no others. */
void step_records_log_lasting_calls(struct follow_state *follow, struct word_window *window,
                                    struct taken_words taken);

/* Puts their branches into the sampler's ring. */
void step_records_note_branches(struct follow_state *follow, const struct word_window *window,
                                struct taken_words taken);
