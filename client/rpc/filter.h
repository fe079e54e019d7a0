/* Turns the filter options into the protocol's Filter. Any thread may call. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

/* As typed. A list option may be repeated, and each value may hold commas. NULL if not given. */
struct filter_options {
    char **pids;
    char **tids;
    char **cpus;
    char **comms;
    char **dsos;
    char **symbols;
    char **inside;
    char *time;
    char *last;
};

/* The caller releases the result. Errors are in G_OPTION_ERROR's domain, and name the option. */
json_t *filter_build(const struct filter_options *options, GError **error);

/* Reads a time in seconds, as samples prints it, such as "12.5". */
bool filter_parse_seconds(const char *text, guint64 *nanoseconds);

/* A list such as "0,4-7", as an ascending array of int32_t; or NULL, with an error about --cpu. */
GArray *filter_read_cpus(const char *text, GError **error);

/* Moves the members that pick times, and perhaps CPUs, from one object to another. */
void filter_move_span(json_t *from, json_t *to, bool with_cpus);
