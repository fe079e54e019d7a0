/*
 * Says in words what a capture lost, and what to do about it. A status here is the protocol's
 * CaptureStatus. Any thread may call.
 */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

/* Whether gaps with this reason are pauses, which lose nothing. */
bool summary_is_pause(const char *reason);
bool summary_has_losses(const json_t *status);

/* Such as "3 overflow, 1 damaged", for the caller to free; "" if there were no gaps. */
char *summary_of_gaps(const json_t *status);

/* How to supply an entry of missing_images, which is usually by naming some options. */
const char *summary_advice(const json_t *image);

/* What to do about unknown_patch gaps, for the caller to free; NULL if there were none. */
char *summary_of_patches(const json_t *status);

/* Says on standard error what was not decoded, if anything. */
void summary_say_losses(const json_t *status);

/* What a command's output is made from. That decides which limits can have made it incomplete. */
enum summary_scope {
    SUMMARY_OF_SAMPLES,
    SUMMARY_OF_NAMES, /* counts that are summed by thread name */
    SUMMARY_OF_THREADS,
};

/* Describes an entry of a status's limits and what it has cost. The caller frees the text. */
char *summary_of_limit(const char *limit, json_int_t times);

/* Says on standard error which limits may have made the output incomplete. */
void summary_say_limits(const json_t *status, enum summary_scope scope);

/* Fails if these captures received trace, but no instruction was decoded from it. */
bool summary_check_decoded(const json_t *statuses, GError **error);

/* Says on standard error where a Span of the capture is less than was asked for. It may be NULL. */
void summary_say_span(const char *capture, const json_t *span, bool was_interrupted);
