/* An ELF file that was loaded on a board, as code with names. One thread: the agent's. */
#pragma once

#include "client/input/code/elf_probe.h"
#include "client/input/common/feed.h"

struct program {
    char *name; /* of its image */
    struct elf_probe *probe;
    uint64_t shift;        /* of its addresses, from those that it was linked for */
    const char *core_kind; /* as in struct auxtrace_unit; NULL if the file does not say */
    bool is_sent;
};

/* A copy of a program's memory starts like its file too, but lacks the section headers. */
bool program_is_whole_file(struct file *file);

/* Takes the file. `address` is 0, or one that it was linked for, or where it was moved to. */
struct program *program_new(struct file *file, const char *name, uint64_t address, GError **error);
/* Takes a struct program, or NULL. It has this type so that containers can call it. */
void program_free(void *data);
typedef struct program Program;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Program, program_free)

/* Opens each FILE or FILE@ADDRESS of --elf, which may be NULL. Gives an array of Program. */
GPtrArray *program_list_open(char *const *arguments, GError **error);

/* Whether its code differs from memory that is a part of a file. If so, sets *where. */
bool program_differs(struct program *program, uint64_t address, struct file *memory,
                     uint64_t offset, uint64_t size, uint64_t *where);

/* Maps its code from `start` to `end` for the CPU, over whatever is there. */
bool program_send(struct program *program, struct feed *feed, int32_t cpu, uint64_t start,
                  uint64_t end, GError **error);
