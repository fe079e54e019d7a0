/* A vmlinux or a module with its tables of patch sites, perhaps its memory, and trace in it. */
#include "tests/fuzz/stage.h"

enum {
    HAS_MEMORY = 1,
    HAS_FILE = 2,
    IS_MODULE = 4,
};

static json_t *describe_image(uint64_t parts, struct span memory, struct span file)
{
    if (!(parts & HAS_MEMORY))
        return json_pack("{ss s{so}}", "path", "/kernel", "bytes", "data", base64_of(file));
    json_t *image = json_pack("{ss ss s{so} s[{ss si} {ss si}]}", "path", "/kernel", "format",
                              "raw", "bytes", "data", base64_of(memory), "symbols", "name",
                              parts & IS_MODULE ? "first" : "_text", "offset", 0, "name",
                              "ftrace_caller", "offset", 16);
    if (parts & HAS_FILE)
        json_object_set_new(image, "debug", json_pack("{so}", "data", base64_of(file)));
    return image;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span file = {data, size};
    uint64_t parts = span_number(&file, 1);
    uint64_t offset = span_number(&file, 4);
    struct trace_case input = trace_case_read(span_field(&file));
    const struct region kernel = input.regions[0];
    input.regions[0].code.size = 0;
    struct stage stage;
    stage_start(&stage);
    stage_open(&stage, input.has_clock);
    stage_add_unit(&stage, &input.unit, 0, CASE_TRACE_ID);
    stage_add_regions(&stage, &input);
    stage_feed(&stage, "AddImage", describe_image(parts, kernel.code, file));
    stage_map(&stage, "/kernel", kernel.address, 1 << 20, offset);
    g_assert_true(stage_add_aux(&stage, "raw", input.trace, NULL));
    json_decref(stage_close(&stage));
    stage_stop(&stage);
    return 0;
}
