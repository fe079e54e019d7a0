/* Stack samples, which the daemon unwinds and joins to the stack that trace gives. */
#include "tests/fuzz/stage.h"

static json_t *read_callchain(struct span bytes)
{
    json_t *callchain = json_array();
    while (bytes.size > 0)
        json_array_append_new(callchain, wire_hex(span_number(&bytes, 8)));
    return callchain;
}

static json_t *read_sample(struct span *input)
{
    static const char *const modes[] = {"a64", "a32", "t32", NULL};
    const char *mode = modes[span_number(input, 1) % G_N_ELEMENTS(modes)];
    json_t *sample = json_pack("{si si sI}", "pid", STAGE_PID, "tid", STAGE_PID, "position",
                               (json_int_t)span_number(input, 2));
    const char *const names[] = {"pc", "sp", "lr", mode == modes[0] ? "x29" : "r11", "r7"};
    g_autoptr(json_t) registers = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        json_object_set_new(registers, names[i], wire_hex(span_number(input, 8)));
    struct span stack = span_field(input);
    json_object_update_new(sample, mode ? json_pack("{ss sO so}", "mode", mode, "registers",
                                                    registers, "stack", base64_of(stack))
                                        : json_pack("{so}", "callchain", read_callchain(stack)));
    return sample;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span rest = {data, size};
    struct trace_case input = trace_case_read(span_field(&rest));
    struct stage stage;
    stage_start(&stage);
    stage.maps_for_process = true;
    stage_open(&stage, input.has_clock);
    stage_add_unit(&stage, &input.unit, 0, CASE_TRACE_ID);
    stage_add_regions(&stage, &input);
    while (rest.size > 0)
        stage_feed(&stage, "AddStackSamples", json_pack("{s[o]}", "samples", read_sample(&rest)));
    g_assert_true(stage_add_aux(&stage, "raw", input.trace, json_pack("{si}", "tid", STAGE_PID)));
    json_decref(stage_close(&stage));
    stage_stop(&stage);
    return 0;
}
