/* Formatter frames with several trace IDs. Where a buffer is cut into parts must not matter. */
#include "tests/fuzz/stage.h"

static json_t *decode(struct trace_case input, size_t cut)
{
    struct stage stage;
    stage_start(&stage);
    stage_open(&stage, input.has_clock);
    for (int cpu = 0; cpu < 3; cpu++)
        stage_add_unit(&stage, &input.unit, cpu, CASE_TRACE_ID + 2 * cpu);
    stage_add_regions(&stage, &input);
    if (cut > 0)
        g_assert_true(stage_add_aux(&stage, "framed", span_take(&input.trace, cut),
                                    json_pack("{sb}", "partial", true)));
    g_assert_true(stage_add_aux(&stage, "framed", input.trace, NULL));
    json_t *status = stage_close(&stage);
    stage_stop(&stage);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trace_case input = trace_case_read((struct span){data, size});
    g_autoptr(json_t) whole = decode(input, 0);
    g_autoptr(json_t) parts = decode(input, input.cut);
    g_assert_true(json_equal(json_object_get(whole, "bytes"), json_object_get(parts, "bytes")));
    g_assert_true(json_equal(json_object_get(whole, "streams"), json_object_get(parts, "streams")));
    return 0;
}
