/*
 * Loads a library when it is first needed, so that the commands that do not need it start sooner. A
 * library stays loaded until the process ends. Any thread may call.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct shared_library_function {
    const char *name;
    void *pointer; /* the address of the function pointer that is to be set */
};

/* Finds all of the functions, or fails with the dynamic loader's message. */
bool shared_library_load(const char *soname, const struct shared_library_function *functions,
                         size_t count, GError **error);
