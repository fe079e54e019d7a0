#include "client/record/perf_control.h"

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
    SILENCE_TIMEOUT_US = 10 * G_USEC_PER_SEC,
};

static const struct perf_recording *recording_of(const struct perf_control *control)
{
    return perf_pipe_recording(control->pipe);
}

static bool has_buffered_record(const struct perf_control *control)
{
    const struct pipe_reader *reader = control->reader;
    return reader->offset + (reader->end - reader->start) >
           perf_records_next_offset(recording_of(control)->records);
}

int64_t perf_control_position_now(const struct perf_control *control)
{
    int64_t offset = MAX(control->clock_offsets[0], control->clock_offsets[1]);
    return MAX(g_get_monotonic_time() * NANOSECONDS_PER_MICROSECOND + offset,
               recording_of(control)->positions.latest);
}

/* No record can be from the future, so each gives a lower bound on the offset of perf's clock. */
static void compare_clocks(struct perf_control *control)
{
    int64_t offset = recording_of(control)->positions.latest -
                     (g_get_monotonic_time() + 1) * NANOSECONDS_PER_MICROSECOND;
    control->clock_offsets[0] = MAX(control->clock_offsets[0], offset);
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

void perf_control_begin(struct perf_control *control)
{
    control->signals = take_signals();
    control->clock_offsets[0] = control->clock_offsets[1] = UNKNOWN_OFFSET;
}

bool perf_control_send(struct perf_control *control)
{
    control->has_ended =
        control->has_ended || !perf_pipe_send_round(control->pipe, &control->error);
    return !control->has_ended;
}

static void read_records(struct perf_control *control)
{
    guint round = recording_of(control)->positions.round;
    do {
        control->has_ended = !perf_pipe_read(control->pipe, &control->error);
    } while (!control->has_ended && recording_of(control)->positions.round == round &&
             has_buffered_record(control));
    compare_clocks(control);
}

static void read_signal(struct perf_control *control)
{
    struct signalfd_siginfo signal;
    if (read(control->signals, &signal, sizeof signal) != sizeof signal)
        return;
    struct child *child = control->child;
    if (signal.ssi_signo == SIGCHLD) {
        bool has_child = child->pid > 0;
        child_collect(child, false);
        control->is_asked_to_end |= has_child && child->pid == 0;
    } else if (child->pid > 0 && child->start_pipe < 0) {
        /*
         * Pass the signal on to the command, unless it came from the terminal and has reached it.
         */
        if (signal.ssi_code != SI_KERNEL)
            kill(child->pid, (int)signal.ssi_signo);
    } else {
        control->is_asked_to_end = true;
    }
}

static int poll_until(struct pollfd *watched, nfds_t count, int64_t until)
{
    int64_t left = CLAMP(until - g_get_monotonic_time(), 0, G_USEC_PER_SEC);
    struct timespec timeout = {left / G_USEC_PER_SEC,
                               left % G_USEC_PER_SEC * NANOSECONDS_PER_MICROSECOND};
    return ppoll(watched, count, &timeout, NULL);
}

static void give_up_if_silent(struct perf_control *control, bool has_heard)
{
    int64_t now = g_get_monotonic_time();
    if (has_heard || !control->is_asked_to_end || control->give_up_at == 0)
        control->give_up_at = now + SILENCE_TIMEOUT_US;
    control->has_ended |= now > control->give_up_at;
}

/* Waits for one event, or until the time, and handles whatever is ready. */
static void step(struct perf_control *control, int64_t until)
{
    enum {
        OUTPUT,
        ACKS,
        MESSAGES,
        SIGNALS,
        DAEMON
    };
    struct pollfd watched[] = {
        [OUTPUT] = {.fd = control->reader->fd, .events = POLLIN},
        [ACKS] = {.fd = control->perf->acks, .events = POLLIN},
        [MESSAGES] = {.fd = control->perf->messages, .events = POLLIN},
        [SIGNALS] = {.fd = control->signals, .events = POLLIN},
        [DAEMON] = {.fd = auxtrace_socket(control->feed->agent), .events = POLLRDHUP},
    };
    bool has_record = has_buffered_record(control);
    poll_until(watched, G_N_ELEMENTS(watched), has_record ? 0 : until);
    if (watched[ACKS].revents && perf_process_read_ack(control->perf))
        control->awaits_ack = false;
    if (watched[MESSAGES].revents)
        perf_process_read_messages(control->perf);
    if (watched[SIGNALS].revents)
        read_signal(control);
    if (watched[DAEMON].revents) {
        g_set_error(&control->error, CONNECTION_ERROR, CONNECTION_ERROR_LOST,
                    "the daemon closed the connection");
        control->has_ended = true;
    } else if (has_record || watched[OUTPUT].revents) {
        read_records(control);
    }
    give_up_if_silent(control, has_record || watched[OUTPUT].revents);
}

bool perf_control_wait(struct perf_control *control, int64_t until, uint64_t bytes, bool sends)
{
    const struct perf_records *records = recording_of(control)->records;
    uint64_t before = perf_records_kept_bytes(records);
    while (!control->has_ended && !control->is_asked_to_end && g_get_monotonic_time() < until &&
           perf_records_kept_bytes(records) - before < bytes) {
        step(control, until);
        if (sends)
            perf_control_send(control);
    }
    return !control->has_ended;
}

bool perf_control_command(struct perf_control *control, const char *command)
{
    if (!control->has_ended)
        perf_process_send(control->perf, command);
    control->awaits_ack = true;
    while (!control->has_ended && control->awaits_ack)
        step(control, INT64_MAX);
    /* If perf may not trace the kernel, it traces only user code and renames the event. */
    if (!control->has_ended && control->perf->lacks_event) {
        g_set_error(&control->error, G_FILE_ERROR, G_FILE_ERROR_PERM,
                    "no permission to trace the kernel: run as root, or sysctl "
                    "kernel.perf_event_paranoid=1, or give --user");
        control->has_ended = true;
    }
    return !control->has_ended;
}

/*
 * perf empties all its ring buffers between two commands, so after a ping their trace is in the
 * pipe.
 */
bool perf_control_catch_up(struct perf_control *control)
{
    /* The clocks can drift, so an estimate of their offset is kept for only two calls. */
    control->clock_offsets[1] = control->clock_offsets[0];
    control->clock_offsets[0] = UNKNOWN_OFFSET;
    if (!perf_control_command(control, "ping"))
        return false;
    const struct pipe_reader *reader = control->reader;
    int in_pipe = 0;
    ioctl(reader->fd, FIONREAD, &in_pipe);
    uint64_t end = reader->offset + (reader->end - reader->start) + (unsigned)in_pipe;
    while (!control->has_ended && perf_records_next_offset(recording_of(control)->records) < end)
        read_records(control);
    return !control->has_ended;
}

void perf_control_end(struct perf_control *control)
{
    if (!control->has_ended)
        perf_process_send(control->perf, "stop");
    while (!control->has_ended) {
        step(control, INT64_MAX);
        perf_control_send(control);
    }
    give_back_signals(control->signals);
}
