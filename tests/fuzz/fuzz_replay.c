/*
 * Trace packets, through the decoder that the daemon chooses, replay, samples and queries. A span
 * of them is then replayed again from history, and from a saved capture.
 */
#include "tests/fuzz/stage.h"

static const json_int_t second_position = (json_int_t)2 << 40;

/* Zeros come first, so that a checkpoint is due after it. */
static void add_first_buffer(struct stage *stage, struct span trace)
{
    size_t size = STAGE_CHECKPOINT_SPACING + trace.size;
    g_autofree uint8_t *bytes = g_malloc0(size);
    if (trace.size > 0)
        memcpy(bytes + STAGE_CHECKPOINT_SPACING, trace.at, trace.size);
    g_assert_true(stage_add_aux(stage, "raw", (struct span){bytes, size}, NULL));
}

/* It begins and ends at eighths of what is held. NULL if that has no times. */
static json_t *choose_span(json_t *status, size_t choice)
{
    json_int_t from = 0;
    json_int_t to = 0;
    if (json_unpack(status, "{s{sI sI}}", "history", "from", &from, "to", &to) != 0)
        return NULL;
    json_int_t eighth = (to - from) / 8;
    json_int_t first = (json_int_t)(choice % 8);
    json_int_t spared = (json_int_t)(choice / 8 % 4);
    return json_pack("{sI sI}", "time_from", from + first * eighth, "time_to",
                     to - MIN(spared, 7 - first) * eighth);
}

/* Returns the parameters of all the replies. */
static json_t *save(struct stage *stage, json_t *span)
{
    g_autoptr(json_t) parameters = json_pack("{ss}", "capture", STAGE_CAPTURE);
    json_object_update(parameters, span);
    g_assert_true(connection_send_call(stage->agent, "SaveCapture", parameters, true, NULL));
    json_t *replies = json_array();
    for (bool continues = true; continues;) {
        size_t length = 0;
        const char *message = connection_receive(stage->agent, &length, NULL);
        g_assert_nonnull(message);
        g_autoptr(GError) error = NULL;
        json_array_append_new(replies, connection_parse_reply(message, &continues, &error));
        g_assert_no_error(error);
    }
    return replies;
}

static void insist(struct stage *stage, const char *method, json_t *parameters)
{
    g_autoptr(json_t) owned = parameters;
    g_autoptr(GError) error = NULL;
    json_decref(connection_call(stage->agent, method, owned, &error));
    g_assert_no_error(error);
}

static void load(struct stage *stage, const char *name, const json_t *replies)
{
    json_t *head = json_object_get(json_array_get(replies, 0), "head");
    g_autoptr(json_t) opened = stage_ask(stage, "OpenCapture",
                                         json_pack("{ss sO sO}", "name", name, "saved_version",
                                                   json_object_get(head, "version"), "timed",
                                                   json_object_get(head, "timed")));
    json_t *id = json_object_get(opened, "id");
    for (size_t i = 1; i + 1 < json_array_size(replies); i++) {
        const json_t *reply = json_array_get(replies, i);
        insist(stage, "AddSaved",
               json_pack("{sO sO s{sO}}", "id", id, "part", json_object_get(reply, "part"), "data",
                         "data", json_object_get(reply, "data")));
    }
    insist(stage, "AddSaved", json_pack("{sO sb}", "id", id, "last", true));
    insist(stage, "CloseCapture", json_pack("{sO}", "id", id));
}

/* The filter may be NULL. */
static json_int_t count_instructions(struct stage *stage, const char *capture, json_t *filter)
{
    g_autoptr(json_t) query = json_pack("{ss sO*}", "capture", capture, "filter", filter);
    insist(stage, "GetStacks", json_incref(query));
    insist(stage, "GetProfile", json_incref(query));
    g_autoptr(json_t) reply = stage_ask(stage, "GetStatus", json_incref(query));
    json_int_t instructions = 0;
    g_assert_cmpint(json_unpack(reply, "{s[{sI}]}", "captures", "instructions", &instructions), ==,
                    0);
    return instructions;
}

static void check_span(struct stage *stage, json_t *span)
{
    json_int_t instructions = count_instructions(stage, STAGE_CAPTURE, span);
    g_autoptr(json_t) replies = save(stage, span);
    load(stage, "saved", replies);
    g_assert_cmpint(count_instructions(stage, "saved", NULL), ==, instructions);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trace_case input = trace_case_read((struct span){data, size});
    struct stage stage;
    stage_start(&stage);
    stage_open(&stage, input.has_clock);
    stage_add_unit(&stage, &input.unit, 0, CASE_TRACE_ID);
    stage_add_regions(&stage, &input);
    /* Two buffers, so that a thread's stack has to live through a gap. */
    add_first_buffer(&stage, span_take(&input.trace, input.cut));
    g_assert_true(
        stage_add_aux(&stage, "raw", input.trace, json_pack("{sI}", "position", second_position)));
    g_autoptr(json_t) status = stage_close(&stage);
    g_autoptr(json_t) span = choose_span(status, size);
    if (span)
        check_span(&stage, span);
    stage_stop(&stage);
    return 0;
}
