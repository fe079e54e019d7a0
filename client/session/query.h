/*
 * Questions about a session's captures, for commands that print one answer. Each pushes the
 * session's input first, if there is one, and says on standard error what the trace lost. The
 * caller releases the answers. Only the main thread may call.
 *
 * The daemon keeps no history: it discards trace after decoding it. So a question about particular
 * times or CPUs must be asked before the trace is decoded, with Observe. The parameter `what` names
 * the option that needs history, for use in errors.
 */
#pragma once

#include "client/profile/profile.h"
#include "client/session/session.h"

/* Does nothing if there is no input. */
bool query_push_input(struct session *session, GError **error);

/* Pushes the input, then calls a method with the parameters from session_selection(). */
json_t *query_now(struct session *session, const char *method, GError **error);

/* These give an array with an element for each of the session's captures, and ignore its filter. */
json_t *query_statuses(struct session *session, GError **error);
GPtrArray *query_unfiltered_profiles(struct session *session, GError **error); /* raw profiles */

/* Explains why an answer is empty. */
const char *query_why_empty(const struct options *options);

/* Checks that a question that needs history has an input, or names exactly one capture. */
bool query_check_history(const struct options *options, const char *what, GError **error);

/* Fails if trace came, and none of it could be decoded. */
bool query_check_decoded(struct session *session, GError **error);

/* For an export with nothing in it. Sets the error that says why, and returns false. */
bool query_refuse_empty(struct session *session, GError **error);

bool query_has_ended(struct session *session, char *typed);

/* Fails if a chosen capture has ended. */
bool query_require_future(struct session *session, const char *what, GError **error);

/* If the error is the daemon's NeedsHistory, this rewords it. Otherwise it does nothing. */
void query_explain_refusal(const char *what, GError **error);

/* Pushes the input, and waits for Observe's answer. */
json_t *query_observe(struct session *session, const char *what, json_t *parameters,
                      GError **error);

/* The filter option that makes a profile need history, "--time" or "--cpu"; or NULL. */
const char *query_filter_of_history(const struct options *options);
bool query_check_profiles(const struct options *options, GError **error);

/* What a profile is to hold in addition to its trees. */
enum query_part {
    QUERY_LINES = 1 << 0, /* with inlined functions */
    QUERY_EDGES = 1 << 1,
    QUERY_THREADS = 1 << 2, /* the answer shows thread IDs, so losing those is worth a warning */
    QUERY_TIME = 1 << 3,
};

/*
 * Changes the parameters to ask for these parts, and for the lines that their "inline" naming
 * needs. It copies the members that it changes, so the parameters may be a shallow copy.
 */
void query_ask_for(json_t *parameters, unsigned parts);

/*
 * For --weight time, with an array of struct raw_profile. Fails if code ran and none of it has
 * time. Otherwise it warns of the captures that have none.
 */
bool query_check_time(const GPtrArray *profiles, GError **error);

/* What the daemon is to add up or leave out, because the answer would not show it. */
struct query_sum {
    enum {
        SUM_EACH_THREAD,
        SUM_BY_COMM,
        SUM_ALL_THREADS,
    } threads;
    /* These two do not go with --inline. */
    bool flat;
    double least_percent;
};

struct profile_answer {
    GPtrArray *profiles; /* of struct raw_profile, whose columns are still in `text` */
    json_t *statuses;    /* taken after the profiles; NULL if the daemon no longer had them */
    void *text;
};

void profile_answer_clear(struct profile_answer *answer);
typedef struct profile_answer ProfileAnswer;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ProfileAnswer, profile_answer_clear)

/*
 * Pushes the input, and gets the profiles, with time if --weight asks for it. It fails as
 * query_check_decoded() and query_check_time() do. The caller zeroes the answer first, and clears
 * it afterwards even if this failed.
 */
bool query_profiles(struct session *session, unsigned parts, struct profile_answer *answer,
                    GError **error);

/* The same, with the profiles added up. `sum` may be NULL. */
struct profile *query_merged_profile(struct session *session, unsigned parts,
                                     const struct query_sum *sum, GError **error);

/*
 * After that has given a sum, this gets the whole profile, and says nothing again. It cannot be
 * used with a filter that needs history.
 */
struct profile *query_whole_profile(struct session *session, GError **error);
