/*
 * OpenCSD behind its guards, with any registers, code and trace. No server is in the way: the
 * library gives the fuzzer no coverage to steer by, so this one relies on many executions.
 */
#include "daemon/decode/decoder.h"
#include "daemon/image/registry.h"
#include "tests/fuzz/trace_case.h"

static struct machine *machine_of(const struct trace_case *input)
{
    static const char *const paths[CASE_REGIONS] = {"0", "1", "2", "3"};
    static struct budget budget = {.limits = {[0 ... RESOURCE_COUNT - 1] = INT64_MAX}};
    struct machine *machine = machine_new(&budget);
    for (size_t i = 0; i < CASE_REGIONS; i++) {
        struct span code = input->regions[i].code;
        if (code.size == 0 || input->regions[i].address > UINT64_MAX - code.size)
            continue;
        struct sideband mapping = {
            .type = SIDEBAND_MMAP,
            .pid = NO_ID,
            .tid = NO_ID,
            .cpu = NO_ID,
            .domain = NO_DOMAIN,
            .address = input->regions[i].address,
            .length = code.size,
            .path = paths[i],
        };
        g_assert_true(machine_add_sideband(machine, &mapping, 1, NULL));
        struct image *image = image_new_raw(g_memdup2(code.at, code.size), code.size);
        image = registry_share(image, &budget, NULL);
        g_assert_true(machine_add_image(machine, paths[i], NULL, image, NULL));
    }
    machine_advance(machine, POSITION_NEVER);
    return machine;
}

static uint64_t read_register(void *user_data, const char *name, bool is_required G_GNUC_UNUSED)
{
    const struct case_register *known = user_data;
    while (!g_str_equal(known->name, name))
        known++;
    return known->value;
}

static unsigned index_of(const char *const *names, const char *name)
{
    unsigned index = 0;
    while (!g_str_equal(names[index], name))
        index++;
    return index;
}

static struct unit unit_of(struct case_unit *input)
{
    const struct protocol *protocol = &coresight_protocol;
    struct unit unit = {.protocol = protocol};
    protocol->configure(&unit,
                        &(struct unit_description){index_of(protocol->formats, input->format),
                                                   index_of(protocol->core_kinds, input->core_kind),
                                                   read_register, input->registers});
    return unit;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trace_case input = trace_case_read((struct span){data, size});
    struct machine *machine = machine_of(&input);
    struct unit unit = unit_of(&input.unit);
    struct decoder *decoder = decoder_new(unit.protocol->choose_decoder(&unit, true), &unit);
    struct span rest = input.trace;
    struct span first = span_take(&rest, input.cut);
    /* The second round finds what a reset leaves behind. */
    const struct decoder_input chunks[] = {
        {.bytes = first.at, .size = first.size, .goes_on = true},
        {.bytes = rest.at, .size = rest.size, .resumes = true},
        {.bytes = rest.at, .size = rest.size},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(chunks); i++) {
        struct decoder_input chunk = chunks[i];
        chunk.origin = (struct trace_origin){.machine = machine, .tid = NO_ID};
        flow_free(decoder_run(decoder, &chunk));
    }
    decoder_free(decoder);
    machine_free(machine);
    return 0;
}
