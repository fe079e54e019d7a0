/* Reads the types that several methods take. As in fields.h, faults show in fields_finish(). */
#pragma once

#include "daemon/names/naming.h"
#include "daemon/render/profile_writer.h"
#include "daemon/server/methods/methods.h"

#define MAX_POSITION (POSITION_NEVER - 1)

enum {
    MAX_NAME_SIZE = 256,
    MAX_PATH_SIZE = 3 * 4096, /* each byte of a path may have become U+FFFD */
};

/* NO_ID if it is absent. */
int32_t read_id(struct fields *fields, const char *name, enum need need);
int32_t read_cpu(struct fields *fields, enum need need);

/* 0 if it is absent. */
int64_t read_position(struct fields *fields, enum need need);

/* Lower-case hexadecimal, for the caller to free; or NULL. */
char *read_build_id(struct fields *fields);

/* The capture that the field "id" names, which the call's peer must have opened; or NULL. */
struct capture_entry *read_open_capture(const struct capture_list *captures,
                                        const struct call *call, struct fields *fields);

/* The same, for input that a saved capture does not take. */
struct capture_entry *read_fed_capture(const struct capture_list *captures, const struct call *call,
                                       struct fields *fields);

/* Has a worker do a call that feeds a capture, which it finds as the call's context. */
bool feed_on_worker(struct capture_list *captures, struct call *call, struct fields *fields,
                    bool (*work)(struct call *call, GError **error));

/* For that work: the call's fields, of which "id" has been read. */
struct fields fields_of_feed(const struct call *call, GError **error);

/*
 * Returns whether it is there. The blob borrows from the call. For a worker: it looks at the file.
 */
bool read_bytes(const struct call *call, struct fields *fields, const char *name, enum need need,
                struct blob *blob);

/* Clear it with watermarks_clear(). */
struct watermarks read_watermarks(struct fields *fields, enum need need);

/* Clear it with filter_clear(). Its times are also put in `span`, which alone gets "last". */
struct filter read_filter(struct fields *fields, struct span_choice *span);

/* Reads "last", "time_from" and "time_to". */
struct span_choice read_span(struct fields *fields);

struct naming read_naming(struct fields *fields);

/* Reads "parts", "sum" and "naming". The caller sets `max_size`. */
struct profile_options read_profile_options(struct fields *fields);

/* Refuses the parts that cannot be had under the filter. */
void check_profile_filter(struct fields *fields, const struct profile_options *options,
                          const struct filter *filter);
