#include "client/input/common/feed.h"

#include "client/lib/gather.h"
#include "client/rpc/connection.h"

enum {
    PART_BYTES = 1 << 20
};

bool feed_check(const struct feed *feed, enum auxtrace_result result, GError **error)
{
    if (result != AUXTRACE_OK)
        g_set_error_literal(error, CONNECTION_ERROR, (int)result, auxtrace_message(feed->agent));
    return result == AUXTRACE_OK;
}

bool feed_units(struct feed *feed, const struct auxtrace_unit *units, size_t count, GError **error)
{
    return count == 0 || feed_check(feed, auxtrace_add_units(feed->agent, units, count), error);
}

bool feed_sideband(struct feed *feed, const struct auxtrace_sideband *record, GError **error)
{
    return feed_check(feed, auxtrace_add_sideband(feed->agent, record), error);
}

bool feed_image(struct feed *feed, const struct auxtrace_image *image, const char *source,
                enum auxtrace_result *outcome, GError **error)
{
    enum auxtrace_result result = auxtrace_add_image(feed->agent, image);
    /* The trace that is held here may be all that keeps the daemon from releasing other images. */
    if (result == AUXTRACE_LIMIT && agent_has_gathered(feed->agent)) {
        if (!feed_check(feed, agent_flush(feed->agent), error))
            return false;
        result = auxtrace_add_image(feed->agent, image);
    }
    if (outcome)
        *outcome = result;
    if (result != AUXTRACE_BAD_INPUT && result != AUXTRACE_LIMIT)
        return feed_check(feed, result, error);
    input_warn(feed->options, "not using %s: %s", source, auxtrace_message(feed->agent));
    return true;
}

bool feed_renew_image(struct feed *feed, const char *path, const char *build_id, bool *has_image,
                      GError **error)
{
    if (feed->options->daemon_is_private)
        return true;
    enum auxtrace_result result = auxtrace_renew_image(feed->agent, path, build_id);
    *has_image = result == AUXTRACE_OK;
    return result == AUXTRACE_NO_SUCH_IMAGE || feed_check(feed, result, error);
}

bool feed_trace(struct feed *feed, const struct auxtrace_aux *aux,
                const struct auxtrace_bytes *spans, size_t span_count, GError **error)
{
    uint64_t unsent = 0;
    for (size_t i = 0; i < span_count; i++)
        unsent += spans[i].size;
    if (unsent == 0)
        return feed_check(feed, auxtrace_add_aux(feed->agent, aux), error);

    struct auxtrace_aux part = *aux;
    for (size_t i = 0; i < span_count; i++) {
        for (uint64_t done = 0; done < spans[i].size; done += PART_BYTES) {
            part.bytes = spans[i];
            part.bytes.offset += done;
            part.bytes.size = MIN(spans[i].size - done, PART_BYTES);
            unsent -= part.bytes.size;
            part.partial = unsent > 0;
            part.watermarks.trace = part.partial ? 0 : aux->watermarks.trace;
            if (!feed_check(feed, auxtrace_add_aux(feed->agent, &part), error))
                return false;
            part.lost_before = false;
            feed->sent_bytes += part.bytes.size;
            feed->options->progress(feed->sent_bytes, feed->total_bytes, feed->options->user_data);
        }
    }
    return true;
}
