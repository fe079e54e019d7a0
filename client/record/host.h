/* What this kernel lets this process do. $PROC_PATH moves /proc, as it does for perf. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * Fails, saying what to do, if we lack the right to trace. perf itself may still have that right.
 */
bool host_check_permission(bool is_cpu_wide, bool has_kernel, GError **error);

/* Whether perf may lock buffers of any size in memory. */
bool host_allows_large_buffers(void);

/* The path of the kernel's memory, for the caller to free; or NULL and the cause. */
char *host_find_kcore(GError **error);

bool host_kernel_is_before(const char *version);
bool host_has_thread(int tid);

/* The highest CPU that the process may run on. A pid of 0 means our own process. */
int host_last_cpu_of(int pid);

/* Whether the IDs that perf sees can differ from those that the kernel gives to the trace. */
bool host_is_in_pid_namespace(void);
