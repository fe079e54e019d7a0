/* The running kernel's modules, as its `modules` file lists them. Not thread-safe. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct kernel_module {
    uint64_t address;
    uint64_t size; /* with its data */
    char name[64]; /* in brackets, as perf and kallsyms have it */
};

/* A new array of them, in order of address; NULL if the file cannot be read. */
GArray *kernel_modules_read(const char *path);

/* `modules` may be NULL. */
bool kernel_modules_have(const GArray *modules, const struct kernel_module *module);
