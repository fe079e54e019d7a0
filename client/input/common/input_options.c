#include "client/input/common/input_options.h"

void input_warn(const struct input_options *options, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    options->warn(message, options->user_data);
}
