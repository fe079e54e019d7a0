#include "daemon/arch/arm/exidx.h"

#include "daemon/arch/arm/instruction.h"
#include "daemon/arch/arm/opcode.h"

#define EXIDX_CANNOT_UNWIND 1
#define EXIDX_COMPACT 0x80000000

static uint64_t prel31(uint64_t place, uint64_t value)
{
    return (uint32_t)(place + (uint64_t)sign_extend((uint32_t)value, 31));
}

/* A personality routine's address, then unwind opcodes, and then the LSDA. */
static void read_extab(struct unwind_tables *tables, uint64_t address, uint64_t start,
                       uint64_t size)
{
    struct byte_reader entry = unwind_tables_reader_at(tables, address);
    if (byte_reader_number(&entry, 4) & EXIDX_COMPACT)
        return;
    byte_reader_take(&entry, 4 * (byte_reader_number(&entry, 4) >> 24));
    unwind_tables_add_call_sites(tables, entry, start, size);
}

/* Each entry covers the code up to the next. The last usually only marks the end of the code. */
void arm_read_exidx(struct elf_reader *file, struct unwind_tables *tables)
{
    struct segment section = unwind_tables_load_section(file, ".ARM.exidx");
    struct byte_reader rest = byte_reader_in(&section, section.address);
    while (rest.left >= 8) {
        uint64_t place = rest.address;
        uint64_t start = prel31(place, byte_reader_number(&rest, 4)) & ~ARM_THUMB_BIT;
        uint64_t how = byte_reader_number(&rest, 4);
        struct byte_reader next = rest;
        uint64_t size = unwind_tables_code_from(tables, start);
        uint64_t end = prel31(place + 8, byte_reader_number(&next, 4)) & ~ARM_THUMB_BIT;
        if (rest.left >= 8)
            size = MIN(size, end - start);
        else if (how == EXIDX_CANNOT_UNWIND)
            break;
        if (unwind_tables_add_function(tables, start, size, false) && how != EXIDX_CANNOT_UNWIND &&
            !(how & EXIDX_COMPACT))
            read_extab(tables, prel31(place + 4, how), start, size);
    }
}
