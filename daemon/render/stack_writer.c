#include "daemon/render/stack_writer.h"

void stack_writer_add(struct json_writer *json, const struct naming *naming,
                      const struct thread_stack *stack, size_t max_size)
{
    const struct saved_stack *saved = stack->saved;
    json_writer_begin_object(json, NULL);
    json_writer_text(json, "capture", stack->capture);
    json_writer_number(json, "id", (int64_t)stack->capture_id);
    json_writer_id(json, "cpu", saved->cpu);
    json_writer_id(json, "pid", stack->thread->pid);
    json_writer_id(json, "tid", stack->thread->tid);
    json_writer_name(json, "comm", saved->comm);
    json_writer_id(json, "time", saved->time);

    struct code_writer code = {.json = json, .naming = naming};
    struct callchain chain = {(const void *)saved->chain->data, saved->chain->len, saved->rooted};
    code_writer_callchain(&code, &chain, max_size);
    code_writer_clear(&code);

    json_writer_bool(json, "exited", stack->has_exited);
    json_writer_end_object(json);
}
