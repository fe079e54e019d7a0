/*
 * Turns a thread's way through its call graph into a record for each call, made when the call ends.
 * It keeps one open call for each node on the path from the root, and compares that path with each
 * new one.
 */
#pragma once

#include "daemon/replay/graph/paths.h"
#include "daemon/replay/samples/sampler.h"

struct open_call {
    uint32_t node;
    struct place place; /* where it was entered */
    /* Until it ends, `taken_branches` and `off_cpu` are the thread's counts at its entry. */
    struct call_record record;
};

/* Off when zeroed. One thread at a time may use it. */
struct call_log {
    const struct tree *tree; /* NULL while nobody wants the records */
    struct open_call *open;  /* by depth */
    uint32_t count;
    uint32_t capacity;
    /* Whether calls of some functions are wanted, as of the sampler's `filter_changes`; or NULL. */
    struct call_verdict *verdicts;
};

enum {
    CALL_LOG_VERDICTS = 512
};

struct call_verdict {
    uint32_t filter_changes;
    uint32_t function : 31;
    uint32_t is_wanted : 1;
};

static inline bool call_log_is_on(const struct call_log *log)
{
    return log->tree != NULL;
}

void call_log_clear(struct call_log *log);

/* Opens the calls on the path to the node, which may be NO_CONTEXT. */
void call_log_start(struct call_log *log, struct sampler *sampler, const struct tree *tree,
                    uint32_t node);

/* Goes on from the calls of another log, whose nodes are now the tree's. */
void call_log_restore(struct call_log *log, const struct tree *tree, const struct open_call *calls,
                      uint32_t count);

/* The slow path of call_log_wants(). */
void call_log_judge(struct call_log *log, struct sampler *sampler, uint32_t node,
                    struct call_verdict *verdict);

/* Whether a call of the node's function would get a record, if it began and ended in this span. */
static inline bool call_log_wants(struct call_log *log, struct sampler *sampler, uint32_t node)
{
    if (!sampler->wants_new_calls)
        return false;
    if (G_UNLIKELY(!log->verdicts))
        log->verdicts = g_new0(struct call_verdict, CALL_LOG_VERDICTS);
    uint32_t function = log->tree->nodes[node].function;
    struct call_verdict *verdict = &log->verdicts[function % CALL_LOG_VERDICTS];
    if (verdict->function != function || verdict->filter_changes != sampler->filter_changes)
        call_log_judge(log, sampler, node, verdict);
    return verdict->is_wanted;
}

/* Adds a pointer to each index of a node that it holds. */
void call_log_list_contexts(struct call_log *log, GPtrArray *contexts);

/*
 * The thread is now in the path's node or, if it has none, nowhere. Ends and opens calls to match.
 */
void call_log_move(struct call_log *log, struct sampler *sampler, const struct path *path,
                   const struct arrival *arrival);
