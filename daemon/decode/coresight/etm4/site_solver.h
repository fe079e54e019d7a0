/*
 * Works out which form each of a kernel's patch sites had, from the trace that follows it. One
 * worker at a time may use it.
 *
 * It reads ahead of the interpreter, from one address that the trace gives to the next, and tries
 * every form of each site on the way: see routes.h. The forms on which the surviving routes agree
 * become the interpreter's plan. If those routes took different branches, there is an
 * `unknown_patch` gap up to where they meet again. If none survives, as when ftrace calls a BPF
 * trampoline, the gap reaches from one address to the next.
 *
 * A site's expected form is believed for as long as the trace fits it. What is learnt of a group of
 * sites holds for the rest of the chunk.
 */
#pragma once

#include "daemon/decode/coresight/etm4/interpreter.h"
#include "daemon/decode/coresight/etm4/speculation.h"

struct site_solver;

/* One solver serves all the readings of one chunk. Call site_solver_start() before each. */
struct site_solver *site_solver_new(void);
void site_solver_free(struct site_solver *solver);

void site_solver_start(struct site_solver *solver, size_t chunk_bytes);

/* Call before the interpreter takes any packet in the kernel. Its follower must be settled. */
void site_solver_plan(struct site_solver *solver, struct etm4_interpreter *etm4,
                      const struct speculation *speculation, const struct etm4_packet *packet);

/* Whether it has learnt something since the start that would have changed an earlier plan. */
bool site_solver_learnt_late(const struct site_solver *solver);
