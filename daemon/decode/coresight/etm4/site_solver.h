/*
 * Works out which form each patch site had, from the trace that follows it. It takes a stretch of
 * kernel trace at a time, from one address that the trace gives to the next, before the walker
 * does. One worker at a time may use it.
 */
#pragma once

#include "daemon/decode/coresight/etm4/interpreter.h"
#include "daemon/decode/coresight/etm4/speculation.h"

struct site_solver;

/* One serves one chunk, each time that it is decoded. */
struct site_solver *site_solver_new(void);
void site_solver_free(struct site_solver *solver);

void site_solver_start(struct site_solver *solver, size_t chunk_bytes);

/* Call before the walker, which must be settled, follows any packet in the kernel. */
void site_solver_plan(struct site_solver *solver, struct etm4_interpreter *etm4,
                      const struct speculation *speculation, const struct etm4_packet *packet);

/* Whether it has learnt something since the start that would have changed an earlier plan. */
bool site_solver_learnt_late(const struct site_solver *solver);
