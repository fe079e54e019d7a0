/* A kernel's own list of its functions, as /proc/kallsyms gives it. Constant once it is read. */
#pragma once

#include <glib.h>

#include "client/lib/auxtrace.h"

typedef struct kallsyms Kallsyms;

/* Fails if the file gives no address, as when kptr_restrict hid them. Errors name the file. */
Kallsyms *kallsyms_read(const char *path, GError **error);
void kallsyms_free(Kallsyms *kallsyms);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Kallsyms, kallsyms_free)

/* The rest accept NULL as an empty list. */

/* The address of "_text", "_stext" or "_etext"; or 0. */
uint64_t kallsyms_bound(const Kallsyms *kallsyms, const char *name);

/* A new array of struct auxtrace_symbol, by offset from `start`, that borrows the names. */
GArray *kallsyms_in_range(const Kallsyms *kallsyms, uint64_t start, uint64_t size);
