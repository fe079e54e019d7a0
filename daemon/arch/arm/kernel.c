#include "daemon/arch/arm/kernel.h"

#include "daemon/arch/arm/a64.h"
#include "daemon/arch/arm/alternatives.h"
#include "daemon/arch/arm/ftrace_sites.h"
#include "daemon/arch/arm/static_keys.h"
#include "daemon/arch/arm/trampoline.h"
#include "daemon/base/fault.h"
#include "daemon/image/symbols.h"

enum {
    FEW_INSTRUCTIONS = 16
};

enum known_symbol {
    JUMP_TABLE_START,
    JUMP_TABLE_END,
    PATCH_NOPS,
    PERF_KEY,
    TRAMPOLINE_START,
    TRAMPOLINE_END,
    TRAMPOLINE_EXIT,
    FTRACE_CALLER,
    FTRACE_REGS_CALLER,
    FTRACE_CALL,
    FTRACE_GRAPH_CALL,
    MCOUNT,
    KNOWN_SYMBOL_COUNT,
};

struct known_symbols {
    struct kernel_symbol at[KNOWN_SYMBOL_COUNT];
};

static const struct known_symbols wanted_symbols = {{
    [JUMP_TABLE_START] = {.name = "__start___jump_table"},
    [JUMP_TABLE_END] = {.name = "__stop___jump_table"},
    [PATCH_NOPS] = {.name = "alt_cb_patch_nops"},
    [PERF_KEY] = {.name = "perf_sched_events"},
    [TRAMPOLINE_START] = {.name = "__entry_tramp_text_start"},
    [TRAMPOLINE_END] = {.name = "__entry_tramp_text_end"},
    [TRAMPOLINE_EXIT] = {.name = "tramp_exit"},
    [FTRACE_CALLER] = {.name = "ftrace_caller"},
    [FTRACE_REGS_CALLER] = {.name = "ftrace_regs_caller"},
    [FTRACE_CALL] = {.name = "ftrace_call"},
    [FTRACE_GRAPH_CALL] = {.name = "ftrace_graph_call"},
    [MCOUNT] = {.name = "_mcount"},
}};

static void add_ftrace_sites(const struct known_symbols *known_symbols, struct image *image,
                             struct reservation *reservation)
{
    struct ftrace_code ftrace = {
        .caller = known_symbols->at[FTRACE_CALLER].address,
        .regs_caller = known_symbols->at[FTRACE_REGS_CALLER].address,
        .mcount = known_symbols->at[MCOUNT].address,
        .call = known_symbols->at[FTRACE_CALL].address,
        .graph_call = known_symbols->at[FTRACE_GRAPH_CALL].address,
    };
    if (ftrace.caller)
        ftrace_add_sites(&ftrace, image, reservation);
}

static struct trampoline_symbols trampoline_symbols_of(const struct known_symbols *known_symbols)
{
    const struct kernel_symbol *exit = &known_symbols->at[TRAMPOLINE_EXIT];
    uint64_t end = known_symbols->at[TRAMPOLINE_END].address;
    return (struct trampoline_symbols){known_symbols->at[TRAMPOLINE_START].address,
                                       end ? end : exit->address + exit->size, exit->address};
}

/*
 * Copies the running kernel's code over the file's. Fails unless the two are much alike: patching
 * changes a few instructions in a hundred, while another build differs in nearly all.
 */
static bool copy_memory(const struct kernel_memory *memory, uint64_t start, struct image *image,
                        GError **error)
{
    uint64_t same = 0;
    uint64_t changed = 0;
    for (uint64_t at = 0; at + A64_SIZE <= memory->size; at += A64_SIZE) {
        uint8_t *code = a64_find(image, start + at, NULL);
        uint32_t opcode = a64_load(memory->bytes + at);
        if (!code)
            continue;
        same += opcode != 0 && opcode == a64_load(code);
        changed += opcode != a64_load(code);
        a64_store(code, opcode);
    }
    return (same > 0 && changed <= same / 4 + FEW_INSTRUCTIONS) ||
           FAIL(error, FAULT_BAD_INPUT, "the memory is not that kernel's");
}

/*
 * Drops the alternatives outside [start, end). In a file that is already patched, only the
 * trampoline still has its original forms.
 */
static void keep_only_within(struct alternatives *alternatives, uint64_t start, uint64_t end)
{
    guint kept = 0;
    for (guint i = 0; i < alternatives->list->len; i++) {
        struct alternative one = g_array_index(alternatives->list, struct alternative, i);
        if (one.address >= start && one.address < end)
            g_array_index(alternatives->list, struct alternative, kept++) = one;
    }
    g_array_set_size(alternatives->list, kept);
}

