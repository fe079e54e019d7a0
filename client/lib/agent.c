/*
 * Implements auxtrace.h. Sideband records and stack samples are many and small, so each kind is
 * collected in a pending call. That call is sent when it is full, or before anything that must
 * follow it.
 */
#include "client/lib/auxtrace.h"

#include <errno.h>
#include <fcntl.h>

#include "client/lib/encode.h"
#include "client/lib/gather.h"
#include "client/lib/saved.h"
#include "client/lib/transfer.h"
#include "proto/wire.h"

/* A pending call is sent once it has BATCH_BYTES of JSON. The other two are for estimating that. */
enum {
    BATCH_BYTES = 256000,
    RECORD_BYTES = 256,
    FRAME_BYTES = 24,
};

struct pending_call {
    const char *method;
    const char *parameter;
    json_t *items;
    size_t bytes;
};

struct auxtrace_agent {
    struct connection *connection;
    bool is_open;
    json_int_t id;
    bool base64;
    struct pending_call sideband;
    struct pending_call stack_samples;
    struct gather gather;
    GError *error;
    char *status;
};

struct auxtrace_agent *auxtrace_agent_new(void)
{
    struct auxtrace_agent *agent = g_new0(struct auxtrace_agent, 1);
    agent->sideband = (struct pending_call){"AddSideband", "records", json_array(), 0};
    agent->stack_samples = (struct pending_call){"AddStackSamples", "samples", json_array(), 0};
    return agent;
}

void auxtrace_agent_free(struct auxtrace_agent *agent)
{
    if (!agent)
        return;
    connection_free(agent->connection);
    gather_drop(&agent->gather);
    json_decref(agent->sideband.items);
    json_decref(agent->stack_samples.items);
    g_clear_error(&agent->error);
    free(agent->status);
    g_free(agent);
}

const char *auxtrace_message(const struct auxtrace_agent *agent)
{
    return agent->error ? agent->error->message : "no call has failed";
}

const char *auxtrace_status(const struct auxtrace_agent *agent)
{
    return agent->status;
}

int auxtrace_socket(const struct auxtrace_agent *agent)
{
    return agent->connection ? connection_socket(agent->connection) : -1;
}

static GError **new_error(struct auxtrace_agent *agent)
{
    g_clear_error(&agent->error);
    return &agent->error;
}

static bool refuse(struct auxtrace_agent *agent, const char *cause)
{
    g_set_error_literal(new_error(agent), CONNECTION_ERROR, CONNECTION_ERROR_REFUSED, cause);
    return false;
}

static void drop_batch(struct pending_call *batch)
{
    json_array_clear(batch->items);
    batch->bytes = 0;
}

static void hang_up(struct auxtrace_agent *agent)
{
    connection_free(g_steal_pointer(&agent->connection));
    gather_drop(&agent->gather);
    drop_batch(&agent->sideband);
    drop_batch(&agent->stack_samples);
    agent->is_open = false;
}

#define SAME_NUMBER(name) _Static_assert((int)CONNECTION_ERROR_##name == AUXTRACE_##name, #name)
SAME_NUMBER(LOST);
SAME_NUMBER(PROTOCOL);
SAME_NUMBER(BAD_INPUT);
SAME_NUMBER(LIMIT);
SAME_NUMBER(NO_SUCH_IMAGE);
SAME_NUMBER(REFUSED);

static enum auxtrace_result result_of(struct auxtrace_agent *agent, bool succeeded)
{
    if (succeeded)
        return AUXTRACE_OK;
    if (agent->error->domain != CONNECTION_ERROR)
        return AUXTRACE_UNREACHABLE;
    int code = agent->error->code;
    if (code == CONNECTION_ERROR_LOST || code == CONNECTION_ERROR_PROTOCOL)
        hang_up(agent);
    return code < 0 ? AUXTRACE_REFUSED : (enum auxtrace_result)code;
}

enum auxtrace_result auxtrace_connect(struct auxtrace_agent *agent, const char *socket_path)
{
    hang_up(agent);
    agent->connection =
        connection_open(socket_path ? socket_path : connection_default_path(), new_error(agent));
    return result_of(agent, agent->connection);
}

