/* For a GPtrArray that has an entry for some threads, at their index, and NULL for the rest. */
#pragma once

#include "daemon/machine/machine.h"

/* NULL if the thread has none. */
static inline void *thread_table_find(const GPtrArray *table, const struct thread *thread)
{
    return thread->index < table->len ? table->pdata[thread->index] : NULL;
}

/* For a thread that has none yet. Returns the entry. */
static inline void *thread_table_add(GPtrArray *table, const struct thread *thread, void *entry)
{
    if (thread->index >= table->len)
        g_ptr_array_set_size(table, (gint)thread->index + 1);
    return table->pdata[thread->index] = entry;
}

/* Removes the thread's entry, and returns it; or NULL. */
static inline void *thread_table_take(GPtrArray *table, const struct thread *thread)
{
    return thread->index < table->len ? g_steal_pointer(&table->pdata[thread->index]) : NULL;
}
