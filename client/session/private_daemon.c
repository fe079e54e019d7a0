#include "client/session/private_daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define DAEMON_NAME "auxtraced"

enum {
    CONNECTION_COUNT = G_N_ELEMENTS((struct private_daemon){0}.connections),
    /* The kernel may grant less. A large buffer saves the two programs from waiting for each other.
     */
    SEND_BUFFER_BYTES = 4 << 20,
};

static char *find_program(GError **error)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    if (self) {
        g_autofree char *directory = g_path_get_dirname(self);
        g_autofree char *sibling = g_build_filename(directory, DAEMON_NAME, NULL);
        if (g_file_test(sibling, G_FILE_TEST_IS_EXECUTABLE))
            return g_steal_pointer(&sibling);
    }
    char *found = g_find_program_in_path(DAEMON_NAME);
    if (!found)
        g_set_error(error, G_SPAWN_ERROR, G_SPAWN_ERROR_NOENT,
                    "-i needs the program " DAEMON_NAME ": install it beside auxtrace, or on PATH");
    return found;
}

/* Returns an errno, or 0. */
static int spawn(pid_t *pid, const char *program, const int *sockets, const char *workers,
                 const char *decoder, bool keeps_history)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, program, "--private", NULL);
    if (keeps_history)
        g_strv_builder_add(words, "--keep-history");
    if (workers)
        g_strv_builder_add_many(words, "--workers", workers, NULL);
    if (decoder)
        g_strv_builder_add_many(words, "--decoder", decoder, NULL);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    for (int i = 0; i < CONNECTION_COUNT; i++) {
        g_autofree char *number = g_strdup_printf("%d", sockets[i]);
        g_strv_builder_add_many(words, "--connection", number, NULL);
        /* Duplicating a descriptor onto itself lets it survive the exec. */
        posix_spawn_file_actions_adddup2(&actions, sockets[i], sockets[i]);
    }
    g_auto(GStrv) arguments = g_strv_builder_end(words);
    /* In a process group of its own, it outlives a Ctrl-C and can still answer. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    /* Only this makes glibc use huge pages for the blocks that are too large for its heaps. */
    g_auto(GStrv) environment =
        g_environ_setenv(g_get_environ(), "GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", false);
    int cause = posix_spawn(pid, program, &actions, &attributes, arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

static void close_connections(struct private_daemon *daemon)
{
    for (int i = 0; i < CONNECTION_COUNT; i++)
        connection_free(g_steal_pointer(&daemon->connections[i]));
}

bool private_daemon_start(struct private_daemon *daemon, const char *workers, const char *decoder,
                          bool keeps_history, GError **error)
{
    *daemon = (struct private_daemon){0};
    g_autofree char *program = find_program(error);
    if (!program)
        return false;
    int far_ends[CONNECTION_COUNT];
    int made = 0;
    for (int pair[2]; made < CONNECTION_COUNT; made++) {
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
            break;
        setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
        daemon->connections[made] = connection_new(pair[0]);
        far_ends[made] = pair[1];
    }
    int cause = made < CONNECTION_COUNT
                    ? errno
                    : spawn(&daemon->pid, program, far_ends, workers, decoder, keeps_history);
    for (int i = 0; i < made; i++)
        close(far_ends[i]);
    if (cause == 0)
        return true;
    close_connections(daemon);
    g_set_error(error, G_SPAWN_ERROR, G_SPAWN_ERROR_FAILED, "cannot start %s: %s", program,
                g_strerror(cause));
    return false;
}

bool private_daemon_stop(struct private_daemon *daemon, GError **error)
{
    close_connections(daemon);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(daemon->pid, &status, 0));
    if (WIFSIGNALED(status))
        g_set_error(error, G_SPAWN_ERROR, G_SPAWN_ERROR_FAILED,
                    DAEMON_NAME " died of signal %d (%s)", WTERMSIG(status),
                    g_strsignal(WTERMSIG(status)));
    else if (status != 0)
        g_set_error(error, G_SPAWN_ERROR, G_SPAWN_ERROR_FAILED,
                    DAEMON_NAME " failed with exit status %d", WEXITSTATUS(status));
    return status == 0;
}
