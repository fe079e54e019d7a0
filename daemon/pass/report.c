#include "daemon/pass/report.h"

#include <string.h>

static GArray *report_streams(const struct stream_queues *streams)
{
    GArray *reported = g_array_new(false, false, sizeof(struct reported_stream));
    for (guint i = 0; i < stream_queues_count(streams); i++) {
        const struct stream_queue *queue = stream_queues_at(streams, i);
        struct reported_stream stream = {queue->stream, queue->counts};
        g_array_append_val(reported, stream);
    }
    return reported;
}

static GArray *report_missing_files(const struct report_sources *sources)
{
    GArray *reported = g_array_new(false, false, sizeof(struct reported_file));
    g_autoptr(GPtrArray) missed = machine_list_missed(sources->machine);
    for (guint i = 0; i < missed->len; i++) {
        const struct missing_cost *cost =
            g_hash_table_lookup(sources->counts->missing, missed->pdata[i]);
        struct reported_file file = {missed->pdata[i], cost ? *cost : (struct missing_cost){0}};
        g_array_append_val(reported, file);
    }
    return reported;
}

struct pass_report *pass_report_gather(const struct report_sources *sources)
{
    const struct stream_queues *streams = sources->streams;
    const struct pass_settings *settings = sources->settings;
    (*sources->open_reports)++;
    struct pass_report *report = g_new(struct pass_report, 1);
    *report = (struct pass_report){
        .is_finished = sources->is_finished,
        .lacks_timestamps = streams->added_bytes > 0 && !streams->input.has_own_times,
        .bytes = {streams->input.received_bytes,
                  streams->input.framing_bytes + streams->decoded_bytes,
                  streams->input.skipped_bytes + streams->skipped_bytes},
        .samples = sample_account_read(sources->sample_account),
        .span = sources->counts->span,
        .history = history_held(sources->history),
        .has_scope = settings->has_scope,
        .range = {settings->scope.limits_time, settings->scope.time_from,
                  pass_settings_end(settings)},
        .streams = report_streams(streams),
        .missing_files = report_missing_files(sources),
        .threads = thread_queues_list(sources->threads),
        .links = thread_queues_links(sources->threads),
        .open_reports = sources->open_reports,
    };
    if (sources->began_at_checkpoint) {
        report->bytes.received = streams->added_bytes;
        report->bytes.decoded = streams->decoded_bytes;
        report->bytes.skipped = streams->skipped_bytes;
    }
    memcpy(report->gaps, sources->counts->gaps, sizeof report->gaps);
    memcpy(report->limits, sources->counts->limits, sizeof report->limits);
    return report;
}

void pass_report_free(struct pass_report *report)
{
    g_array_unref(report->streams);
    g_array_unref(report->missing_files);
    g_array_unref(report->threads);
    (*report->open_reports)--;
    g_free(report);
}
