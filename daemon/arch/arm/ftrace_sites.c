#include "daemon/arch/arm/ftrace_sites.h"

#include "daemon/arch/arm/a64.h"

#define BTI_C UINT32_C(0xd503245f)
#define MOV_X9_LR UINT32_C(0xaa1e03e9)

static bool is_call(uint32_t opcode)
{
    return (opcode & 0xfc000000) == A64_BL;
}

/* The first form is the expected one. Forms that repeat it are left out. */
static void add_site(struct image *image, uint64_t address, const uint32_t *forms, size_t count,
                     struct reservation *reservation)
{
    struct patch_site site = {.kind = SITE_FTRACE};
    if (!a64_find(image, address, &site.offset) || !reservation_add(reservation, PATCH_SITE_BYTES))
        return;
    site.group = SITE_SHARED_GROUPS + site.offset;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || forms[i] != forms[0])
            site.forms[site.form_count++] = forms[i];
    }
    g_array_append_val(image->sites.list, site);
}

/* Adds the site at a function's entry. In a module, ftrace's address is not known. */
static void add_entry(const struct ftrace_code *ftrace, struct image *image, uint64_t address,
                      uint32_t expected, struct reservation *reservation)
{
    const uint32_t forms[] = {
        expected,
        A64_NOP,
        ftrace->caller ? a64_with_distance(A64_BL, ftrace->caller - address) : SITE_FORM_UNKNOWN,
        a64_with_distance(A64_BL, ftrace->regs_caller - address),
    };
    add_site(image, address, forms, G_N_ELEMENTS(forms) - (ftrace->regs_caller == 0), reservation);
}

/*
 * The compiler leaves two nops. The kernel turns the first into a save of the link register, and
 * the second is the site.
 */
static void add_patchable_entries(const struct ftrace_code *ftrace, struct image *image,
                                  struct reservation *reservation)
{
    for (guint i = 0; i < image->symbols->len; i++) {
        uint64_t address = g_array_index(image->symbols, struct symbol, i).address;
        address += a64_at(image, address) == BTI_C ? A64_SIZE : 0;
        uint32_t first = a64_at(image, address);
        uint32_t second = a64_at(image, address + A64_SIZE);
        if ((first == A64_NOP && second == A64_NOP) ||
            (first == MOV_X9_LR && (second == A64_NOP || is_call(second))))
            add_entry(ftrace, image, address + A64_SIZE, second, reservation);
    }
}

/* Older compilers call _mcount, and the kernel takes those calls out as it boots. */
static void add_mcount_calls(const struct ftrace_code *ftrace, struct image *image,
                             struct reservation *reservation)
{
    for (guint i = 0; i < image->segments->len; i++) {
        const struct segment *segment = &g_array_index(image->segments, struct segment, i);
        for (uint64_t at = 0; at + A64_SIZE <= segment->size; at += A64_SIZE) {
            uint32_t opcode = a64_load(segment->bytes + at);
            if (is_call(opcode) && segment->address + at + a64_distance(opcode) == ftrace->mcount)
                add_entry(ftrace, image, segment->address + at, A64_NOP, reservation);
        }
    }
}

void ftrace_add_sites(const struct ftrace_code *ftrace, struct image *image,
                      struct reservation *reservation)
{
    add_patchable_entries(ftrace, image, reservation);
    if (!image->sites.is_unpatched)
        return;
    if (ftrace->mcount)
        add_mcount_calls(ftrace, image, reservation);
    const uint32_t tracer[] = {a64_at(image, ftrace->call), SITE_FORM_UNKNOWN};
    if (ftrace->call && is_call(tracer[0]))
        add_site(image, ftrace->call, tracer, G_N_ELEMENTS(tracer), reservation);
    const uint32_t graph[] = {A64_NOP, SITE_FORM_UNKNOWN};
    if (ftrace->graph_call)
        add_site(image, ftrace->graph_call, graph, G_N_ELEMENTS(graph), reservation);
}
