/*
 * Finds code that a process has moved to huge pages. Such a process maps anonymous memory over its
 * text and copies the same bytes back, so the file that was there still has the code. Hold the
 * machine's lock.
 *
 * No record says that a library was unloaded, and a JIT compiler may then reuse its addresses. So
 * anonymous memory counts as moved text only within the program, which is never unloaded, or where
 * it covers whole huge pages within a library's code.
 */
#pragma once

#include "daemon/machine/space.h"

/* A process's address space. It starts zeroed. */
struct process_space {
    struct space space;
    struct mapping program; /* the first file that it mapped; its dso is NULL if there is none */
};

/* Sets the process's program. NULL, or a mapping with no dso, says that it has none. */
void moved_text_set_program(struct process_space *process, const struct mapping *program);

/* Call before adding a mapping. Returns true if it is moved text, and so must not be added. */
bool moved_text_note_mapping(struct process_space *process, const struct mapping *mapping);

/*
 * For a range that resolved to no code. If it is anonymous memory where the program's text belongs,
 * changes it to that text.
 */
void moved_text_resolve(const struct process_space *process, uint64_t address,
                        struct mapped_range *range);
