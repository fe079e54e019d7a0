/* An ELF file with its DWARF, and a trace that runs in it so that its code gets named. */
#include "tests/fuzz/stage.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span file = {data, size};
    bool is_own_debug_file = span_number(&file, 1) & 1;
    uint64_t offset = span_number(&file, 4);
    struct trace_case input = trace_case_read(span_field(&file));
    struct stage stage;
    stage_start(&stage);
    stage_open(&stage, false);
    stage_add_unit(&stage, &input.unit, 0, CASE_TRACE_ID);
    stage_map(&stage, "/image", input.regions[0].address, 1 << 20, offset);
    g_autoptr(json_t) bytes = json_pack("{so}", "data", base64_of(file));
    stage_feed(&stage, "AddImage",
               json_pack("{ss sO sO*}", "path", "/image", "bytes", bytes, "debug",
                         is_own_debug_file ? bytes : NULL));
    g_assert_true(stage_add_aux(&stage, "raw", input.trace, NULL));
    json_decref(stage_close(&stage));
    stage_stop(&stage);
    return 0;
}
