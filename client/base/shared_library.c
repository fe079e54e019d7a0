#include "client/base/shared_library.h"

#include <dlfcn.h>
#include <string.h>

bool shared_library_load(const char *soname, const struct shared_library_function *functions,
                         size_t count, GError **error)
{
    void *library = dlopen(soname, RTLD_LAZY | RTLD_NODELETE);
    bool is_complete = library != NULL;
    for (size_t i = 0; is_complete && i < count; i++) {
        void *address = dlsym(library, functions[i].name);
        memcpy(functions[i].pointer, &address, sizeof address);
        is_complete = address != NULL;
    }
    if (!is_complete)
        g_set_error_literal(error, G_FILE_ERROR, G_FILE_ERROR_NOENT, dlerror() ?: soname);
    if (library)
        dlclose(library);
    return is_complete;
}
