/*
 * The daemon's settings, which conf/auxtraced.conf explains one by one. Each starts at its default,
 * which the file overrides, which the command line overrides in turn. Only the event loop's thread
 * loads them.
 */
#pragma once

#include "daemon/base/budget.h"

#include <sys/types.h>

#define CONFIG_MAX_WORKERS 1024
#define CONFIG_NO_GROUP ((gid_t)-1)

struct config {
    char *socket;
    uint64_t socket_mode;
    gid_t group;      /* whose members see every capture */
    uint64_t workers; /* 0 for one on each CPU */
    bool opencsd_only;
    bool is_private;

    /* In milliseconds; 0 for never. */
    uint64_t silence;
    uint64_t quiet_cpu;
    uint64_t pause;
    uint64_t stall;
    uint64_t retention;
    uint64_t drain;

    uint64_t message_size;
    uint64_t message_depth;
    uint64_t queue_mark;
    uint64_t queue_limit;
    uint64_t backlog;
    uint64_t history;
    uint64_t stack_depth;
    uint64_t exited_threads;
    uint64_t exited_bytes;
    uint64_t exited_names;
    uint64_t user[RESOURCE_COUNT];
    uint64_t overall[RESOURCE_COUNT];
};

/* What the command line says. Strings that were not given are NULL. */
struct config_source {
    char *path; /* without one, the default file is read if it is there */
    char *socket;
    char *workers;
    char *decoder;
    bool is_private;    /* no default file, and most limits and timers are off */
    bool keeps_history; /* a private daemon then keeps all of it, and otherwise none */
    bool exits_at_once; /* the process ends with the last connection, and frees nothing */
};

/* An error names the file and the line or, in G_OPTION_ERROR's domain, the flag. */
struct config *config_load(const struct config_source *source, GError **error);
void config_free(struct config *config);

/* The text of a configuration file that gives every key its present value. The caller frees it. */
char *config_describe(const struct config *config);
