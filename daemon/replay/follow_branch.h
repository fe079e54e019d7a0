/*
 * Takes a thread through one branch or exception, in its stack and its call graph, by asking the
 * stack's rules. This can do everything. fast_path.c does the plain cases with the same result.
 */
#pragma once

#include "daemon/replay/follow_state.h"

/* The instruction that the thread executed last, or at which it took an exception. */
struct place follow_last_place(const struct follow_state *follow);

/* The thread's stack at that instruction. The caller clears it. */
struct saved_stack follow_last_stack(const struct follow_state *follow);

/* Makes the record of the pending branch or exception (see follow_state.h), if there is one. */
void follow_sample_pending(struct follow_state *follow, const struct place *target);

/*
 * Completes that at the start of the word's run, and counts the run, but not in the thread's state.
 */
void follow_arrive_at_run(struct follow_state *follow, flow_word word, uint64_t duration);

/* Completes it, with its record, at a target where this thread has no run next, as at a switch. */
void follow_arrive(struct follow_state *follow, const struct place *target);

/* As follow_arrive(), but with no record, because follow_end_trace() has made one. */
void follow_arrive_unseen(struct follow_state *follow, const struct place *target);

/* Makes the exception pending. */
void follow_take_exception(struct follow_state *follow, const struct flow_exception *exception);

/* Makes the branch record with which trace ends, and counts the branch. */
void follow_end_trace(struct follow_state *follow);

/* Finds the thread's node, now that its stack has changed. `source` may be NULL. */
struct path follow_find_node(struct follow_state *follow, enum outcome outcome,
                             const struct place *source, const struct place *target);

/* The thread is in no node any more, which ends its open calls. */
void follow_leave_calls(struct follow_state *follow);

/* A new array of pointers to each index of a node that the thread holds. */
GPtrArray *follow_list_contexts(struct follow_state *follow);

/* Whether someone wants to hear when the function with this number is entered. */
static inline bool follow_watches_entries(const struct follow_state *follow, uint32_t function)
{
    return G_UNLIKELY(follow->sampler.wants_entries) &&
           sampler_watches_entries(&follow->sampler,
                                   labels_get(follow->graph.tree.labels, function));
}
