#include "client/record/perf_process.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/record/child.h"
#include "client/record/perf_command.h"

enum {
    KEPT_LINES = 24,
    LONGEST_LINE = 1024,
    EXIT_TIMEOUT_MILLISECONDS = 5000,
};

static void prepare_perf(void *unused)
{
    (void)unused;
    child_restore_signals();
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
}

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

struct perf_process *perf_process_start(char **arguments, GError **error)
{
    int control[2] = {-1, -1};
    int acks[2] = {-1, -1};
    g_autoptr(PerfProcess) perf = g_new(struct perf_process, 1);
    *perf = (struct perf_process){.messages = -1, .partial_line = g_string_new(NULL)};
    bool has_started =
        g_unix_open_pipe(control, FD_CLOEXEC, error) && g_unix_open_pipe(acks, FD_CLOEXEC, error) &&
        g_spawn_async_with_pipes_and_fds(
            NULL, (const char *const *)arguments, NULL,
            G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES, prepare_perf, NULL, -1, -1, -1,
            (int[]){control[0], acks[1]}, (int[]){PERF_CONTROL_FD, PERF_ACK_FD}, 2, &perf->pid,
            NULL, &perf->output, &perf->messages, error);
    close_if_open(&control[0]);
    close_if_open(&acks[1]);
    perf->control = control[1];
    perf->acks = acks[0];
    return has_started ? g_steal_pointer(&perf) : NULL;
}

void perf_process_free(struct perf_process *perf)
{
    if (!perf)
        return;
    if (perf->pid > 0) {
        kill(perf->pid, SIGKILL);
        waitpid(perf->pid, NULL, 0);
    }
    close_if_open(&perf->control);
    close_if_open(&perf->acks);
    close_if_open(&perf->messages);
    g_string_free(perf->partial_line, true);
    g_queue_clear_full(&perf->last_lines, g_free);
    g_free(perf);
}

void perf_process_send(struct perf_process *perf, const char *command)
{
    dprintf(perf->control, "%s\n", command);
}

bool perf_process_read_ack(struct perf_process *perf)
{
    char text[16];
    ssize_t size = read(perf->acks, text, sizeof text);
    if (size == 0)
        close_if_open(&perf->acks);
    return size > 0 && memchr(text, '\n', (size_t)size);
}

/* perf logs each command that it carries out, and those lines would bury its real messages. */
static bool is_routine(const char *line)
{
    return !*line || g_pattern_match_simple("Event*abled", line) ||
           g_str_has_prefix(line, "[ perf record: ");
}

static void end_line(struct perf_process *perf)
{
    const char *line = g_strchomp(perf->partial_line->str);
    perf->lacks_event |= g_str_has_prefix(line, "failed: can't find");
    if (!is_routine(line))
        g_queue_push_tail(&perf->last_lines, g_strdup(line));
    if (perf->last_lines.length > KEPT_LINES)
        g_free(g_queue_pop_head(&perf->last_lines));
    g_string_truncate(perf->partial_line, 0);
}

void perf_process_read_messages(struct perf_process *perf)
{
    char text[4096];
    ssize_t size = TEMP_FAILURE_RETRY(read(perf->messages, text, sizeof text));
    for (ssize_t i = 0; i < size; i++) {
        if (text[i] == '\n')
            end_line(perf);
        else if (perf->partial_line->len < LONGEST_LINE)
            g_string_append_c(perf->partial_line, text[i]);
    }
    if (size > 0)
        return;
    end_line(perf);
    close_if_open(&perf->messages);
}

bool perf_process_await_output(int output, void *user_data)
{
    struct perf_process *perf = user_data;
    for (;;) {
        struct pollfd watched[] = {{output, POLLIN, 0}, {perf->messages, POLLIN, 0}};
        poll(watched, G_N_ELEMENTS(watched), -1);
        if (watched[1].revents)
            perf_process_read_messages(perf);
        perf->has_closed_output |= (watched[0].revents & POLLHUP) != 0;
        if (watched[0].revents)
            return true;
    }
}

static int wait_for_end(struct perf_process *perf)
{
    while (perf->messages >= 0 && poll(&(struct pollfd){.fd = perf->messages, .events = POLLIN}, 1,
                                       EXIT_TIMEOUT_MILLISECONDS) > 0)
        perf_process_read_messages(perf);
    if (perf->messages >= 0)
        kill(perf->pid, SIGKILL);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(perf->pid, &status, 0));
    perf->pid = 0;
    return status;
}

bool perf_process_finish(struct perf_process *perf, bool may_end, GError **error)
{
    int status = wait_for_end(perf);
    if (status == 0 && may_end)
        return true;
    g_autoptr(GString) text = g_string_new(NULL);
    if (WIFSIGNALED(status))
        g_string_printf(text, "perf was killed by signal %d (%s)", WTERMSIG(status),
                        g_strsignal(WTERMSIG(status)));
    else
        g_string_printf(text, "perf ended with status %d", WEXITSTATUS(status));
    for (const GList *line = perf->last_lines.head; line; line = line->next)
        g_string_append_printf(text, "\nperf: %s", (const char *)line->data);
    g_set_error_literal(error, G_SPAWN_ERROR, G_SPAWN_ERROR_FAILED, text->str);
    return false;
}
