#include "proto/limit_effects.h"

#include <glib.h>

const char *limit_effect(const char *key)
{
    static const char *const effects[][2] = {
        {"stack_depth", "the deepest stacks have lost their outer frames"},
        {"profile_bytes", "the coldest call paths are under [merged], and if that did not free "
                          "enough, some branches have no counts"},
        {"exited_threads", "older threads that exited are merged by name, and have no IDs (it is "
                           "also reached when they outgrow exited_bytes or profile_bytes)"},
        {"exited_names", "some threads that exited are named [merged]"},
        {"queue_limit", "trace was dropped, or was not waited for"},
        {"block_bytes", "new code was not decoded"},
        {"image_bytes", "code that the kernel rewrote was not decoded"},
        {"threads", "the trace of new threads has no thread"},
        {"mappings", "the code of new processes was not decoded"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(effects); i++) {
        if (g_str_equal(effects[i][0], key))
            return effects[i][1];
    }
    return "something was left out";
}
