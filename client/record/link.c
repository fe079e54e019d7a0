#include "client/record/link.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/rpc/connection.h"
#include "proto/time_units.h"

#define UNKNOWN_OFFSET (INT64_MIN / 2)

enum {
    /* After a request to end, a perf that is silent for this long is given up on. */
    PATIENCE_US = 10 * G_USEC_PER_SEC,
};

static const PerfRecording *recording_of(const struct perf_link *link)
{
    return perf_pipe_recording(link->pipe);
}

static bool has_buffered_record(const struct perf_link *link)
{
    const Inflow *inflow = link->inflow;
    return inflow->offset + (inflow->end - inflow->start) >
           perf_records_next_offset(recording_of(link)->records);
}

int64_t perf_link_position_now(const struct perf_link *link)
{
    int64_t offset = MAX(link->clock_offsets[0], link->clock_offsets[1]);
    return MAX(g_get_monotonic_time() * NANOSECONDS_PER_MICROSECOND + offset,
               recording_of(link)->latest);
}

/* No record is from the future, which bounds the difference between the two clocks. */
static void compare_clocks(struct perf_link *link)
{
    int64_t offset =
        recording_of(link)->latest - (g_get_monotonic_time() + 1) * NANOSECONDS_PER_MICROSECOND;
    link->clock_offsets[0] = MAX(link->clock_offsets[0], offset);
}

static int take_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGCHLD};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, numbers[i]);
    }
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void give_back_signals(int signals)
{
    for (struct signalfd_siginfo signal; read(signals, &signal, sizeof signal) > 0;)
        continue;
    close(signals);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

void perf_link_begin(struct perf_link *link)
{
    link->signals = take_signals();
    link->clock_offsets[0] = link->clock_offsets[1] = UNKNOWN_OFFSET;
}

bool perf_link_send(struct perf_link *link)
{
    link->has_ended = link->has_ended || !perf_pipe_send_round(link->pipe, &link->error);
    return !link->has_ended;
}

static void read_records(struct perf_link *link)
{
    guint round = recording_of(link)->round;
    do {
        link->has_ended = !perf_pipe_read(link->pipe, &link->error);
    } while (!link->has_ended && recording_of(link)->round == round && has_buffered_record(link));
    compare_clocks(link);
}

static void read_signal(struct perf_link *link)
{
    struct signalfd_siginfo signal;
    if (read(link->signals, &signal, sizeof signal) != sizeof signal)
        return;
    struct child *child = link->child;
    if (signal.ssi_signo == SIGCHLD) {
        bool has_child = child->pid > 0;
        child_collect(child, false);
        link->is_asked_to_end |= has_child && child->pid == 0;
    } else if (child->pid > 0 && child->gate < 0) {
        /* The command decides. What the terminal sends has reached it already. */
        if (signal.ssi_code != SI_KERNEL)
            kill(child->pid, (int)signal.ssi_signo);
    } else {
        link->is_asked_to_end = true;
    }
}

static int poll_until(struct pollfd *watched, nfds_t count, int64_t until)
{
    int64_t left = CLAMP(until - g_get_monotonic_time(), 0, G_USEC_PER_SEC);
    struct timespec timeout = {left / G_USEC_PER_SEC,
                               left % G_USEC_PER_SEC * NANOSECONDS_PER_MICROSECOND};
    return ppoll(watched, count, &timeout, NULL);
}

static void give_up_if_silent(struct perf_link *link, bool has_heard)
{
    int64_t now = g_get_monotonic_time();
    if (has_heard || !link->is_asked_to_end || link->give_up_at == 0)
        link->give_up_at = now + PATIENCE_US;
    link->has_ended |= now > link->give_up_at;
}

/* Deals with whatever happens first. */
static void step(struct perf_link *link, int64_t until)
{
    enum {
        OUTPUT,
        ACKS,
        MESSAGES,
        SIGNALS,
        DAEMON
    };
    struct pollfd watched[] = {
        [OUTPUT] = {.fd = link->inflow->fd, .events = POLLIN},
        [ACKS] = {.fd = link->perf->acks, .events = POLLIN},
        [MESSAGES] = {.fd = link->perf->messages, .events = POLLIN},
        [SIGNALS] = {.fd = link->signals, .events = POLLIN},
        [DAEMON] = {.fd = auxtrace_socket(link->feed->agent), .events = POLLRDHUP},
    };
    bool has_record = has_buffered_record(link);
    poll_until(watched, G_N_ELEMENTS(watched), has_record ? 0 : until);
    if (watched[ACKS].revents && perf_process_read_ack(link->perf))
        link->awaits_ack = false;
    if (watched[MESSAGES].revents)
        perf_process_read_messages(link->perf);
    if (watched[SIGNALS].revents)
        read_signal(link);
    if (watched[DAEMON].revents) {
        g_set_error(&link->error, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                    "the daemon closed the connection");
        link->has_ended = true;
    } else if (has_record || watched[OUTPUT].revents) {
        read_records(link);
    }
    give_up_if_silent(link, has_record || watched[OUTPUT].revents);
}

bool perf_link_wait(struct perf_link *link, int64_t until, uint64_t bytes, bool sends)
{
    const PerfRecords *records = recording_of(link)->records;
    uint64_t before = perf_records_kept_bytes(records);
    while (!link->has_ended && !link->is_asked_to_end && g_get_monotonic_time() < until &&
           perf_records_kept_bytes(records) - before < bytes) {
        step(link, until);
        if (sends)
            perf_link_send(link);
    }
    return !link->has_ended;
}

bool perf_link_command(struct perf_link *link, const char *command)
{
    if (!link->has_ended)
        perf_process_send(link->perf, command);
    link->awaits_ack = true;
    while (!link->has_ended && link->awaits_ack)
        step(link, INT64_MAX);
    /* When perf may not trace the kernel, it goes on without, and changes the event's name. */
    if (!link->has_ended && link->perf->lacks_event) {
        g_set_error(&link->error, G_FILE_ERROR, G_FILE_ERROR_PERM,
                    "no permission to trace the kernel: run as root, or sysctl "
                    "kernel.perf_event_paranoid=1, or give --user");
        link->has_ended = true;
    }
    return !link->has_ended;
}

/* Between two commands perf empties all its ring buffers, so that trace is in the pipe by now. */
bool perf_link_catch_up(struct perf_link *link)
{
    /* The clocks can drift, so what was learned of them lasts for only two turns. */
    link->clock_offsets[1] = link->clock_offsets[0];
    link->clock_offsets[0] = UNKNOWN_OFFSET;
    if (!perf_link_command(link, "ping"))
        return false;
    const Inflow *inflow = link->inflow;
    int in_pipe = 0;
    ioctl(inflow->fd, FIONREAD, &in_pipe);
    uint64_t end = inflow->offset + (inflow->end - inflow->start) + (unsigned)in_pipe;
    while (!link->has_ended && perf_records_next_offset(recording_of(link)->records) < end)
        read_records(link);
    return !link->has_ended;
}

void perf_link_end(struct perf_link *link)
{
    if (!link->has_ended)
        perf_process_send(link->perf, "stop");
    while (!link->has_ended) {
        step(link, INT64_MAX);
        perf_link_send(link);
    }
    give_back_signals(link->signals);
}
