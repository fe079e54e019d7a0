/* Supplies the code that processes compile as they run. One thread: the feed's. */
#pragma once

#include "client/input/code/traced_machine.h"
#include "client/input/common/feed.h"

struct jit;

/* Borrows both arguments. */
struct jit *jit_new(struct feed *feed, const struct traced_machine *machine);
void jit_free(struct jit *jit);

/* Whether a mapping is memory with no file, or a jitdump, which its writer maps to announce it. */
bool jit_recognises(const struct auxtrace_mmap *mmap);

/* Takes the mmap record of such a mapping, and sends what is to stand for it. */
bool jit_map(struct jit *jit, struct auxtrace_sideband record, GError **error);

/* Sends what running processes have compiled since the last call. `now` is the latest position. */
bool jit_poll(struct jit *jit, int64_t now, GError **error);

/* The same for a process that exits or runs a new program, which is then forgotten. */
bool jit_end_program(struct jit *jit, int32_t pid, GError **error);
