/* The captures that --capture picks: each by name, or as #ID. Any thread may call. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Sets them in a call's parameters, in place of any that are there. An empty list picks all. */
void capture_choice_set(json_t *parameters, char *const *typed);

/* The same for one capture. */
void capture_choice_set_id(json_t *parameters, json_int_t id);

/* Whether the parameters pick the capture of this status, if a name means all of that name. */
bool capture_choice_include(const json_t *parameters, const json_t *status);

/* A new array of the statuses that they pick, if a name means the newest of that name. */
json_t *capture_choice_pick(const json_t *parameters, const json_t *statuses);

bool capture_choice_is_one_name(char *const *typed);
