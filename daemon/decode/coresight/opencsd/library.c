#include "daemon/decode/coresight/opencsd/library.h"

#include "daemon/base/library.h"
#include "daemon/base/log.h"

#include <opencsd/ocsd_if_version.h>
#include <pthread.h>

_Static_assert(OCSD_VER_MAJOR == 1, "OPENCSD_SONAME is that of the headers");

struct opencsd_library ocsd;
static bool is_loaded;

#define ROW(name) {"ocsd_" #name, &ocsd.name},

static void load(void)
{
    const struct library_function functions[] = {OPENCSD_FUNCTIONS(ROW)};
    g_autoptr(GError) error = NULL;
    is_loaded = library_load(OPENCSD_SONAME, functions, G_N_ELEMENTS(functions), &error);
    if (!is_loaded) {
        log_line(LOG_ERR, "cannot decode the trace that needs OpenCSD: %s", error->message);
        return;
    }
    /* Otherwise every error, on any thread, is written to one shared string. */
    ocsd.def_errlog_init(OCSD_ERR_SEV_NONE, 0);
}

bool opencsd_library_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return is_loaded;
}
