/*
 * Questions about a session's captures, for commands that print one answer. Each pushes the
 * session's input first, if there is one, and says on standard error what the trace lost. The
 * caller releases the answers. Only the main thread may call.
 *
 * Where the filter has a span, they are about views of that: see history.h.
 */
#pragma once

#include "client/profile/profile.h"
#include "client/session/session.h"

/* The reply to GetStacks. */
json_t *query_stacks(struct session *session, GError **error);

/* A raw profile for each of the session's captures, without its filter. */
GPtrArray *query_unfiltered_profiles(struct session *session, GError **error);

/* Explains why an answer is empty. */
const char *query_why_empty(const struct options *options);

/* Fails if trace came, and none of it could be decoded. */
bool query_check_decoded(struct session *session, GError **error);

/* For an export with nothing in it. Sets the error that says why, and returns false. */
bool query_refuse_empty(struct session *session, GError **error);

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

/* After that has given a sum, this gets the whole profile, and says nothing again. */
struct profile *query_whole_profile(struct session *session, GError **error);
