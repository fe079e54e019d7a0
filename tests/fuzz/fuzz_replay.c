/* Trace packets, through the decoder that the daemon chooses, replay, samples and queries. */
#include "tests/fuzz/stage.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trace_case input = trace_case_read((struct span){data, size});
    struct stage stage;
    stage_start(&stage);
    stage_open(&stage, input.has_clock);
    stage_add_unit(&stage, &input.unit, 0, CASE_TRACE_ID);
    stage_add_regions(&stage, &input);
    /* Two buffers, so that a thread's stack has to live through a gap. */
    struct span first = span_take(&input.trace, input.cut);
    g_assert_true(stage_add_aux(&stage, "raw", first, NULL));
    g_assert_true(stage_add_aux(&stage, "raw", input.trace, NULL));
    json_decref(stage_close(&stage));
    stage_stop(&stage);
    return 0;
}
