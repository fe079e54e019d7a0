/* AddStackSamples. All of it but finding the capture is a worker's. */
#include "daemon/server/methods/types.h"

enum {
    MAX_STACK_TEXT = 4 << 20
};

static void free_sample(void *sample)
{
    stack_sample_free(sample);
}

static void read_callchain(struct fields *object, struct stack_sample *sample)
{
    struct fields list = fields_array(object, "callchain", OPTIONAL);
    if (list.json && json_array_size(list.json) == 0)
        fields_refuse(object, "callchain", "is empty");
    if (list.json)
        sample->callchain = g_array_new(false, false, sizeof(uint64_t));
    while (fields_next(&list)) {
        uint64_t address = fields_hex(&list, NULL, REQUIRED);
        g_array_append_val(sample->callchain, address);
    }
}

static void read_registers(struct fields *object, struct stack_sample *sample)
{
    struct fields registers =
        fields_object(object, "registers", sample->callchain ? OPTIONAL : REQUIRED);
    const char *const *names = arch_of(sample->mode)->modes[sample->mode].registers;
    for (size_t i = 0; i < ARCH_MAX_REGISTERS && names[i]; i++)
        sample->registers[i] = fields_hex(&registers, names[i], i == 0 ? REQUIRED : OPTIONAL);

    struct blob stack = {.base64 = fields_string(object, "stack", OPTIONAL, MAX_STACK_TEXT)};
    size_t size = 0;
    uint8_t *bytes = stack.base64 ? blob_read(&stack, &size, NULL) : NULL;
    if (bytes)
        sample->stack = g_bytes_new_take(bytes, size);
    else if (stack.base64)
        fields_refuse(object, "stack", "is not padded base64");
}

static struct stack_sample *read_sample(struct fields *list)
{
    const char *modes[INSTRUCTION_SET_COUNT + 1] = {0};
    for (enum instruction_set mode = 0; mode < INSTRUCTION_SET_COUNT; mode++)
        modes[mode] = arch_of(mode)->modes[mode].name;
    struct fields object = fields_object(list, NULL, REQUIRED);
    struct stack_sample *sample = g_new0(struct stack_sample, 1);
    sample->position = read_position(&object, REQUIRED);
    read_id(&object, "pid", REQUIRED);
    sample->tid = read_id(&object, "tid", REQUIRED);
    sample->mode = fields_choice(&object, "mode", OPTIONAL, modes);
    read_callchain(&object, sample);
    read_registers(&object, sample);
    fields_finish(&object);
    return sample;
}

static bool add_stack_samples(struct call *call, GError **error)
{
    struct fields fields = fields_of_feed(call, error);
    g_autoptr(GPtrArray) samples = g_ptr_array_new_with_free_func(free_sample);
    struct fields list = fields_array(&fields, "samples", REQUIRED);
    while (fields_next(&list))
        g_ptr_array_add(samples, read_sample(&list));
    if (!fields_finish(&fields) ||
        !capture_add_stack_samples(call->user_data, (void *)samples->pdata, samples->len, error))
        return false;
    g_ptr_array_set_free_func(samples, NULL);
    return true;
}

bool method_add_stack_samples(struct capture_list *captures, struct call *call,
                              struct fields *fields)
{
    return feed_on_worker(captures, call, fields, add_stack_samples);
}
