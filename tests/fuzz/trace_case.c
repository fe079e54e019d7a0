#include "tests/fuzz/trace_case.h"

struct trace_case trace_case_read(struct span input)
{
    struct trace_case read = {0};
    struct etm_unit *unit = &read.unit;
    uint64_t kind = span_number(&input, 1);
    unit->version = (enum etm_version)(kind & 3);
    unit->core_kind = (enum core_kind)((kind >> 2 & 3) % 3);
    read.has_clock = kind & 0x10;
    unit->etmcr = unit->trcconfigr = (uint32_t)span_number(&input, 4);
    unit->etmccer = unit->trcidr0 = (uint32_t)span_number(&input, 4);
    unit->etmidr = unit->trcidr1 = (uint32_t)span_number(&input, 4);
    unit->trcidr2 = (uint32_t)span_number(&input, 4);
    unit->trcidr8 = (uint32_t)span_number(&input, 4);
    unit->trcdevarch = (uint32_t)span_number(&input, 4);
    read.cut = span_number(&input, 2);
    for (size_t i = 0; i < CASE_REGIONS; i++) {
        read.regions[i].address = span_number(&input, 8);
        read.regions[i].code = span_field(&input);
    }
    read.trace = input;
    read.cut %= input.size + 1;
    return read;
}
