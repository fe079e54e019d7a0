/* Writes a thread's stack as a Stack of the interface file. */
#pragma once

#include "daemon/render/code_writer.h"
#include "daemon/replay/stack/saved_stack.h"

struct thread_stack {
    const char *capture;
    uint64_t capture_id;
    const struct thread *thread;
    const struct saved_stack *saved; /* it must have a chain */
    bool has_exited;
};

/* Adds it to the open array. Once the text is longer than `max_size`, frames are left out. */
void stack_writer_add(struct json_writer *json, const struct naming *naming,
                      const struct thread_stack *stack, size_t max_size);
