/*
 * What one consumer's filter says of one thread. A filter is too slow to ask about every record, so
 * its answers are kept. Each call must be given the same filter.
 */
#pragma once

#include "daemon/replay/graph/tree.h"
#include "daemon/replay/sink/sink.h"

struct verdicts {
    bool takes_origin;
    bool limits_time; /* these three are the filter's, cut down to the scope */
    int64_t time_from;
    int64_t time_to;
    GByteArray *is_inside; /* by node, if the filter has `inside`; or NULL */

    /* The code that the filter saw last, and its verdict. */
    const struct dso *dso;
    const struct symbol *symbol;
    const struct function *function; /* if that had no symbol */
    bool takes_code;
};

/* `scope` may be NULL. It takes no origin until verdicts_update_origin(). */
struct verdicts verdicts_new(const struct filter *filter, const struct filter *scope);

/* Call when the tree's nodes have been numbered afresh. It frees all that the verdicts hold. */
void verdicts_forget_contexts(struct verdicts *verdicts);

void verdicts_update_origin(struct verdicts *verdicts, const struct filter *filter,
                            const struct record_origin *origin);

/* These two are for the inline functions below. */
void verdicts_update_code(struct verdicts *verdicts, const struct filter *filter,
                          const struct place *place);
bool verdicts_is_inside(struct verdicts *verdicts, const struct filter *inside,
                        const struct tree *tree, uint32_t node);

static inline bool verdicts_take_code(struct verdicts *verdicts, const struct filter *filter,
                                      const struct place *place)
{
    if (filter_limits_code(filter))
        verdicts_update_code(verdicts, filter, place);
    return verdicts->takes_code;
}

/* Whether the filter takes the thread as it now is, when it is in the node. */
static inline bool verdicts_take_context(struct verdicts *verdicts, const struct filter *filter,
                                         const struct tree *tree, uint32_t node)
{
    return verdicts->takes_origin &&
           (!filter->inside || verdicts_is_inside(verdicts, filter->inside, tree, node));
}

static inline bool verdicts_take_time(const struct verdicts *verdicts, int64_t time)
{
    return time >= verdicts->time_from && time <= verdicts->time_to;
}
