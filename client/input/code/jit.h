/*
 * Sends the code that processes compile as they run, which has no ELF file.
 *
 * A jitdump has both code and names. A perf-PID.map has only names, so the code is read from the
 * process if that is running here. Otherwise the names go alone, and tell which function a gap is
 * in. Only the feed's thread may call.
 */
#pragma once

#include "client/input/code/traced_machine.h"
#include "client/input/common/feed.h"

struct jit;

/* Borrows both arguments. */
struct jit *jit_new(struct feed *feed, const struct traced_machine *machine);
void jit_free(struct jit *jit);

/*
 * Whether a mapping is memory with no file, or a jitdump. A runtime maps its jitdump so that perf
 * records the path.
 */
bool jit_recognises(const struct auxtrace_mmap *mmap);

/* Handles the mmap record of such a mapping, and sends what is known of its code instead. */
bool jit_map(struct jit *jit, struct auxtrace_sideband record, GError **error);

/* Sends what running processes have compiled since the last call. `now` is the latest position. */
bool jit_poll(struct jit *jit, int64_t now, GError **error);

/* Sends the last code of a process that exits or runs a new program, and forgets the process. */
bool jit_end_program(struct jit *jit, int32_t pid, GError **error);
