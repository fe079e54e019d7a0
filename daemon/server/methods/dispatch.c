/* Finds a call's method, and serves org.varlink.service. */
#include "build_config.h"
#include "daemon/server/captures/clips.h"
#include "daemon/server/captures/snapshots.h"
#include "daemon/server/methods/choices.h"
#include "daemon/server/methods/types.h"
#include "proto/interface_text.h"

#include <string.h>

#define SERVICE "org.varlink.service"

static const char service_text[] =
    "# What every Varlink service offers.\n"
    "interface " SERVICE "\n\n"
    "method GetInfo() -> (vendor: string, product: string, version: string, url: string, "
    "interfaces: []string)\n\n"
    "method GetInterfaceDescription(interface: string) -> (description: string)\n\n"
    "error InterfaceNotFound(interface: string)\n"
    "error MethodNotFound(method: string)\n"
    "error MethodNotImplemented(method: string)\n"
    "error InvalidParameter(parameter: string)\n"
    "error ExpectedMore()\n";

static const char *description_of(const char *interface)
{
    if (strcmp(interface, SERVICE) == 0)
        return service_text;
    return strcmp(interface, WIRE_INTERFACE) == 0 ? INTERFACE_TEXT : NULL;
}

static bool get_info(struct capture_list *captures G_GNUC_UNUSED, struct call *call,
                     struct fields *fields)
{
    if (!fields_finish(fields))
        return false;
    call_reply(call, json_pack("{ss ss ss ss s[ss]}", "vendor", "The auxtraced project", "product",
                               "auxtraced", "version", AUXTRACE_VERSION, "url", "", "interfaces",
                               SERVICE, WIRE_INTERFACE));
    return true;
}

static void refuse_interface(struct call *call, const char *interface)
{
    call_fail_as(call, SERVICE ".InterfaceNotFound", json_pack("{ss}", "interface", interface));
}

static bool get_description(struct capture_list *captures G_GNUC_UNUSED, struct call *call,
                            struct fields *fields)
{
    const char *interface = fields_string(fields, "interface", REQUIRED, MAX_NAME_SIZE);
    if (!fields_finish(fields))
        return false;
    if (description_of(interface))
        call_reply(call, json_pack("{ss}", "description", description_of(interface)));
    else
        refuse_interface(call, interface);
    return true;
}

enum method_flag {
    NEEDS_MORE = 1 << 0,
    READS_CHOSEN = 1 << 1, /* any clips among the captures that it chooses must be awake */
    READS_ID = 1 << 2,     /* likewise the one with its "id" */
    DECODES_KEPT = 1 << 3, /* it wants the newest trace of those that only keep theirs */
};

static const struct {
    const char *name;
    method *run;
    unsigned flags;
} methods[] = {
    {WIRE_INTERFACE ".AddAux", method_add_aux, 0},
    {WIRE_INTERFACE ".AddAuxBatch", method_add_aux_batch, 0},
    {WIRE_INTERFACE ".AddSideband", method_add_sideband, 0},
    {WIRE_INTERFACE ".SetWatermarks", method_set_watermarks, 0},
    {WIRE_INTERFACE ".SetTracedTime", method_set_traced_time, 0},
    {WIRE_INTERFACE ".SetWallClock", method_set_wall_clock, 0},
    {WIRE_INTERFACE ".PollSnapshots", method_poll_snapshots, 0},
    {WIRE_INTERFACE ".OpenCapture", method_open_capture, 0},
    {WIRE_INTERFACE ".AddUnits", method_add_units, 0},
    {WIRE_INTERFACE ".AddImage", method_add_image, 0},
    {WIRE_INTERFACE ".RenewImage", method_renew_image, 0},
    {WIRE_INTERFACE ".AddStackSamples", method_add_stack_samples, 0},
    {WIRE_INTERFACE ".AddSaved", method_add_saved, 0},
    {WIRE_INTERFACE ".CloseCapture", method_close_capture, 0},
    {WIRE_INTERFACE ".DropCapture", method_drop_capture, 0},
    {WIRE_INTERFACE ".Subscribe", method_subscribe, NEEDS_MORE | READS_CHOSEN | DECODES_KEPT},
    {WIRE_INTERFACE ".GetStacks", method_get_stacks, READS_CHOSEN},
    {WIRE_INTERFACE ".GetProfile", method_get_profile, READS_CHOSEN},
    {WIRE_INTERFACE ".GetChanges", method_get_changes, READS_ID},
    {WIRE_INTERFACE ".GetStatus", method_get_status, READS_CHOSEN},
    {WIRE_INTERFACE ".Observe", method_observe, NEEDS_MORE},
    {WIRE_INTERFACE ".OpenView", method_open_view, NEEDS_MORE | READS_CHOSEN | DECODES_KEPT},
    {WIRE_INTERFACE ".GetCalls", method_get_calls, NEEDS_MORE | READS_CHOSEN | DECODES_KEPT},
    {WIRE_INTERFACE ".Watch", method_watch, NEEDS_MORE},
    {WIRE_INTERFACE ".Clip", method_clip, READS_CHOSEN | DECODES_KEPT},
    {WIRE_INTERFACE ".SaveCapture", method_save_capture, NEEDS_MORE | READS_CHOSEN | DECODES_KEPT},
    {WIRE_INTERFACE ".AwaitClosing", method_await_closing, 0},
    {WIRE_INTERFACE ".ListDropped", method_list_dropped, 0},
    {SERVICE ".GetInfo", get_info, 0},
    {SERVICE ".GetInterfaceDescription", get_description, 0},
};

/* Returns whether it has taken the call. Any fault in its fields is left for the method to find. */
static bool must_wait(struct call *call, unsigned flags)
{
    if (!(flags & (READS_CHOSEN | READS_ID)))
        return false;
    g_autoptr(GError) error = NULL;
    struct fields fields = fields_of(call->parameters, &error);
    g_autoptr(GArray) choices = read_capture_choices(&fields);
    if (flags & READS_ID)
        g_array_append_vals(choices,
                            &(struct capture_choice){
                                .id = (uint64_t)fields_number(&fields, "id", REQUIRED, INT64_MAX)},
                            1);
    const struct peer_host *host = call->peer->host;
    return !error && (clips_wake_chosen(host->clips, call, choices) ||
                      (flags & DECODES_KEPT && snapshots_await(host->snapshots, call, choices)));
}

static void refuse_method(struct call *call)
{
    const char *dot = strrchr(call->method, '.');
    g_autofree char *interface = g_strndup(call->method, dot ? (size_t)(dot - call->method) : 0);
    if (dot && !description_of(interface))
        refuse_interface(call, interface);
    else
        call_fail_as(call, SERVICE ".MethodNotFound", json_pack("{ss}", "method", call->method));
}

void methods_dispatch(struct capture_list *captures, struct call *call)
{
    size_t i = 0;
    while (i < G_N_ELEMENTS(methods) && strcmp(methods[i].name, call->method) != 0)
        i++;
    GError *error = NULL;
    struct fields fields = fields_of(call->parameters, &error);
    if (i == G_N_ELEMENTS(methods))
        refuse_method(call);
    else if (call->upgrade) /* a reply would tell the caller that Varlink has ended */
        call_fail_as(call, SERVICE ".InvalidParameter", json_pack("{ss}", "parameter", "upgrade"));
    else if (methods[i].flags & NEEDS_MORE && !call->more)
        call_fail_as(call, SERVICE ".ExpectedMore", json_object());
    else if (!must_wait(call, methods[i].flags) && !methods[i].run(captures, call, &fields))
        call_fail(call, error);
}
