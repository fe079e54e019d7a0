/*
 * Text that the client takes for the daemon's JSON. The scanner must agree with jansson where that
 * accepts the text, and the readers of samples and profiles must survive any text.
 */
#include "client/profile/merger.h"
#include "client/rpc/subscription.h"
#include "client/samples/sample_fields.h"
#include "client/samples/sample_json.h"
#include "client/samples/sample_text.h"
#include "tests/fuzz/harness.h"
#include "tests/unit/scanner_oracle.h"

#include <sys/socket.h>
#include <unistd.h>

static void print_sample(struct json_span sample, void *user_data)
{
    struct output *output = user_data;
    if (sample_is_gap(sample))
        output_text(output, "gap");
    sample_text_write(output, sample, FIELDS_ALL | FIELD_SRCLINE);
    sample_json_write(output, sample, FIELD_IP | FIELD_SYM);
    output->used = 0;
}

static void read_profile(struct json_span text)
{
    g_autoptr(RawProfile) raw = raw_profile_new(text);
    g_autoptr(ProfileMerger) merger = profile_merger_new();
    if (raw && profile_merger_add(merger, raw, NULL))
        profile_free(profile_merger_finish(g_steal_pointer(&merger)));
}

static void walk_threads(const struct reply *reply)
{
    g_autoptr(GPtrArray) profiles = raw_profiles_within_reply(reply, NULL);
    g_autoptr(ThreadWalk) walk = profiles ? thread_walk_new(profiles, NULL) : NULL;
    for (int32_t i = 0; walk && i < thread_walk_profile(walk)->thread_count; i++)
        thread_walk_load(walk, i, NULL);
}

/* The text is both what the socket brings, and the shared memory that it may refer to. */
static void receive_samples(struct json_span text, struct output *output)
{
    int ends[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    send(ends[1], text.at, text.length, MSG_DONTWAIT);
    close(ends[1]);
    struct subscription subscription = {connection_new(ends[0]), .memory = text};
    struct sample_handlers handlers = {print_sample, .user_data = output};
    g_autoptr(json_t) status = NULL;
    subscription_receive(&subscription, &handlers, &status, NULL);
    connection_free(subscription.connection);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct output nowhere = {.fd = -1};
    struct json_span text = {(const char *)data, size};
    check_scanner(text);
    print_sample(text, &nowhere);
    read_profile(text);
    receive_samples(text, &nowhere);

    g_autofree char *message = g_strndup(size ? text.at : "", size);
    struct reply reply = {.message = message, .length = strlen(message)};
    g_autoptr(json_t) last_status = NULL;
    subscription_read(message, reply.length, print_sample, &nowhere, &last_status, NULL);
    g_autoptr(GPtrArray) profiles = raw_profiles_from_reply(&reply, NULL);
    walk_threads(&reply);
    return 0;
}