enum auxtrace_result auxtrace_use_socket(struct auxtrace_agent *agent, int socket_fd)
{
    int duplicate = fcntl(socket_fd, F_DUPFD_CLOEXEC, 0);
    int cause = errno;
    hang_up(agent);
    if (duplicate >= 0)
        agent->connection = connection_new(duplicate);
    else
        g_set_error(new_error(agent), G_FILE_ERROR, g_file_error_from_errno(cause),
                    "cannot use descriptor %d: %s", socket_fd, g_strerror(cause));
    return result_of(agent, agent->connection);
}

static bool check_open(struct auxtrace_agent *agent)
{
    return agent->is_open || refuse(agent, "the agent has no open capture");
}

static bool call_with_bytes(struct auxtrace_agent *agent, const char *method, json_t *parameters,
                            const struct transfer_field *fields, size_t count)
{
    json_object_set_new(parameters, "id", json_integer(agent->id));
    return check_open(agent) && transfer_call(agent->connection, method, parameters, fields, count,
                                              &agent->base64, new_error(agent));
}

/* Takes ownership of the value. */
static bool call_with(struct auxtrace_agent *agent, const char *method, const char *parameter,
                      json_t *value)
{
    g_autoptr(json_t) parameters = json_pack("{s:o}", parameter, value);
    return call_with_bytes(agent, method, parameters, NULL, 0);
}

static bool flush_batch(struct auxtrace_agent *agent, struct pending_call *batch)
{
    json_t *items = batch->items;
    if (json_array_size(items) == 0)
        return true;
    batch->items = json_array();
    batch->bytes = 0;
    return call_with(agent, batch->method, batch->parameter, items);
}

static bool flush(struct auxtrace_agent *agent)
{
    return flush_batch(agent, &agent->sideband) && flush_batch(agent, &agent->stack_samples) &&
           gather_send(&agent->gather, agent->connection, agent->id, new_error(agent));
}

void agent_allow_gathering(struct auxtrace_agent *agent)
{
    agent->gather.is_allowed = true;
}

bool agent_has_gathered(const struct auxtrace_agent *agent)
{
    return agent->gather.buffers != NULL;
}

enum auxtrace_result agent_flush(struct auxtrace_agent *agent)
{
    return result_of(agent, flush(agent));
}

/* Takes ownership of the item. */
static bool add_to_batch(struct auxtrace_agent *agent, struct pending_call *batch, json_t *item,
                         size_t payload_bytes)
{
    g_autoptr(json_t) taken = item;
    if (!check_open(agent))
        return false;
    json_array_append(batch->items, taken);
    batch->bytes += RECORD_BYTES + payload_bytes;
    return batch->bytes < BATCH_BYTES || flush_batch(agent, batch);
}

/* Takes ownership of the further parameters, which may be NULL. */
static bool open_capture(struct auxtrace_agent *agent, const struct auxtrace_capture *capture,
                         json_t *further)
{
    g_autoptr(json_t) taken = further;
    if (!agent->connection)
        return refuse(agent, "the agent is not connected");
    if (agent->is_open)
        return refuse(agent, "the agent has an open capture already");
    g_autoptr(json_t) parameters = encode_capture(capture);
    json_object_update(parameters, taken);
    g_autoptr(json_t) reply =
        connection_call(agent->connection, "OpenCapture", parameters, new_error(agent));
    agent->id = json_integer_value(json_object_get(reply, "id"));
    agent->base64 = capture->base64;
    agent->is_open = reply != NULL;
    return agent->is_open;
}

enum auxtrace_result auxtrace_open(struct auxtrace_agent *agent,
                                   const struct auxtrace_capture *capture)
{
    return result_of(agent, open_capture(agent, capture, NULL));
}

enum auxtrace_result auxtrace_open_keep_only(struct auxtrace_agent *agent,
                                             const struct auxtrace_capture *capture)
{
    return result_of(agent, open_capture(agent, capture, json_pack("{sb}", "keep_only", true)));
}

