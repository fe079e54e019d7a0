#include "client/session/pushed.h"

#include "client/base/member.h"
#include "client/rpc/summary.h"

void pushed_report(const struct session *session, json_t *status, struct output *output)
{
    summary_say_losses(status);
    summary_say_limits(status, SUMMARY_OF_THREADS);
    if (session->options->json) {
        output_json_line(output, status);
        return;
    }
    output_name(output, session->captures[0]);
    output_printf(output, ": decoded %lld instructions from %lld bytes of trace\n",
                  member_number(status, "instructions"),
                  member_number(json_object_get(status, "bytes"), "received"));
}
