/*
 * Finds code that a process has moved to huge pages. It maps plain memory over its text and copies
 * the same bytes back, so the file that was there still has them. Hold the machine's lock.
 *
 * No record says that a library was unloaded, and a compiler at run time may then get its place.
 * So plain memory is taken for moved text only within the program, which is never unloaded, or
 * where it covers whole huge pages within a library's code.
 */
#pragma once

#include "daemon/machine/space.h"

/* A process's address space. It starts zeroed. */
struct process_space {
    struct space space;
    struct mapping program; /* the first file that it mapped; with no dso if there is none */
};

/* Sets the process's program. NULL, or a mapping with no dso, says that it has none. */
void moved_text_set_program(struct process_space *process, const struct mapping *program);

/* Call before mapping. True if that only moves a file's code, and so is to be left out. */
bool moved_text_note_mapping(struct process_space *process, const struct mapping *mapping);

/* For a range with no code. It changes it if the program's text was moved there earlier. */
void moved_text_resolve(const struct process_space *process, uint64_t address,
                        struct mapped_range *range);
