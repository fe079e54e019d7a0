#include "client/base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/time.h>
#include <unistd.h>

#include "client/base/decimal.h"
#include "client/base/terminal.h"

enum {
    PROGRESS_MICROSECONDS = 100000,
    /* The most that Linux allows by default. */
    BULK_PIPE_BYTES = 1 << 20,
};

struct output *output_new(int fd)
{
    struct output *output = g_new0(struct output, 1);
    output->fd = fd;
    output->is_terminal = isatty(fd);
    return output;
}

static void on_alarm(int number G_GNUC_UNUSED)
{
}

/*
 * Starts a repeating timer, or stops it if given 0. The timer's signal makes a blocked write return
 * what it has written so far, so that progress can be reported.
 */
static void interrupt_every(suseconds_t microseconds)
{
    static bool is_caught;
    if (!is_caught)
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART},
                  NULL);
    is_caught = true;
    struct timeval period = {.tv_usec = microseconds};
    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
}

/*
 * Waits until a write would not block. A pipe becomes writable only once a whole page has been read
 * from it, so slower progress shows only in its count of unread bytes.
 */
static void await_room(const struct output *output)
{
    int earlier = -1;
    for (int unread = 0; poll(&(struct pollfd){.fd = output->fd, .events = POLLOUT}, 1,
                              PROGRESS_MICROSECONDS / 1000) <= 0;
         earlier = unread) {
        if (ioctl(output->fd, FIONREAD, &unread) == 0 && unread < earlier)
            output->on_progress(output->user_data);
    }
}

static void write_all(struct output *output, const char *bytes, size_t length)
{
    bool reports_progress = output->on_progress && length > 0;
    if (reports_progress)
        interrupt_every(PROGRESS_MICROSECONDS);
    for (size_t done = 0; done < length && !output->failure;) {
        if (reports_progress)
            await_room(output);
        ssize_t written = write(output->fd, bytes + done, length - done);
        if (written >= 0)
            done += written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = output->fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            output->failure = errno;
        if (written > 0 && reports_progress)
            output->on_progress(output->user_data);
    }
    if (reports_progress)
        interrupt_every(0);
}

bool output_flush(struct output *output)
{
    write_all(output, output->buffer, output->used);
    output->used = 0;
    return !output->failure;
}

/* A pipe of the usual size makes its two ends wake each other for every 64 KiB. */
static void widen_pipe(int fd)
{
    int size = fcntl(fd, F_GETPIPE_SZ);
    if (size > 0 && size < BULK_PIPE_BYTES)
        fcntl(fd, F_SETPIPE_SZ, BULK_PIPE_BYTES);
}

void output_bulk(struct output *output, const char *bytes, size_t length)
{
    if (!output->has_had_bulk)
        widen_pipe(output->fd);
    output->has_had_bulk = true;
    output_flush(output);
    write_all(output, bytes, length);
}

void output_decimal(struct output *output, int64_t value)
{
    char digits[DECIMAL_MAX_LENGTH];
    char *end = digits + sizeof digits;
    const char *first = decimal_format(end, value);
    output_bytes(output, first, end - first);
}

void output_padding(struct output *output, size_t length, size_t width)
{
    static const char spaces[] = "                                ";
    g_assert(width < sizeof spaces);
    if (length < width)
        output_bytes(output, spaces, width - length);
}

void output_printf(struct output *output, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    output_text(output, text);
}

void output_name(struct output *output, const char *name)
{
    g_autofree char *escaped = terminal_escape(name, strlen(name));
    output_text(output, escaped);
}

static void write_without_controls(struct output *output, const char *json, size_t length)
{
    const unsigned char *bytes = (const unsigned char *)json;
    for (size_t i = 0; i < length; i++) {
        bool is_c1 = bytes[i] == 0xc2 && i + 1 < length && bytes[i + 1] < 0xa0;
        if (is_c1)
            i++;
        if (is_c1 || bytes[i] == 0x7f)
            output_printf(output, "\\u%04x", bytes[i]);
        else
            output_bytes(output, json + i, 1);
    }
}

void output_json_text(struct output *output, const char *json, size_t length)
{
    (output->is_terminal ? write_without_controls : output_bytes)(output, json, length);
}

void output_json_line(struct output *output, const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    write_without_controls(output, text, strlen(text));
    output_text(output, "\n");
    free(text);
}
