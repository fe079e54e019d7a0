#include "client/input/code/outcomes.h"

#include <inttypes.h>

#include "client/input/code/used_names.h"

enum {
    /* An outcome that is forgotten costs only a call, or another search. */
    MAX_OUTCOMES = 4096,
    MAX_RETRY_DOUBLINGS = 16,
};

struct outcomes {
    struct feed *feed;
    GHashTable *by_key;       /* "BUILD_ID INODE PATH" */
    GQueue recent;            /* the same, least recently mapped first */
    struct used_names *paths; /* of those without a build ID, claimed by inode */
    uint64_t round;           /* from 1 */
};

static void free_outcome(void *data)
{
    struct search_outcome *outcome = data;
    g_free(outcome->key);
    g_free(outcome->name);
    g_free(outcome->build_id);
    g_free(outcome);
}

struct outcomes *outcomes_new(struct feed *feed)
{
    struct outcomes *outcomes = g_new0(struct outcomes, 1);
    outcomes->feed = feed;
    outcomes->by_key = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_outcome);
    outcomes->paths = used_names_new();
    outcomes->round = 1;
    return outcomes;
}

void outcomes_free(struct outcomes *outcomes)
{
    used_names_free(outcomes->paths);
    g_hash_table_unref(outcomes->by_key);
    g_free(outcomes);
}

void outcomes_begin_round(struct outcomes *outcomes)
{
    outcomes->round++;
}

static void forget_oldest(struct outcomes *outcomes)
{
    for (GList *link = outcomes->recent.head; link && outcomes->recent.length >= MAX_OUTCOMES;) {
        struct search_outcome *outcome = link->data;
        link = link->next;
        if (outcome->open_searches > 0)
            continue;
        g_queue_unlink(&outcomes->recent, &outcome->link);
        g_hash_table_remove(outcomes->by_key, outcome->key);
    }
}

struct search_outcome *outcomes_get(struct outcomes *outcomes, const struct wanted_image *wanted)
{
    g_autofree char *key = g_strdup_printf(
        "%s %" PRIu64 " %s", wanted->build_id ? wanted->build_id : "", wanted->inode, wanted->path);
    struct search_outcome *outcome = g_hash_table_lookup(outcomes->by_key, key);
    if (outcome) {
        g_queue_unlink(&outcomes->recent, &outcome->link);
        g_queue_push_tail_link(&outcomes->recent, &outcome->link);
        return outcome;
    }
    forget_oldest(outcomes);
    outcome = g_new(struct search_outcome, 1);
    *outcome = (struct search_outcome){.key = g_steal_pointer(&key), .link.data = outcome};
    outcome->build_id = g_strdup(wanted->build_id);
    if (wanted->build_id || used_names_claim(outcomes->paths, wanted->path, wanted->inode))
        outcome->name = g_strdup(wanted->path);
    else
        outcome->name = g_strdup_printf("%s#%" PRIu64, wanted->path, wanted->inode);
    g_hash_table_insert(outcomes->by_key, outcome->key, outcome);
    g_queue_push_tail_link(&outcomes->recent, &outcome->link);
    return outcome;
}

/* The file may have changed since, so what it said of itself is forgotten too. */
static void start_afresh(struct search_outcome *outcome, const struct wanted_image *wanted)
{
    outcome->is_refused = false;
    outcome->searches = 0;
    outcome->retry_round = 0;
    g_free(outcome->build_id);
    outcome->build_id = g_strdup(wanted->build_id);
}

bool outcomes_renew(struct outcomes *outcomes, const struct wanted_image *wanted,
                    struct search_outcome *outcome, GError **error)
{
    if (outcome->retry_round != 0 && outcome->retry_round <= outcomes->round)
        start_afresh(outcome, wanted);
    bool was_sent = outcome->is_sent;
    if (outcome->renewed_round == outcomes->round || (!was_sent && outcome->renewed_round != 0))
        return true;
    outcome->renewed_round = outcomes->round;
    if (!feed_renew_image(outcomes->feed, outcome->build_id ? wanted->path : outcome->name,
                          outcome->build_id, &outcome->is_sent, error))
        return false;
    if (was_sent && !outcome->is_sent)
        start_afresh(outcome, wanted);
    return true;
}

/* Room can come at any time. The waits grow, as each try costs a warning. */
void outcomes_note_answer(const struct outcomes *outcomes, struct search_outcome *outcome,
                          enum auxtrace_result answer)
{
    outcome->is_sent = answer == AUXTRACE_OK;
    outcome->is_refused = !outcome->is_sent;
    outcome->renewed_round = outcomes->round;
    if (answer != AUXTRACE_LIMIT)
        return;
    outcome->retry_round = outcomes->round + (UINT64_C(1) << outcome->shortages);
    outcome->shortages += outcome->shortages < MAX_RETRY_DOUBLINGS;
}
