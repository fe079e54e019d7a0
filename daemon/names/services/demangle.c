/* C++ and Rust names, by libiberty. */
#include "daemon/names/services/service.h"

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <string.h>

enum {
    MAX_TEXT = 16 << 10
};

struct demangled_text {
    GString *text;
    size_t limit;
    jmp_buf full;
};

/* A short name can expand to gigabytes, and longjmp() is the only way to stop the demangler. */
static void append(const char *piece, size_t size, void *user_data)
{
    struct demangled_text *output = user_data;
    if (output->text->len + size > output->limit)
        longjmp(output->full, 1); // NOLINT(cert-err52-cpp)
    g_string_append_len(output->text, piece, (gssize)size);
}

static bool try_with(int (*demangler)(const char *, int, demangle_callbackref, void *),
                     const char *name, int options, GString *text)
{
    size_t start = text->len;
    struct demangled_text output = {.text = text, .limit = start + MAX_TEXT};
    if (setjmp(output.full) == 0) {
        if (demangler(name, options | DMGL_NO_RECURSE_LIMIT, append, &output))
            return true;
    }
    g_string_truncate(text, start);
    return false;
}

/* Rust's older mangling is valid C++ mangling too, so Rust is tried first. */
static void answer(const GString *request, GString *reply)
{
    int options = request->str[0] == DEMANGLE_WITH_PARAMETERS ? DMGL_PARAMS | DMGL_RET_DROP : 0;
    const char *name = request->str + 1;
    const char *suffix = strchrnul(name, '@');
    g_autofree char *stem = g_strndup(name, (size_t)(suffix - name));
    if (try_with(rust_demangle_callback, stem, 0, reply) ||
        try_with(cplus_demangle_v3_callback, stem, options, reply))
        g_string_append(reply, suffix);
}

const struct service_type demangle_service = {.answer = answer, .milliseconds = 200};
