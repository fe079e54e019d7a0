/* Prints a sample for people, in perf script's layout. One thread: the output's. */
#pragma once

#include "client/base/output.h"
#include "client/samples/sample_members.h"

void sample_text_write(struct output *output, struct json_span sample, unsigned fields);

/* Two parts of it, which also suit a thread's stack: who and when; and a line for each frame. */
void sample_text_write_origin(struct output *output, const struct sample_members *sample,
                              unsigned fields);
void sample_text_write_frames(struct output *output, struct json_span callchain, unsigned fields);
