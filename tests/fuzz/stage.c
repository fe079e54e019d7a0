/* The daemon has a function of this name too, so the client's is built here under another. */
#define subscription_clear client_subscription_clear
#include "client/rpc/subscription.c" // NOLINT(bugprone-suspicious-include)

#include "tests/fuzz/stage.h"

#include "client/input/input.h"
#include "client/rpc/subscription.h"
#include "daemon/base/log.h"
#include "daemon/server/server.h"

#include <signal.h>
#include <sys/socket.h>

enum {
    CAPTURE_ID = 1,
    SAMPLES_TO_PARSE = 12,
    /* Well under what libFuzzer takes for a leak or a runaway allocation. */
    MEMORY_LIMIT = 256 << 20,
};

static void *serve(void *context)
{
    static const struct config_source source = {.workers = (char *)"1", .is_private = true};
    const struct stage *stage = context;
    struct config *config = config_load(&source, NULL);
    config->backlog = 64 << 10;
    config->user[RESOURCE_IMAGE_BYTES] = config->user[RESOURCE_BLOCK_BYTES] = MEMORY_LIMIT;
    g_assert_true(server_run(config, &source, stage->daemon_fds, 2, NULL));
    return NULL;
}

static int connect_pair(int *other_end)
{
    int ends[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    *other_end = ends[1];
    return ends[0];
}

void stage_start(struct stage *stage)
{
    (void)signal(SIGPIPE, SIG_IGN);
    log_set_threshold(LOG_CRIT);
    json_object_seed(1);
    *stage = (struct stage){0};
    stage->agent_fd = connect_pair(&stage->daemon_fds[0]);
    stage->agent = connection_new(stage->agent_fd);
    stage->viewer = connection_new(connect_pair(&stage->daemon_fds[1]));
    g_assert_cmpint(pthread_create(&stage->thread, NULL, serve, stage), ==, 0);
}

void stage_stop(struct stage *stage)
{
    connection_free(stage->agent);
    subscription_clear(&stage->subscription);
    connection_free(stage->viewer);
    pthread_join(stage->thread, NULL);
}

json_t *stage_ask(struct stage *stage, const char *method, json_t *parameters)
{
    g_autoptr(json_t) owned = parameters;
    g_assert_nonnull(owned);
    g_autoptr(GError) error = NULL;
    json_t *reply = connection_call(stage->agent, method, owned, &error);
    g_assert_false(g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_LOST));
    g_assert_false(g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL));
    return reply;
}

bool stage_feed(struct stage *stage, const char *method, json_t *parameters)
{
    json_object_set_new(parameters, "id", json_integer(CAPTURE_ID));
    g_autoptr(json_t) reply = stage_ask(stage, method, parameters);
    return reply != NULL;
}

static json_t *every_name(void)
{
    return json_pack("{sb sb sb sb}", "srcline", true, "inline", true, "insn", true, "disasm",
                     true);
}

void stage_open(struct stage *stage, bool has_clock)
{
    g_autoptr(json_t) wishes = json_pack("{ss ss sb so}", "capture", STAGE_CAPTURE, "itrace",
                                         "bi7g4l2", "calls", true, "naming", every_name());
    g_assert_true(
        subscription_start(&stage->subscription, stage->viewer, "Subscribe", wishes, NULL));
    json_t *clock =
        has_clock ? json_pack("{ss ss ss}", "shift", "0x0", "mult", "0x1", "zero", "0x0") : NULL;
    g_autoptr(json_t) reply = stage_ask(
        stage, "OpenCapture", json_pack("{ss so?}", "name", STAGE_CAPTURE, "clock", clock));
    g_assert_cmpint(json_integer_value(json_object_get(reply, "id")), ==, CAPTURE_ID);
}

json_t *base64_of(struct span bytes)
{
    g_autofree char *text = g_base64_encode(bytes.at, bytes.size);
    return json_string(text);
}

void stage_add_unit(struct stage *stage, const struct case_unit *unit, int cpu, int trace_id)
{
    json_t *registers = json_object();
    for (size_t i = 0; i < CASE_REGISTERS; i++)
        json_object_set_new(registers, unit->registers[i].name, wire_hex(unit->registers[i].value));
    g_assert_true(stage_feed(stage, "AddUnits",
                             json_pack("{s[{ss ss si si so}]}", "units", "protocol", unit->format,
                                       "profile", unit->core_kind, "cpu", cpu, "trace_id", trace_id,
                                       "registers", registers)));
}

