/* What runs inside a helper process, which has one thread and never frees what it loads. */
#pragma once

#include "daemon/names/services/helper.h"

/* Serves the daemon, and never returns, if the arguments are a helper's. main() calls it first. */
void service_run_if_asked(int argc, char **argv);

struct service_type {
    /* Loads its library. It may open files; the rest may not. May be NULL. */
    bool (*load)(GError **error);
    /* Reads what helper_setup sends, and says how much more memory that allows. May be NULL. */
    bool (*learn)(int fd, uint64_t *allowance);
    /* The reply starts empty. */
    void (*answer)(const GString *request, GString *reply);
    /* The CPU time for one request. A large allowance adds to it: see service.c. */
    unsigned milliseconds;
};

extern const struct service_type demangle_service;
extern const struct service_type disassemble_service;
extern const struct service_type lines_service;

/* The request for SERVICE_DISASSEMBLE, which answers with the text. */
struct disassembly_request {
    uint64_t address;
    uint8_t bytes[16]; /* zeros follow the instruction */
    uint32_t size;
    uint32_t mode;
};

/*
 * SERVICE_LINES is told the file's size, and then its pieces: each an offset, a size and the bytes,
 * until a size of 0. A request is up to 255 linked addresses. All these numbers are uint64_t.
 * For one address, the reply has a function's name and a "FILE:LINE" for each frame, innermost
 * first, each ended by a NUL. For more, it has a byte for each: the position in the request, from
 * 1, of the first address with the same frames.
 */

/* A request for SERVICE_DEMANGLE is one of these, and then a name. The reply may be empty. */
enum demangle_form {
    DEMANGLE_AS_PERF = 'n',
    DEMANGLE_WITH_PARAMETERS = 'p',
};
