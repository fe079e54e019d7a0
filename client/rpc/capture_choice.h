/*
 * The captures that --capture picks, each by its name or as #ID. A call's parameters hold the
 * choice as "capture" or "captures". Any thread may call.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/*
 * Sets the choice from the values of --capture, replacing any earlier one. An empty list picks all
 * captures.
 */
void capture_choice_set(json_t *parameters, char *const *typed);

/* The same for one capture, by its ID. */
void capture_choice_set_id(json_t *parameters, json_int_t id);

/*
 * Whether the parameters pick the capture that has this status. A name picks every capture with
 * that name.
 */
bool capture_choice_include(const json_t *parameters, const json_t *status);

/*
 * A new array of the statuses that the parameters pick. Here a name picks only the newest capture
 * of that name, as it does in the daemon.
 */
json_t *capture_choice_pick(const json_t *parameters, const json_t *statuses);

bool capture_choice_is_one_name(char *const *typed);

/*
 * Has a GetStatus of all captures also list the clips and views that the parameters pick. Unlike a
 * choice of captures, that does not fail if one is missing.
 */
void capture_choice_list_also(json_t *question, const json_t *parameters);