enum auxtrace_result agent_open_saved(struct auxtrace_agent *agent,
                                      const struct auxtrace_capture *capture, uint32_t version)
{
    return result_of(agent, open_capture(agent, capture,
                                         json_pack("{sI}", "saved_version", (json_int_t)version)));
}

enum auxtrace_result agent_add_saved(struct auxtrace_agent *agent, json_t *part,
                                     struct auxtrace_bytes data)
{
    g_autoptr(json_t) parameters = json_pack("{sO* sb}", "part", part, "last", part == NULL);
    const struct transfer_field field = {"data", data};
    return result_of(agent, call_with_bytes(agent, "AddSaved", parameters, &field, part != NULL));
}

enum auxtrace_result auxtrace_add_units(struct auxtrace_agent *agent,
                                        const struct auxtrace_unit *units, size_t count)
{
    g_autoptr(json_t) list = json_array();
    for (size_t i = 0; i < count; i++) {
        if ((unsigned)units[i].protocol > AUXTRACE_ETE)
            return result_of(agent, refuse(agent, "a unit's protocol is unknown"));
        if (units[i].register_count > AUXTRACE_MAX_REGISTERS)
            return result_of(agent, refuse(agent, "a unit's register_count is too high"));
        json_array_append_new(list, encode_unit(&units[i]));
    }
    return result_of(agent, call_with(agent, "AddUnits", "units", g_steal_pointer(&list)));
}

enum auxtrace_result auxtrace_add_sideband(struct auxtrace_agent *agent,
                                           const struct auxtrace_sideband *record)
{
    if ((unsigned)record->type > AUXTRACE_SERVICE)
        return result_of(agent, refuse(agent, "the record's type is unknown"));
    size_t payload = record->type == AUXTRACE_POKE ? record->poke.size : 0;
    return result_of(agent,
                     add_to_batch(agent, &agent->sideband, encode_sideband(record), payload));
}

enum auxtrace_result auxtrace_add_stack_sample(struct auxtrace_agent *agent,
                                               const struct auxtrace_stack_sample *sample)
{
    return result_of(agent, add_to_batch(agent, &agent->stack_samples, encode_stack_sample(sample),
                                         sample->stack_size + sample->depth * FRAME_BYTES));
}

static bool add_image(struct auxtrace_agent *agent, const struct auxtrace_image *image)
{
    g_autoptr(json_t) parameters = encode_image(image);
    if (image->key) {
        if (call_with_bytes(agent, "AddImage", parameters, NULL, 0))
            return true;
        if (image->bytes.size == 0 ||
            !g_error_matches(agent->error, CONNECTION_ERROR, CONNECTION_ERROR_NO_SUCH_IMAGE))
            return false;
    }
    if (image->symbol_count > 0)
        json_object_set_new(parameters, "symbols",
                            encode_symbols(image->symbols, image->symbol_count));
    const struct transfer_field fields[] = {{"bytes", image->bytes}, {"debug", image->debug}};
    return call_with_bytes(agent, "AddImage", parameters, fields, image->debug.size > 0 ? 2 : 1);
}

enum auxtrace_result auxtrace_add_image(struct auxtrace_agent *agent,
                                        const struct auxtrace_image *image)
{
    return result_of(agent, add_image(agent, image));
}

enum auxtrace_result auxtrace_renew_image(struct auxtrace_agent *agent, const char *path,
                                          const char *build_id)
{
    g_autoptr(json_t) parameters = encode_image_name(path, build_id);
    return result_of(agent, call_with_bytes(agent, "RenewImage", parameters, NULL, 0));
}

enum auxtrace_result auxtrace_add_aux(struct auxtrace_agent *agent, const struct auxtrace_aux *aux)
{
    g_autoptr(json_t) parameters = encode_aux(aux);
    if (agent->is_open && !agent->base64 && gather_add(&agent->gather, parameters, aux->bytes))
        return result_of(agent, !gather_is_full(&agent->gather) || flush(agent));
    const struct transfer_field field = {"bytes", aux->bytes};
    return result_of(agent,
                     flush(agent) && call_with_bytes(agent, "AddAux", parameters, &field, 1));
}

