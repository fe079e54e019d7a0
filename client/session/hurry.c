#include "client/session/hurry.h"

#include "proto/sample_format.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>

static atomic_int daemon_socket = -1;
static atomic_bool was_interrupted;

static void on_interrupt(int number G_GNUC_UNUSED)
{
    int saved_errno = errno;
    was_interrupted = true;
    send(daemon_socket, &(char){SUBSCRIBER_HURRY}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    errno = saved_errno;
}

void hurry_on_interrupt(const struct connection *connection)
{
    struct sigaction before;
    sigaction(SIGINT, NULL, &before);
    if (before.sa_handler != SIG_DFL)
        return;
    daemon_socket = connection_socket(connection);
    sigaction(SIGINT,
              &(struct sigaction){.sa_handler = on_interrupt,
                                  .sa_flags = (int)(SA_RESTART | SA_RESETHAND)},
              NULL);
}

bool hurry_end(void)
{
    if (daemon_socket >= 0)
        (void)signal(SIGINT, SIG_DFL);
    daemon_socket = -1;
    return atomic_exchange(&was_interrupted, false);
}
