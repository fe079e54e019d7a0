/* A running `perf record`, its control protocol and its messages. Not thread-safe. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct perf_process {
    GPid pid;         /* 0 once it has been waited for */
    int output;       /* the recording; its user closes it */
    bool lacks_event; /* perf did not know an event that a command named */
    bool has_closed_output;
    int control;
    int acks;
    int messages; /* its standard error, or -1 after the end of that */
    GString *partial_line;
    GQueue last_lines;
};

/* perf gets its own process group, so that Ctrl-C does not reach it. It gets SIGTERM if we die. */
struct perf_process *perf_process_start(char **arguments, GError **error);

/* Kills it if it still runs. */
void perf_process_free(struct perf_process *perf);
typedef struct perf_process PerfProcess;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PerfProcess, perf_process_free)

/*
 * perf acknowledges each command once it has carried it out. There is no error here if perf has
 * died, as its output will end.
 */
void perf_process_send(struct perf_process *perf, const char *command);

/*
 * Waits until its output can be read, and reads its messages meanwhile. This is a pipe reader's
 * `wait`, whose `user_data` is the struct perf_process.
 */
bool perf_process_await_output(int output, void *user_data);

/* Call these when the descriptor is readable. The first returns whether an answer has come. */
bool perf_process_read_ack(struct perf_process *perf);
void perf_process_read_messages(struct perf_process *perf);

/*
 * Waits for it to end, and kills it if that takes long. Fails with the cause and perf's last
 * messages, unless `may_end` is set and it exited with status 0.
 */
bool perf_process_finish(struct perf_process *perf, bool may_end, GError **error);
