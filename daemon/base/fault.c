#include "daemon/base/fault.h"

#include <string.h>

GQuark fault_quark(void)
{
    return g_quark_from_static_string("auxtraced-fault");
}

const char *fault_reason(const GError *error)
{
    bool has_path = error->code == FAULT_INVALID_FIELD || error->code == FAULT_NEEDS_HISTORY;
    return has_path ? strstr(error->message, ": ") + 2 : error->message;
}