enum auxtrace_result auxtrace_set_all_watermarks(struct auxtrace_agent *agent,
                                                 struct auxtrace_watermarks watermarks,
                                                 const struct auxtrace_cpu_watermark *cpus,
                                                 size_t cpu_count)
{
    return result_of(agent,
                     flush(agent) && call_with(agent, "SetWatermarks", "watermarks",
                                               encode_watermarks(watermarks, cpus, cpu_count)));
}

enum auxtrace_result auxtrace_set_watermarks(struct auxtrace_agent *agent,
                                             struct auxtrace_watermarks watermarks)
{
    return auxtrace_set_all_watermarks(agent, watermarks, NULL, 0);
}

enum auxtrace_result auxtrace_set_cpu_watermark(struct auxtrace_agent *agent, int32_t cpu,
                                                int64_t trace)
{
    struct auxtrace_cpu_watermark own = {cpu, trace};
    return result_of(agent,
                     (!agent->gather.buffers || flush(agent)) &&
                         call_with(agent, "SetWatermarks", "watermarks",
                                   encode_watermarks((struct auxtrace_watermarks){0}, &own, 1)));
}

enum auxtrace_result auxtrace_set_traced_time(struct auxtrace_agent *agent, int64_t traced,
                                              int64_t elapsed, int64_t *cpu_time)
{
    if (!check_open(agent))
        return result_of(agent, false);
    g_autoptr(json_t) parameters = json_pack("{s:I, s:I, s:I}", "id", agent->id, "traced",
                                             (json_int_t)traced, "elapsed", (json_int_t)elapsed);
    g_autoptr(json_t) reply =
        connection_call(agent->connection, "SetTracedTime", parameters, new_error(agent));
    if (reply)
        *cpu_time = json_integer_value(json_object_get(reply, "cpu_time"));
    return result_of(agent, reply);
}

enum auxtrace_result auxtrace_poll_snapshots(struct auxtrace_agent *agent, int64_t taken,
                                             int64_t *wanted)
{
    if (!check_open(agent) || !flush(agent))
        return result_of(agent, false);
    g_autoptr(json_t) parameters =
        json_pack("{s:I, s:I}", "id", agent->id, "taken", (json_int_t)taken);
    g_autoptr(json_t) reply =
        connection_call(agent->connection, "PollSnapshots", parameters, new_error(agent));
    if (reply)
        *wanted = json_integer_value(json_object_get(reply, "wanted"));
    return result_of(agent, reply);
}

static bool close_capture(struct auxtrace_agent *agent)
{
    if (!check_open(agent) || !flush(agent))
        return false;
    g_autoptr(json_t) parameters = json_pack("{s:I}", "id", agent->id);
    g_autoptr(json_t) reply =
        connection_call(agent->connection, "CloseCapture", parameters, new_error(agent));
    if (!reply)
        return false;
    agent->is_open = false;
    free(agent->status);
    agent->status = json_dumps(json_object_get(reply, "status"), JSON_COMPACT);
    if (!agent->status)
        g_set_error(new_error(agent), CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL,
                    "the daemon closed the capture without giving its status");
    return agent->status != NULL;
}

enum auxtrace_result auxtrace_set_wall_clock(struct auxtrace_agent *agent, int64_t position,
                                             int64_t time)
{
    if (!check_open(agent))
        return result_of(agent, false);
    g_autoptr(json_t) parameters = json_pack("{s:I, s:I, s:I}", "id", agent->id, "position",
                                             (json_int_t)position, "time", (json_int_t)time);
    g_autoptr(json_t) reply =
        connection_call(agent->connection, "SetWallClock", parameters, new_error(agent));
    return result_of(agent, reply);
}

enum auxtrace_result auxtrace_close(struct auxtrace_agent *agent)
{
    return result_of(agent, close_capture(agent));
}
