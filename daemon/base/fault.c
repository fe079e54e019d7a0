#include "daemon/base/fault.h"

GQuark fault_quark(void)
{
    return g_quark_from_static_string("auxtraced-fault");
}
