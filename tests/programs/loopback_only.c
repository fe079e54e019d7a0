/* Preloaded into a server that has no option for it, so that it listens on loopback alone. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int bind_to_loopback(int fd, const struct sockaddr *address, socklen_t size)
{
    if (address->sa_family == AF_INET) {
        struct sockaddr_in local = *(const struct sockaddr_in *)address;
        local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return (int)syscall(SYS_bind, fd, &local, sizeof local);
    }
    if (address->sa_family == AF_INET6) {
        struct sockaddr_in6 local = *(const struct sockaddr_in6 *)address;
        local.sin6_addr = (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
        return (int)syscall(SYS_bind, fd, &local, sizeof local);
    }
    return (int)syscall(SYS_bind, fd, address, size);
}

__typeof__(bind) bind __attribute__((alias("bind_to_loopback")));
