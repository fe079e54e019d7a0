/*
 * Loads a library when it is first needed. A query with -i starts a daemon of its own, and each
 * library that is linked in adds to that start. Any thread may call.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct library_function {
    const char *name;
    void *pointer; /* to where its address goes */
};

/* Finds all of the functions, or fails. The library stays loaded until the process ends. */
bool library_load(const char *file, const struct library_function *functions, size_t count,
                  GError **error);
