/* Prints a sample as a line of JSON. Only the output's thread may call. */
#pragma once

#include "client/base/output.h"
#include "client/samples/sample_members.h"

/* Keys that belong to no field, such as type and a gap's reason, are always kept. */
void sample_json_write(struct output *output, struct json_span sample, unsigned fields);

/* Whether that would print every sample just as it is, so that whole lines can be passed on. */
bool sample_json_is_verbatim(const struct output *output, unsigned fields);
