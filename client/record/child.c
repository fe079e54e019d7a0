#include "client/record/child.h"

#include <errno.h>
#include <glib-unix.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STATUS_CANNOT_RUN = 126,
    STATUS_OF_SIGNALS = 128,
};

void child_restore_signals(void)
{
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
}

static G_NORETURN void wait_and_exec(const char *path, char **arguments, int start_pipe)
{
    child_restore_signals();
    char byte = 0;
    if (TEMP_FAILURE_RETRY(read(start_pipe, &byte, 1)) == 1) {
        execvp(path, arguments);
        dprintf(STDERR_FILENO, "auxtrace: cannot run the command: %s\n", strerror(errno));
    }
    _exit(STATUS_CANNOT_RUN);
}

bool child_start(struct child *child, char **arguments, GError **error)
{
    g_autofree char *path = g_find_program_in_path(arguments[0]);
    if (!path) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_NOENT, "%s: no such program", arguments[0]);
        return false;
    }
    int start_pipe[2];
    if (!g_unix_open_pipe(start_pipe, FD_CLOEXEC, error))
        return false;
    pid_t pid = fork();
    if (pid == 0) {
        close(start_pipe[1]);
        wait_and_exec(path, arguments, start_pipe[0]);
    }
    if (pid < 0) {
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno), "cannot start %s: %s",
                    path, g_strerror(errno));
        close(start_pipe[1]);
    } else {
        *child = (struct child){.pid = pid, .start_pipe = start_pipe[1]};
    }
    close(start_pipe[0]);
    return pid > 0;
}

static void close_start_pipe(struct child *child)
{
    close(child->start_pipe);
    child->start_pipe = -1;
}

void child_release(struct child *child)
{
    if (child->pid == 0 || child->start_pipe < 0)
        return;
    TEMP_FAILURE_RETRY(write(child->start_pipe, "", 1));
    close_start_pipe(child);
}

void child_collect(struct child *child, bool waits)
{
    bool never_runs = child->pid > 0 && waits && child->start_pipe >= 0;
    if (never_runs)
        close_start_pipe(child);
    int status = 0;
    if (child->pid == 0 ||
        TEMP_FAILURE_RETRY(waitpid(child->pid, &status, waits ? 0 : WNOHANG)) <= 0)
        return;
    child->pid = 0;
    if (!never_runs)
        child->status =
            WIFSIGNALED(status) ? STATUS_OF_SIGNALS + WTERMSIG(status) : WEXITSTATUS(status);
}
