/*
 * The captures that --capture picks, each by its name or as #ID. A call's parameters hold the
 * choice as "capture" or "captures". Any thread may call.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Sets the choice, as it was typed, in place of any earlier one. An empty list picks all. */
void capture_choice_set(json_t *parameters, char *const *typed);

/* The same for one capture. */
void capture_choice_set_id(json_t *parameters, json_int_t id);

/* Whether the parameters pick the capture of this status. A name picks all of that name. */
bool capture_choice_include(const json_t *parameters, const json_t *status);

/*
 * A new array of the statuses that the parameters pick. Here a name picks only the newest capture
 * of that name, as it does in the daemon.
 */
json_t *capture_choice_pick(const json_t *parameters, const json_t *statuses);

bool capture_choice_is_one_name(char *const *typed);
