#include "client/session/progress_line.h"

#include <glib.h>
#include <stdio.h>
#include <unistd.h>

enum {
    QUIET_MICROSECONDS = 500000,
    UPDATE_MICROSECONDS = 100000,
};

#define ERASE_LINE "\r\033[K"

struct progress_line progress_line_start(bool wanted)
{
    return (struct progress_line){
        .enabled = wanted && isatty(STDERR_FILENO),
        .next_update = g_get_monotonic_time() + QUIET_MICROSECONDS,
    };
}

void progress_line_update(struct progress_line *progress, uint64_t done_bytes, uint64_t total_bytes)
{
    int64_t now = g_get_monotonic_time();
    if (!progress->enabled || now < progress->next_update)
        return;
    g_autofree char *size = g_format_size(total_bytes > 0 ? total_bytes : done_bytes);
    if (total_bytes > 0)
        fprintf(stderr, ERASE_LINE "auxtrace: sent %d%% of %s of trace",
                (int)(100 * (double)done_bytes / (double)total_bytes), size);
    else
        fprintf(stderr, ERASE_LINE "auxtrace: sent %s of trace", size);
    progress->shown = true;
    progress->next_update = now + UPDATE_MICROSECONDS;
}

void progress_line_clear(struct progress_line *progress)
{
    if (progress->shown)
        fputs(ERASE_LINE, stderr);
    progress->shown = false;
}
