#include "daemon/arch/arm/plt.h"

#include <string.h>

#define A64_BTI_C 0xd503245f
#define A64_PUSH_X16_LR 0xa9bf7bf0 /* starts the header */
#define A64_PUSH_X2_X3 0xa9bf0fe2  /* starts the trampoline for TLS descriptors */
#define T32_BX_PC 0x4778

/* Zero outside the table. */
static uint32_t word_at(const struct plt_table *table, uint64_t at)
{
    uint32_t word = 0;
    if (at < table->size && table->size - at >= sizeof word)
        memcpy(&word, table->bytes + at, sizeof word);
    return GUINT32_FROM_LE(word);
}

static bool match_a64(const struct plt_table *table, uint64_t at, struct plt_entry *entry)
{
    uint32_t adrp = word_at(table, at);
    uint32_t load = word_at(table, at + 4);
    uint32_t before = word_at(table, at - 4);
    *entry = (struct plt_entry){.start = before == A64_BTI_C ? at - 4 : at};
    if (adrp == A64_PUSH_X2_X3)
        return true;
    /* adrp x16, PAGE; ldr x17, [x16, #OFFSET] */
    if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211 ||
        before == A64_PUSH_X16_LR)
        return false;
    uint64_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);
    pages = (pages ^ 0x100000) - 0x100000;
    entry->slot = (((table->address + at) >> 12) + pages) << 12 | (load >> 10 & 0xfff) << 3;
    return true;
}

static uint32_t a32_immediate(uint32_t word)
{
    uint32_t value = word & 0xff;
    uint32_t rotation = 2 * (word >> 8 & 15);
    return value >> rotation | value << (-rotation & 31);
}

static bool match_a32(const struct plt_table *table, uint64_t at, struct plt_entry *entry)
{
    uint32_t pc = (uint32_t)(table->address + at + 8);
    uint32_t word = word_at(table, at);
    entry->start = (word_at(table, at - 4) & 0xffff) == T32_BX_PC ? at - 4 : at;
    /* ldr ip, [pc, #4]; add ip, ip, pc; ldr pc, [ip]; .word OFFSET */
    if (word == 0xe59fc004 && word_at(table, at + 8) == 0xe59cf000) {
        entry->slot = pc + 4 + word_at(table, at + 12);
        return true;
    }
    /* add ip, pc, #A; once or twice add ip, ip, #B; ldr pc, [ip, #C]! */
    if (word >> 12 != 0xe28fc)
        return false;
    uint32_t slot = pc + a32_immediate(word);
    for (at += 4; (word = word_at(table, at)) >> 12 == 0xe28cc; at += 4)
        slot += a32_immediate(word);
    entry->slot = slot + (word & 0xfff);
    return word >> 12 == 0xe5bcf;
}

bool arm_match_plt_entry(uint16_t elf_machine, const struct plt_table *table, uint64_t at,
                         struct plt_entry *entry)
{
    return elf_machine == EM_AARCH64 ? match_a64(table, at, entry) : match_a32(table, at, entry);
}
