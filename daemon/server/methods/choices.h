/* Reads which captures a call is about. As in fields.h, faults show in fields_finish(). */
#pragma once

#include "daemon/server/methods/methods.h"

/* A new array of struct capture_choice, from "capture" and "captures". It borrows from the call. */
GArray *read_capture_choices(struct fields *fields);

/* The same, from one list of CaptureChoice. */
GArray *read_choice_list(struct fields *fields, const char *name);

/* The capture of a call that is about exactly one. It checks the whole request. NULL after a fault.
 */
struct capture_entry *read_chosen_capture(const struct capture_list *captures,
                                          const struct call *call, struct fields *fields);
