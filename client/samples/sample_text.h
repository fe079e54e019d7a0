/* Prints a sample for people, in perf script's layout. Only the output's thread may call. */
#pragma once

#include "client/base/output.h"
#include "client/samples/sample_members.h"

void sample_text_write(struct output *output, struct json_span sample, unsigned fields);

/*
 * These two parts of a sample also suit a thread's stack. The first says which thread it is and
 * when, and the second writes a line for each frame.
 */
void sample_text_write_origin(struct output *output, const struct sample_members *sample,
                              unsigned fields);
void sample_text_write_frames(struct output *output, struct json_span callchain, unsigned fields);
