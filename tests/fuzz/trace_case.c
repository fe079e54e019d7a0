#include "tests/fuzz/trace_case.h"

struct trace_case trace_case_read(struct span input)
{
    static const char *const formats[] = {"etm3", "ptm", "etm4", "ete"};
    static const char *const core_kinds[] = {"a", "r", "m", "a"};
    /* No format needs both registers of a pair, so they share a value. */
    static const char *const names[][2] = {{"TRCCONFIGR", "ETMCR"},
                                           {"TRCIDR0", "ETMCCER"},
                                           {"TRCIDR1", "ETMIDR"},
                                           {"TRCIDR2"},
                                           {"TRCIDR8"},
                                           {"TRCDEVARCH"}};
    uint64_t kind = span_number(&input, 1);
    struct trace_case read = {
        .unit = {.format = formats[kind & 3], .core_kind = core_kinds[kind >> 2 & 3]},
        .has_clock = kind & 0x10};
    struct case_register *next = read.unit.registers;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        uint64_t value = span_number(&input, 4);
        for (size_t k = 0; k < 2 && names[i][k]; k++)
            *next++ = (struct case_register){names[i][k], value};
    }
    read.cut = span_number(&input, 2);
    for (size_t i = 0; i < CASE_REGIONS; i++) {
        read.regions[i].address = span_number(&input, 8);
        read.regions[i].code = span_field(&input);
    }
    read.trace = input;
    read.cut %= input.size + 1;
    return read;
}
