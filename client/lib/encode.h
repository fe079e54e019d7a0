/*
 * Turns the structs of auxtrace.h into the protocol's JSON. Each function returns a new value. Any
 * thread may call.
 */
#pragma once

#include <jansson.h>

#include "client/lib/auxtrace.h"

json_t *encode_base64(const void *data, size_t size);
json_t *encode_capture(const struct auxtrace_capture *capture);
json_t *encode_unit(const struct auxtrace_unit *unit);
json_t *encode_sideband(const struct auxtrace_sideband *record);
json_t *encode_stack_sample(const struct auxtrace_stack_sample *sample);
json_t *encode_image_name(const char *path, const char *build_id);
json_t *encode_symbols(const struct auxtrace_symbol *symbols, size_t count);
json_t *encode_watermarks(struct auxtrace_watermarks watermarks,
                          const struct auxtrace_cpu_watermark *cpus, size_t cpu_count);

/* These two leave out the capture's id, the bytes and the symbols. */
json_t *encode_image(const struct auxtrace_image *image);
json_t *encode_aux(const struct auxtrace_aux *aux);
