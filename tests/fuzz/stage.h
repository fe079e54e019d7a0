/*
 * A whole daemon, in this process, for the length of one input. When it ends it asserts that every
 * budget has been given back. For the main thread.
 */
#pragma once

#include "client/input/common/input_options.h"
#include "client/rpc/subscription.h"
#include "proto/wire.h"
#include "tests/fuzz/trace_case.h"

#include <pthread.h>

#define STAGE_CAPTURE "fuzz"
#define STAGE_PID 100
#define STAGE_CHECKPOINT_SPACING 4096 /* in bytes of trace */

struct stage {
    struct connection *agent;
    int agent_fd;          /* the connection's */
    bool maps_for_process; /* user code is STAGE_PID's own, and not seen by every thread */

    /* The rest is private. */
    struct connection *viewer;
    struct subscription subscription;
    int daemon_fds[2];
    pthread_t thread;
};

void stage_start(struct stage *stage);
void stage_stop(struct stage *stage);

/* Takes the parameters. Returns the reply, or NULL if the daemon refused the call. */
json_t *stage_ask(struct stage *stage, const char *method, json_t *parameters);

/* As stage_ask(), for a call about the open capture. Returns whether it was accepted. */
bool stage_feed(struct stage *stage, const char *method, json_t *parameters);

/* Opens the capture, with a subscriber who wants every kind of sample and name. */
void stage_open(struct stage *stage, bool has_clock);

/* Declares the case's unit under this CPU and trace ID. */
void stage_add_unit(struct stage *stage, const struct case_unit *unit, int cpu, int trace_id);

/* Maps the case's code as raw memory. */
void stage_add_regions(struct stage *stage, const struct trace_case *input);

void stage_map(struct stage *stage, const char *path, uint64_t address, uint64_t length,
               uint64_t offset);

/* Returns whether it was accepted. Takes `more`, which holds further parameters, or is NULL. */
bool stage_add_aux(struct stage *stage, const char *format, struct span bytes, json_t *more);

/* Closes the capture, checks its accounts and samples, and queries it. Returns its status. */
json_t *stage_close(struct stage *stage);

/* Pushes a recording as auxtrace does, to a daemon of its own. It may well be refused. */
void stage_push(const char *path);
void stage_push_from_board(const char *path, struct board_options board);

json_t *base64_of(struct span bytes);
