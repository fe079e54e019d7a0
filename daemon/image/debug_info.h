/*
 * The parts of an ELF file that source lines come from. The daemon only keeps them, as a client may
 * ask for lines at any time; a helper process reads them. Once made they never change, and any
 * thread may use them.
 */
#pragma once

#include "daemon/base/blob.h"

struct debug_piece {
    uint64_t offset; /* in the file */
    uint64_t size;
    uint8_t *bytes; /* NULL if they are left in the file */
};

struct debug_info {
    GArray *pieces;
    uint64_t file_size;
    uint64_t kept_bytes;
    int fd; /* the file, whose ELF starts at `base`; -1 if the bytes were copied */
    uint64_t base;
};

/*
 * From now on, DWARF is left in its file, which is held open, and is not copied. A slow file could
 * then hold up a worker, so this is only for a private daemon. Call it before there are threads.
 */
void debug_info_leave_in_files(void);

/* It has no pieces yet: elf_dwarf.h adds them. */
struct debug_info *debug_info_new(const struct blob *file);
void debug_info_free(struct debug_info *info);

/* Either may be NULL. Pieces that were left in files are compared by offset and size alone. */
bool debug_info_equal(const struct debug_info *a, const struct debug_info *b);

/* Reads `size` bytes from `skip` bytes into the piece. Workers only. */
bool debug_info_read(const struct debug_info *info, const struct debug_piece *piece, uint64_t skip,
                     uint8_t *into, size_t size);
