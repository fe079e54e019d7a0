/*
 * An architecture: all that the daemon knows of one family of processors and its ABI.
 *
 * Shared code never looks at an opcode, a register or a relocation's number. It asks the
 * architecture of the code's instruction set, or of its ELF file. Each one is a folder beside this
 * file, with its instruction sets in instruction.h and a row in the table of arch.c.
 *
 * The functions are called when an image is loaded or a block is first seen. What they find is kept
 * in the image or the block, so the loops that decode and replay trace never call them.
 * They keep no state, and any thread may call.
 */
#pragma once

#include "daemon/arch/instruction.h"

#include <glib.h>

struct block;
struct elf_reader;
struct image;
struct kernel_memory;
struct machine;
struct mapped_range;
struct plt_entry;
struct plt_table;
struct reservation;
struct stack_sample;
struct symbol;
struct unwind_tables;
struct unwound;

enum {
    ARCH_MAX_REGISTERS = 5
};

/* What differs between the instruction sets of one architecture. */
struct arch_mode {
    const char *name; /* as in the interface file */
    /* The registers that unwinding reads from a stack sample. The program counter is first. */
    const char *registers[ARCH_MAX_REGISTERS];
    int capstone_arch; /* these two are the arguments of cs_open() */
    int capstone_mode;
};

/* The relocations that shared code has a use for. */
enum relocation_kind {
    RELOCATION_OTHER,
    RELOCATION_RELATIVE,    /* the load address plus the addend */
    RELOCATION_RESOLVED,    /* what the resolver at the addend returns */
    RELOCATION_DISTANCE_32, /* from the field to the symbol */
    RELOCATION_DISTANCE_64,
    RELOCATION_BRANCH, /* four bytes of code that hold a branch's distance */
};

/* The room that a kernel may take for a table of stubs among a module's code. */
struct stub_room {
    uint64_t least; /* 0 if the section is no such table */
    uint64_t most;
    uint64_t alignment; /* at most */
};

struct arch {
    const char *name;
    struct arch_mode modes[INSTRUCTION_SET_COUNT]; /* only its own are filled in */

    /* Instructions. */
    uint8_t min_instruction_size;
    uint8_t max_instruction_size;
    uint16_t instruction_sizes;   /* bit N is set if one can have N bytes */
    uint8_t ignored_address_bits; /* low bits to drop when hashing a return address: 0 to 3 */
    /* Returns false if the instruction does not fit in the `available` bytes. */
    bool (*classify)(const uint8_t *code, size_t available, uint64_t address,
                     enum instruction_set mode, struct instruction *instruction);
    /* Sets the traits of a new block that depend on the code around it: see struct block. */
    void (*describe_block)(const struct mapped_range *range, struct block *block);

    /* ELF files. `elf_machine` is the file's e_machine. */
    uint16_t elf_machines[2];
    uint64_t mode_bits; /* those of a pointer to code that give its mode, and not its address */
    uint8_t go_quantum; /* the unit of code addresses that Go's tables state */
    enum instruction_set (*mode_of_symbol)(uint16_t elf_machine, uint64_t value);
    /* Whether a label only marks what kind of bytes follow, and names no code. */
    bool (*is_marker_symbol)(const char *name);
    /* Whether it is a linker's name for a stub that extends a branch's reach. */
    bool (*is_veneer)(const char *name);
    enum relocation_kind (*classify_relocation)(uint16_t elf_machine, uint64_t type);
    /* Appends each uint64_t address that an indirect function's resolver may return. */
    void (*scan_resolver)(const struct image *image, const struct symbol *resolver,
                          enum instruction_set mode, GArray *addresses);

    /* Procedure linkage tables. An entry is looked for at each multiple of the alignment. */
    const char *plt_sections[3];
    uint8_t plt_alignment;
    bool (*match_plt_entry)(uint16_t elf_machine, const struct plt_table *table, uint64_t at,
                            struct plt_entry *entry);

    const char *cie_flags; /* its extra augmentation letters in .eh_frame, which have no data */

    /* Unwind tables of its own, beside .eh_frame. Both are NULL if it has none. */
    const char *call_site_section;
    void (*read_unwind_index)(struct elf_reader *file, struct unwind_tables *tables);

    /* The sections of a vmlinux that begin at _text and at _stext. */
    const char *anchor_sections[2];

    /* Linux kernel modules. `relocations` is the number of relocations in the module's code. */
    struct stub_room (*module_stub_room)(const char *section, uint64_t relocations);
    /* Applies a RELOCATION_BRANCH. Returns false if only the kernel could. */
    bool (*relocate_branch)(uint16_t elf_machine, uint64_t type, uint8_t *code, uint64_t distance);

    /*
     * Linux kernels. The three describe_ functions add patch sites, and for a kernel its
     * trampoline, to an image that already has its code and symbols. The first two do nothing if
     * the file is not a kernel or a module. `symbols` is the file itself, or its debug file.
     * `memory` replaces the file's code, and may be NULL.
     */
    bool (*describe_vmlinux)(struct elf_reader *file, struct elf_reader *symbols,
                             const struct kernel_memory *memory, struct image *image,
                             GError **error);
    void (*describe_module)(struct elf_reader *file, struct image *image, bool is_memory);
    /* See kernel_describe_memory(). Returns false if the kernel is another architecture's. */
    bool (*describe_kernel_memory)(const GArray *names, struct image *image,
                                   struct reservation *reservation);

    /*
     * Turns a stack sample into return addresses. The machine must have its sideband up to the
     * sample's position. The caller owns the result.
     */
    struct unwound *(*unwind)(struct machine *machine, const struct stack_sample *sample);
};

extern const struct arch arm_arch;

extern const struct arch *const arch_by_mode[INSTRUCTION_SET_COUNT];

static inline const struct arch *arch_of(enum instruction_set mode)
{
    return arch_by_mode[mode];
}

/*
 * Iterates over the architectures: pass NULL for the first, and get NULL after the last. The order
 * is the reverse of arch_by_mode's.
 */
const struct arch *arch_next(const struct arch *previous);

/* NULL, with an error, if no architecture takes such files. */
const struct arch *arch_of_elf_machine(uint16_t elf_machine, GError **error);

static inline bool arch_is_instruction_size(enum instruction_set mode, int64_t size)
{
    return size > 0 && size <= INSTRUCTION_MAX_BYTES &&
           arch_of(mode)->instruction_sizes >> size & 1;
}
