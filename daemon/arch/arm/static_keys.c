#include "daemon/arch/arm/static_keys.h"

#include "daemon/arch/arm/a64.h"

/* The layout of struct jump_entry. */
enum {
    FIELD_CODE = 0,
    FIELD_TARGET = 4,
    FIELD_KEY = 8,
    ENTRY_BYTES = 16,
    ENTRY_ALIGNMENT = 8,
    FEWEST_ENTRIES = 4, /* fewer could be other data that matches by chance */
    KEY_FLAGS = 3,
    KEY_JUMPS_IF_OFF = 1,
};

static bool is_entry(const struct kernel_table *table, uint64_t at, const struct image *image)
{
    uint64_t address = kernel_table_target(table, at + FIELD_CODE, 4);
    uint64_t target = kernel_table_target(table, at + FIELD_TARGET, 4);
    uint32_t opcode = a64_at(image, address);
    return opcode != 0 && a64_at(image, target) != 0 &&
           (opcode == A64_NOP || opcode == a64_with_distance(A64_B, target - address));
}

struct kernel_table static_keys_search(struct elf_reader *reader, const struct image *image)
{
    g_auto(KernelTable) data = kernel_table_of_section(reader, ".rodata");
    uint64_t start = 0;
    uint64_t size = 0;
    for (uint64_t at = 0; at < data.size; at += ENTRY_ALIGNMENT) {
        uint64_t first = at;
        while (at + ENTRY_BYTES <= data.size && is_entry(&data, at, image))
            at += ENTRY_BYTES;
        if (at - first > size) {
            start = data.address + first;
            size = at - first;
        }
    }
    if (size / ENTRY_BYTES < FEWEST_ENTRIES)
        return (struct kernel_table){0};
    return kernel_table_between(reader, start, start + size);
}

void static_keys_add_sites(const struct kernel_table *table, uint64_t perf_key, struct image *image,
                           struct reservation *reservation)
{
    if (!table->bytes ||
        !reservation_add(reservation, table->size / ENTRY_BYTES * PATCH_SITE_BYTES))
        return;
    image->sites.has_keys = true;
    for (uint64_t at = 0; at + ENTRY_BYTES <= table->size; at += ENTRY_BYTES) {
        uint64_t address = kernel_table_target(table, at + FIELD_CODE, 4);
        uint64_t target = kernel_table_target(table, at + FIELD_TARGET, 4);
        uint64_t key = kernel_table_target(table, at + FIELD_KEY, 8);
        struct patch_site site = {
            .group = key | KEY_FLAGS | UINT64_C(1) << 63,
            .forms = {A64_NOP, a64_with_distance(A64_B, target - address)},
            .form_count = 2,
            .expected = SITE_NO_EXPECTATION,
            .kind = SITE_STATIC_KEY,
        };
        const uint8_t *code = a64_find(image, address, &site.offset);
        if (!code || (a64_load(code) != site.forms[0] && a64_load(code) != site.forms[1]))
            continue;
        bool jumps = a64_load(code) == site.forms[1];
        bool is_perfs = perf_key != 0 && (key | KEY_FLAGS) == (perf_key | KEY_FLAGS);
        if (!image->sites.is_unpatched && !(is_perfs && jumps == (key & KEY_JUMPS_IF_OFF)))
            site.expected = (int8_t)jumps;
        g_array_append_val(image->sites.list, site);
    }
}
