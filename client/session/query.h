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
};

/*
 * Changes the parameters to ask for these parts, and for the blocks that their "inline" naming
 * needs. It copies the members that it changes, so the parameters may be a shallow copy.
 */
void query_ask_for(json_t *parameters, unsigned parts);

struct profile_answer {
    GPtrArray *profiles; /* of struct raw_profile */
    json_t *statuses;    /* taken after the profiles; NULL if the daemon no longer had them */
};

void profile_answer_clear(struct profile_answer *answer);
typedef struct profile_answer ProfileAnswer;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ProfileAnswer, profile_answer_clear)

/*
 * Pushes the input, and gets the profiles. It fails as query_check_decoded() does. The caller
 * zeroes the answer first, and clears it afterwards even if this failed.
 */
bool query_profiles(struct session *session, unsigned parts, struct profile_answer *answer,
                    GError **error);

/* The same, with the profiles added up. If `statuses` is given, it gets those of the answer. */
struct profile *query_merged_profile(struct session *session, unsigned parts, json_t **statuses,
                                     GError **error);
