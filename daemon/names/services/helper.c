#include "daemon/names/services/helper.h"

#include "daemon/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* A helper limits its own CPU time. This is for one that has been stopped or starved. */
    TIMEOUT_SECONDS = 120,
    RETRY_SECONDS = 10,
};

static bool are_enabled;
static _Atomic int64_t unavailable_until[SERVICE_COUNT];

void helpers_enable(void)
{
    are_enabled = true;
}

bool helper_write(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            TEMP_FAILURE_RETRY(send(fd, (const char *)bytes + done, size - done, MSG_NOSIGNAL));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool helper_read(int fd, void *into, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, (char *)into + done, size - done));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool helper_send(int fd, const void *bytes, size_t size)
{
    uint32_t header = (uint32_t)size;
    g_autoptr(GString) message = g_string_new_len((const char *)&header, sizeof header);
    g_string_append_len(message, bytes, (gssize)size);
    return helper_write(fd, message->str, message->len);
}

bool helper_receive(int fd, GString *message)
{
    uint32_t size = 0;
    return helper_read(fd, &size, sizeof size) && size <= HELPER_MAX_MESSAGE &&
           helper_read(fd, g_string_set_size(message, size)->str, size);
}

/* Returns an errno, or 0. */
static int spawn(struct helper *helper)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return errno;
    struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], HELPER_FD);
    posix_spawn_file_actions_addclosefrom_np(&actions, HELPER_FD + 1);
    g_autofree char *name = g_strdup("auxtraced");
    g_autofree char *flag = g_strdup_printf(HELPER_FLAG "%d", helper->service);
    char *arguments[] = {name, flag, NULL};
    pid_t pid = 0;
    int cause = posix_spawn(&pid, "/proc/self/exe", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (cause == 0)
        *helper = (struct helper){helper->service, pid, ends[0]};
    else
        close(ends[0]);
    return cause;
}

void helper_stop(struct helper *helper)
{
    if (helper->pid == 0)
        return;
    close(helper->fd);
    kill(helper->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(helper->pid, NULL, 0));
    helper->pid = 0;
}

/* A helper's first message is empty, or else says why it cannot work. */
static bool start(struct helper *helper, GString *greeting)
{
    static const char *const losses[SERVICE_COUNT] = {
        [SERVICE_DEMANGLE] = "demangling",
        [SERVICE_DISASSEMBLE] = "disassembly",
        [SERVICE_LINES] = "source lines",
    };
    int64_t now = g_get_monotonic_time();
    if (!are_enabled || now < unavailable_until[helper->service])
        return false;
    int cause = spawn(helper);
    if (cause != 0)
        g_string_printf(greeting, "cannot start a helper process: %s", g_strerror(cause));
    else if (!helper_receive(helper->fd, greeting))
        g_string_assign(greeting, "a helper process died as it started");
    if (greeting->len == 0)
        return true;
    log_line(LOG_WARNING, "no %s for now: %s", losses[helper->service], greeting->str);
    unavailable_until[helper->service] = now + RETRY_SECONDS * G_TIME_SPAN_SECOND;
    helper_stop(helper);
    return false;
}

static bool exchange(struct helper *helper, const void *request, size_t size, GString *reply)
{
    if (helper_send(helper->fd, request, size) && helper_receive(helper->fd, reply))
        return true;
    helper_stop(helper);
    return false;
}

enum helper_result helper_ask(struct helper *helper, helper_setup *set_up, const void *user_data,
                              const void *request, size_t size, GString *reply)
{
    /* A helper that fails here may only have exited for being idle, so a new one is tried. */
    if (helper->pid != 0 && exchange(helper, request, size, reply))
        return HELPER_ANSWERED;
    if (!start(helper, reply))
        return HELPER_UNAVAILABLE;
    if ((!set_up || set_up(helper->fd, user_data)) && exchange(helper, request, size, reply))
        return HELPER_ANSWERED;
    helper_stop(helper);
    return HELPER_FAILED;
}