bool arm_describe_vmlinux(struct elf_reader *file, struct elf_reader *symbols,
                          const struct kernel_memory *memory, struct image *image, GError **error)
{
    /* Programs are linked in the lower half, and the vdso, which also has alternatives, at 0. */
    bool is_kernel = file->header.e_machine == EM_AARCH64 &&
                     g_array_index(image->segments, struct segment, 0).address >> 63;
    if (memory && (!is_kernel || !image->anchors[memory->anchor]))
        return FAIL(error, FAULT_BAD_INPUT, "the file is no arm64 kernel with _text and _stext");
    if (!is_kernel)
        return true;
    struct known_symbols known_symbols = wanted_symbols;
    kernel_symbols_find(symbols, known_symbols.at, KNOWN_SYMBOL_COUNT);
    g_auto(KernelTable) table = kernel_table_of_section(file, ".altinstructions");
    g_auto(KernelTable) keys = kernel_table_between(
        file, known_symbols.at[JUMP_TABLE_START].address, known_symbols.at[JUMP_TABLE_END].address);
    if (!keys.bytes)
        keys = kernel_table_of_section(file, "__jump_table");
    if (!keys.bytes && table.bytes)
        keys = static_keys_search(file, image);
    g_auto(Alternatives) alternatives =
        alternatives_read(&table, image, known_symbols.at[PATCH_NOPS].address, file->reservation);
    struct trampoline_symbols trampoline = trampoline_symbols_of(&known_symbols);
    if (memory) {
        uint64_t start = image->anchors[memory->anchor] - memory->anchor_offset;
        if (!copy_memory(memory, start, image, error))
            return false;
        alternatives_follow_memory(&alternatives, image, start, start + memory->size);
    } else if (alternatives.are_applied) {
        keep_only_within(&alternatives, trampoline.start, trampoline.end);
    }
    image->trampoline = trampoline_find(image, &trampoline);
    if (!memory && !table.bytes && !keys.bytes && !known_symbols.at[FTRACE_CALLER].address)
        return true;
    patch_sites_start(&image->sites);
    image->sites.is_unpatched = !memory && !alternatives.are_applied;
    alternatives_add_sites(&alternatives, image);
    static_keys_add_sites(&keys, known_symbols.at[PERF_KEY].address, image, file->reservation);
    add_ftrace_sites(&known_symbols, image, file->reservation);
    patch_sites_settle(&image->sites);
    return true;
}

void arm_describe_module(struct elf_reader *file, struct image *image, bool is_memory)
{
    if (file->header.e_machine != EM_AARCH64)
        return;
    g_auto(KernelTable) table = kernel_table_of_section(file, ".altinstructions");
    g_auto(KernelTable) keys = kernel_table_of_section(file, "__jump_table");
    bool has_ftrace = elf_reader_find(file, "__patchable_function_entries");
    if (!table.bytes && !keys.bytes && !has_ftrace)
        return;
    patch_sites_start(&image->sites);
    image->sites.is_unpatched = !is_memory;
    if (!is_memory) {
        struct kernel_symbol patch_nops = wanted_symbols.at[PATCH_NOPS];
        kernel_symbols_find(file, &patch_nops, 1);
        g_auto(Alternatives) alternatives =
            alternatives_read(&table, image, patch_nops.address, file->reservation);
        alternatives_add_sites(&alternatives, image);
    }
    static_keys_add_sites(&keys, 0, image, file->reservation);
    image->sites.has_keys = true;
    if (has_ftrace)
        ftrace_add_sites(&(struct ftrace_code){0}, image, file->reservation);
    patch_sites_settle(&image->sites);
}

bool arm_describe_kernel_memory(const GArray *names, struct image *image,
                                struct reservation *reservation)
{
    struct known_symbols known_symbols = wanted_symbols;
    for (guint i = 0; i < names->len; i++) {
        const struct candidate *name = &g_array_index(names, struct candidate, i);
        for (enum known_symbol which = 0; which < KNOWN_SYMBOL_COUNT; which++) {
            if (g_str_equal(name->name, known_symbols.at[which].name))
                known_symbols.at[which].address = name->address;
        }
    }
    struct trampoline_symbols trampoline = trampoline_symbols_of(&known_symbols);
    image->trampoline = trampoline_find(image, &trampoline);
    patch_sites_start(&image->sites);
    add_ftrace_sites(&known_symbols, image, reservation);
    patch_sites_settle(&image->sites);
    return true;
}
