#include "daemon/capture/changes.h"

void capture_skip_changes(struct capture *capture, uint64_t bookmark, const struct filter *filter)
{
    g_autoptr(PassReport) report = pass_report_new(capture_pass(capture));
    for (guint i = 0; i < report->threads->len; i++) {
        const struct listed_thread *row = &g_array_index(report->threads, struct listed_thread, i);
        if (filter_takes_thread(filter, row->thread, row->names.comm))
            thread_profile_free(thread_queue_copy_changes(row->queue, bookmark, false));
    }
}

/* No thread is merged while there is a report, so none can carry the bookmark past this loop. */
void capture_drop_bookmark(struct capture *capture, uint64_t bookmark)
{
    g_autoptr(PassReport) report = pass_report_new(capture_pass(capture));
    for (guint i = 0; i < report->threads->len; i++)
        thread_queue_drop_bookmark(g_array_index(report->threads, struct listed_thread, i).queue,
                                   bookmark);
}
