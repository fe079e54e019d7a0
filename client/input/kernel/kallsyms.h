/* A kernel's own list of its functions, as /proc/kallsyms gives it. Constant once it is read. */
#pragma once

#include <glib.h>

#include "client/lib/auxtrace.h"

struct kallsyms;

/* Fails if the file gives no address, as when kptr_restrict hid them. Errors name the file. */
struct kallsyms *kallsyms_read(const char *path, GError **error);
void kallsyms_free(struct kallsyms *kallsyms);
typedef struct kallsyms Kallsyms;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Kallsyms, kallsyms_free)

/* The rest accept NULL as an empty list. */

/* The address of _text, _stext, _etext, __start___jump_table or __stop___jump_table; or 0. */
uint64_t kallsyms_bound(const struct kallsyms *kallsyms, const char *name);

/*
 * How many of the `size` bytes at a module's address can be its code. The code ends at most `tail`
 * bytes after the start of its last function, and before any function of another module.
 */
uint64_t kallsyms_module_size(const struct kallsyms *kallsyms, uint64_t address, uint64_t size,
                              uint64_t tail);

/* A new array of struct auxtrace_symbol, by offset from `start`, that borrows the names. */
GArray *kallsyms_in_range(const struct kallsyms *kallsyms, uint64_t start, uint64_t size);
