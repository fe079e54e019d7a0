/* A traced process that is running on this machine, as /proc shows it. Any thread may call. */
#pragma once

#include "client/input/common/file.h"

/* A path as the process sees it, by way of /proc. The caller frees it. */
char *process_path(int32_t pid, const char *path);

/* The path in /proc of the file of one of its mappings, even if deleted. The caller frees it. */
char *process_mapped_file(int32_t pid, uint64_t address, uint64_t length);

/* Whether a mapping of this name, in /proc or in a recording, has no file on any disk. */
bool process_is_plain_memory(const char *name);

/* Returns /proc/PID/cgroup for the caller to free, or NULL unless the process has this name. */
char *process_read_cgroups(int32_t pid, const char *name);

/* The pid that the process has in its own namespace. */
int32_t process_own_pid(int32_t pid);

/*
 * Whether the process has executable memory at this address, with a name that starts with `prefix`.
 * An empty prefix asks for memory with no file. A match shows that it is the traced process, and
 * not another with the same pid.
 */
bool process_has_code_at(int32_t pid, uint64_t address, const char *prefix);

/* The same test for our own process. Returns the size of that memory from `address` on, or 0. */
uint64_t process_own_code_size(uint64_t address, const char *prefix);

/* Opens /proc/PID/mem, in which offsets are addresses. NULL if that is not allowed. */
struct file *process_open_memory(int32_t pid);

/*
 * Appends a range of that memory to a scratch file. If any of it cannot be read, this appends
 * nothing and returns false.
 */
bool process_copy_memory(const struct file *memory, uint64_t address, uint64_t size,
                         struct file *scratch);
