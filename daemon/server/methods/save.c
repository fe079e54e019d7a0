/* SaveCapture: sends a client the parts of a clip, with the code that its trace reaches. */
#include "daemon/base/fault.h"
#include "daemon/capture/status.h"
#include "daemon/render/saved_writer.h"
#include "daemon/saved/images.h"
#include "daemon/saved/install.h"
#include "daemon/server/methods/cutting.h"

#include <inttypes.h>

struct save {
    struct call *call; /* NULL if the caller has gone while the clip is being decoded */
    struct mailbox *mailbox;
    struct clip *clip;
    GPtrArray *dsos;
    json_t *status;
    GError *error;
    struct saved_writer writer;
    bool is_written;
};

static void free_save(struct save *save)
{
    saved_writer_clear(&save->writer);
    clip_release(save->clip);
    g_ptr_array_unref(save->dsos);
    json_decref(save->status);
    g_clear_error(&save->error);
    g_free(save);
}

static void conclude(struct call *call, GError *error)
{
    free_save(call->user_data);
    call_conclude(call, error);
}

static void on_hang_up(struct call *call)
{
    conclude(call, NULL);
}

static void on_tick(struct call *call)
{
    uint64_t limit = call->peer->host->config->stall;
    if (limit > 0 && (uint64_t)send_queue_stalled_for(call->peer->send_queue) / 1000 >= limit)
        conclude(call, g_error_new(FAULT, FAULT_LIMIT_EXCEEDED,
                                   "nothing was read for [times] stall = %" PRIu64 " ms", limit));
}

static bool write_part(struct call *call, GError **error)
{
    struct save *save = call->user_data;
    struct json_writer reply = call_begin_written_part();
    save->is_written = !saved_writer_add_part(&save->writer, &reply);
    if (!save->is_written)
        return call_prepare_written_reply(call, &reply, call_reply_room(call), error);
    json_writer_clear(&reply);
    call_prepare_reply(call, json_pack("{sO}", "status", save->status));
    return true;
}

static void send_part(struct call *call, GError *error);

static void on_all_sent(struct call *call)
{
    call_on_worker(call, write_part, send_part);
}

static void await_sending(struct call *call)
{
    call->on_hang_up = on_hang_up;
    call->on_tick = on_tick;
    call->on_all_sent = on_all_sent;
}

static void send_part(struct call *call, GError *error)
{
    if (error || ((struct save *)call->user_data)->is_written) {
        conclude(call, error);
        return;
    }
    call_continue(call, NULL);
    await_sending(call);
}

static json_t *describe_head(const struct clip *clip)
{
    struct capture_setup setup = {0};
    clip_describe(clip, &setup);
    struct capture_state state = clip_state(clip);
    int64_t position = 0;
    int64_t time = 0;
    json_t *wall_clock =
        wall_clock_read(&state.wall_clock, &position, &time)
            ? json_pack("{sI sI}", "position", (json_int_t)position, "time", (json_int_t)time)
            : NULL;
    return json_pack("{s{si ss so sb so*}}", "head", "version", SAVED_VERSION, "capture",
                     setup.clip_of, "labels", json_deep_copy(setup.labels), "timed",
                     setup.store.timed, "wall_clock", wall_clock);
}

static void begin_sending(void *user_data)
{
    struct save *save = user_data;
    if (!save->call) {
        free_save(save);
    } else if (save->error) {
        conclude(save->call, g_steal_pointer(&save->error));
    } else {
        call_continue(save->call, describe_head(save->clip));
        on_all_sent(save->call);
    }
}

/* Only decoding shows which code the trace reaches. No other call has the clip, so it may grow. */
static void on_decoded(void *user_data, struct capture *capture, GError *error)
{
    struct save *save = user_data;
    save->error = error;
    if (capture) {
        struct excerpt *excerpt = clip_excerpt(save->clip, NULL);
        g_autofree bool *is_reached = excerpt_find_reached(excerpt, save->dsos);
        saved_images_write(excerpt, is_reached, &save->error);
        save->writer.excerpt = excerpt;
        save->status = capture_status(capture);
        capture_release(capture);
    }
    mailbox_post(save->mailbox, begin_sending, save);
}

static void on_early_hang_up(struct call *call)
{
    ((struct save *)call->user_data)->call = NULL;
    call_reply(call, NULL);
}

static void decode_clip(struct call *call, struct capture_list *captures, struct clip *clip)
{
    const struct capture_setup *source = capture_settings(cutting_source(call));
    struct capture_setup setup = {.id = source->id, .name = source->name};
    capture_list_configure(captures, &call->peer->identity, &setup);
    setup.on_freed = NULL;

    struct save *save = call->user_data = g_new(struct save, 1);
    *save = (struct save){call, call->peer->host->mailbox, clip, .dsos = g_ptr_array_new()};
    call->on_hang_up = on_early_hang_up;
    call->on_hurry = NULL;
    clip_decode(clip, setup, save->dsos, on_decoded, save);
}

bool method_save_capture(struct capture_list *captures, struct call *call, struct fields *fields)
{
    return cutting_start(captures, call, fields, decode_clip);
}