void stage_map(struct stage *stage, const char *path, uint64_t address, uint64_t length,
               uint64_t offset)
{
    bool is_shared = address >> 63 || !stage->maps_for_process;
    stage_feed(stage, "AddSideband",
               json_pack("{s[{ss si si ss} {ss so* ss so so so}]}", "records", "type", "comm",
                         "pid", STAGE_PID, "tid", STAGE_PID, "comm", "app", "type", "mmap", "pid",
                         is_shared ? NULL : json_integer(STAGE_PID), "path", path, "address",
                         wire_hex(address), "length", wire_hex(length), "offset",
                         wire_hex(offset)));
}

void stage_add_regions(struct stage *stage, const struct trace_case *input)
{
    for (size_t i = 0; i < CASE_REGIONS; i++) {
        const struct region *region = &input->regions[i];
        const char path[] = {(char)('0' + i), '\0'};
        if (region->code.size == 0)
            continue;
        stage_map(stage, path, region->address, region->code.size, 0);
        g_assert_true(stage_feed(stage, "AddImage",
                                 json_pack("{ss ss s{so}}", "path", path, "format", "raw", "bytes",
                                           "data", base64_of(region->code))));
    }
}

bool stage_add_aux(struct stage *stage, const char *format, struct span bytes, json_t *more)
{
    json_t *parameters = json_pack("{ss si sI s{so}}", "format", format, "cpu", 0, "position",
                                   (json_int_t)1 << 40, "bytes", "data", base64_of(bytes));
    json_object_update_new(parameters, more);
    return stage_feed(stage, "AddAux", parameters);
}

static void check_sample(struct json_span sample, void *context)
{
    size_t *count = context;
    if (++*count > SAMPLES_TO_PARSE)
        return;
    g_autoptr(json_t) parsed = json_loadb(sample.at, sample.length, JSON_REJECT_DUPLICATES, NULL);
    g_assert_nonnull(parsed);
}

static void check_bytes(json_t *status)
{
    json_int_t received = 0;
    json_int_t decoded = 0;
    json_int_t skipped = 0;
    g_assert_cmpint(json_unpack(status, "{s{sI sI sI}}", "bytes", "received", &received, "decoded",
                                &decoded, "skipped", &skipped),
                    ==, 0);
    g_assert_cmpint(received, ==, decoded + skipped);
}

static void query(struct stage *stage)
{
    json_decref(stage_ask(stage, "GetStacks", json_pack("{so}", "naming", every_name())));
    json_decref(stage_ask(stage, "GetProfile",
                          json_pack("{so s{sb sb}}", "naming", every_name(), "parts", "blocks",
                                    true, "edges", true)));
    json_decref(
        stage_ask(stage, "GetProfile",
                  json_pack("{s{sb} s{ss}}", "parts", "lines", true, "sum", "threads", "by_comm")));
    json_decref(stage_ask(stage, "GetProfile", json_pack("{s{si}}", "sum", "min_ppm", 50000)));
    json_decref(stage_ask(stage, "GetProfile", json_pack("{s{sb}}", "sum", "flat", true)));
}

json_t *stage_close(struct stage *stage)
{
    g_assert_true(stage_feed(stage, "CloseCapture", json_object()));
    g_autoptr(json_t) ending = NULL;
    size_t count = 0;
    struct sample_handlers handlers = {check_sample, .user_data = &count};
    while (!ending)
        g_assert_true(subscription_receive(&stage->subscription, &handlers, &ending, NULL));
    json_t *status = json_incref(json_object_get(ending, "status"));
    check_bytes(status);
    query(stage);
    return status;
}

static void ignore_warning(const char *message G_GNUC_UNUSED, void *context G_GNUC_UNUSED)
{
}

static void ignore_progress(uint64_t sent G_GNUC_UNUSED, uint64_t total G_GNUC_UNUSED,
                            void *context G_GNUC_UNUSED)
{
}

void stage_push(const char *path)
{
    stage_push_from_board(path, (struct board_options){0});
}

void stage_push_from_board(const char *path, struct board_options board)
{
    const char *symfs = g_getenv("AUXTRACE_FUZZ_SYMFS");
    const struct input_options options = {
        .symfs = symfs ? symfs : "/nonexistent",
        .buildid_dir = "/nonexistent",
        .board = board,
        .warn = ignore_warning,
        .progress = ignore_progress,
    };
    g_autoptr(GError) error = NULL;
    g_autoptr(Input) input = input_open(path, &options, &error);
    g_assert_true(!input != !error);
    if (!input)
        return;
    struct stage stage;
    stage_start(&stage);
    g_autofree char *text = input_push(input, connection_socket(stage.agent),
                                       (struct auxtrace_capture){.name = STAGE_CAPTURE}, &error);
    g_autoptr(json_t) status = text ? json_loads(text, 0, NULL) : NULL;
    g_assert_true(!status != !error);
    if (status) {
        check_bytes(status);
        query(&stage);
    }
    stage_stop(&stage);
}
