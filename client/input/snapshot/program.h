/* An ELF file that was loaded on a board, as code with names. Only the feed's thread may call. */
#pragma once

#include "client/input/code/elf_probe.h"
#include "client/input/common/feed.h"

struct program {
    char *name; /* of its image */
    struct elf_probe *probe;
    uint64_t shift;        /* how far it was moved from the addresses that it was linked for */
    const char *core_kind; /* "a", "r" or "m"; NULL if the file does not say */
    bool is_sent;
};

/* Whether it is an ELF file. A copy of a program's memory starts like one, but has no sections. */
bool program_is_whole_file(struct file *file);

/*
 * Takes ownership of the file. `address` is where it was loaded. It is not moved if that is 0, or
 * lies inside an executable as it was linked.
 */
struct program *program_new(struct file *file, const char *name, uint64_t address, GError **error);
/* Frees a struct program, or NULL. The parameter is void * so that containers can call this. */
void program_free(void *data);
typedef struct program Program;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Program, program_free)

/*
 * Opens each FILE or FILE@ADDRESS of --elf, which may be NULL. Returns an array of struct program.
 */
GPtrArray *program_list_open(char *const *arguments, GError **error);

/* Whether its code differs from the memory at `address`, which is in a file. If so, sets *where. */
bool program_differs(struct program *program, uint64_t address, struct file *memory,
                     uint64_t offset, uint64_t size, uint64_t *where);

/* Maps its code from `start` to `end` for the CPU, over whatever is there. */
bool program_send(struct program *program, struct feed *feed, int32_t cpu, uint64_t start,
                  uint64_t end, GError **error);
