#include "daemon/base/library.h"

#include "daemon/base/fault.h"

#include <dlfcn.h>
#include <string.h>

bool library_load(const char *file, const struct library_function *functions, size_t count,
                  GError **error)
{
    void *library = dlopen(file, RTLD_NOW);
    for (size_t i = 0; library && i < count; i++) {
        void *address = dlsym(library, functions[i].name);
        memcpy(functions[i].pointer, &address, sizeof address);
        library = address ? library : NULL;
    }
    return library || FAIL(error, FAULT_BAD_INPUT, "%s", dlerror());
}
