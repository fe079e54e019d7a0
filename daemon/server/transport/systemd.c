#include "daemon/server/transport/systemd.h"

#include "daemon/base/library.h"
#include "daemon/base/log.h"

#include <sys/socket.h>
#include <systemd/sd-daemon.h>

static struct {
    typeof(sd_notify) *notify;
    typeof(sd_watchdog_enabled) *watchdog_enabled;
    typeof(sd_listen_fds) *listen_fds;
    typeof(sd_is_socket_unix) *is_socket_unix;
} library;

static bool load_library(void)
{
    const struct library_function functions[] = {
        {"sd_notify", &library.notify},
        {"sd_watchdog_enabled", &library.watchdog_enabled},
        {"sd_listen_fds", &library.listen_fds},
        {"sd_is_socket_unix", &library.is_socket_unix},
    };
    g_autoptr(GError) error = NULL;
    if (!library_load("libsystemd.so.0", functions, G_N_ELEMENTS(functions), &error))
        log_line(LOG_ERR, "cannot talk to systemd: %s", error->message);
    return !error;
}

static bool is_available(void)
{
    static bool has_tried;
    static bool is_loaded;
    if (!has_tried && (g_getenv("NOTIFY_SOCKET") || g_getenv("LISTEN_FDS")))
        is_loaded = load_library();
    has_tried = true;
    return is_loaded;
}

void systemd_notify(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *state = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (is_available())
        library.notify(false, state);
}

uint64_t systemd_watchdog_interval(void)
{
    uint64_t interval = 0;
    if (is_available())
        library.watchdog_enabled(false, &interval);
    return interval;
}

int systemd_take_descriptors(void)
{
    return is_available() ? library.listen_fds(true) : 0;
}

int systemd_first_socket(void)
{
    bool is_socket = is_available() &&
                     library.is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, true, NULL, 0) > 0;
    return is_socket ? SD_LISTEN_FDS_START : -1;
}
