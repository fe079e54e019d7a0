#include "daemon/names/services/service.h"

#include "daemon/base/fault.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

enum {
    IDLE_MILLISECONDS = 60 * 1000,
    BASE_MEMORY = 256 << 20,
    BYTES_PER_MILLISECOND = 256 << 10,
};

static bool set_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0)
        return false;
    limit.rlim_cur = limit.rlim_max = MIN(value, limit.rlim_max);
    return setrlimit(resource, &limit) == 0;
}

/* The limit is on growth, since a sanitizer starts with terabytes of address space. */
static uint64_t size_of_process(void)
{
    g_autofree char *figures = NULL;
    if (!g_file_get_contents("/proc/self/statm", &figures, NULL, NULL))
        return 0;
    return g_ascii_strtoull(figures, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

/* SIGPROF ends the process. */
static void limit_time(uint64_t milliseconds)
{
    struct timeval time = {(time_t)(milliseconds / 1000),
                           (suseconds_t)(milliseconds % 1000 * 1000)};
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = time}, NULL);
}

/* The daemon decides when to stop, as it still needs names while it drains. */
static void set_signals(void)
{
    (void)signal(SIGTERM, SIG_IGN);
    (void)signal(SIGINT, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN);
    (void)signal(SIGPROF, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static bool serve(const struct service_type *type)
{
    set_signals();
    g_autoptr(GError) error = NULL;
    bool is_loaded = !type->load || type->load(&error);
    uint64_t size = size_of_process();
    /*
     * The helper must open no file, but poll() needs a limit of 1. So descriptor 0 is kept in use.
     */
    if (is_loaded && (!set_limit(RLIMIT_CORE, 0) || dup2(HELPER_FD, STDIN_FILENO) < 0 ||
                      !set_limit(RLIMIT_NOFILE, 1)))
        g_set_error(&error, FAULT, FAULT_LIMIT_EXCEEDED, "a helper process cannot set its limits");
    const char *greeting = error ? error->message : "";
    uint64_t allowance = 0;
    if (!helper_send(HELPER_FD, greeting, strlen(greeting)) || error ||
        (type->learn && !type->learn(HELPER_FD, &allowance)) ||
        !set_limit(RLIMIT_AS, size + BASE_MEMORY + allowance))
        return false;

    g_autoptr(GString) request = g_string_new(NULL);
    g_autoptr(GString) reply = g_string_new(NULL);
    struct pollfd daemon = {.fd = HELPER_FD, .events = POLLIN};
    while (poll(&daemon, 1, IDLE_MILLISECONDS) != 0 && helper_receive(HELPER_FD, request)) {
        limit_time(type->milliseconds + allowance / BYTES_PER_MILLISECOND);
        type->answer(request, g_string_truncate(reply, 0));
        if (!helper_send(HELPER_FD, reply->str, reply->len <= HELPER_MAX_MESSAGE ? reply->len : 0))
            return false;
    }
    return true;
}

void service_run_if_asked(int argc, char **argv)
{
    static const struct service_type *const types[SERVICE_COUNT] = {
        [SERVICE_DEMANGLE] = &demangle_service,
        [SERVICE_DISASSEMBLE] = &disassemble_service,
        [SERVICE_LINES] = &lines_service,
    };
    helpers_enable();
    guint64 service = 0;
    if (argc == 2 && g_str_has_prefix(argv[1], HELPER_FLAG) &&
        g_ascii_string_to_unsigned(argv[1] + strlen(HELPER_FLAG), 10, 0, SERVICE_COUNT - 1,
                                   &service, NULL))
        _exit(serve(types[service]) ? EXIT_SUCCESS : EXIT_FAILURE);
}
