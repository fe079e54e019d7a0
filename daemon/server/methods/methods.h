/*
 * The methods of the interface file. Each runs on the event loop, and either takes the call, which
 * it ends now or later, or fails and leaves the call to be ended with the error.
 */
#pragma once

#include "daemon/server/captures/capture_list.h"
#include "daemon/server/methods/fields.h"

typedef bool method(struct capture_list *captures, struct call *call, struct fields *fields);

/* Ends the call, now or later. */
void methods_dispatch(struct capture_list *captures, struct call *call);

method method_open_capture;
method method_add_units;
method method_add_sideband;
method method_add_image;
method method_renew_image;
method method_add_stack_samples;
method method_add_aux;
method method_add_aux_batch;
method method_set_watermarks;
method method_poll_snapshots;
method method_set_traced_time;
method method_set_wall_clock;
method method_close_capture;
method method_add_saved;
method method_drop_capture;
method method_subscribe;
method method_get_stacks;
method method_get_profile;
method method_get_changes;
method method_observe;
method method_open_view;
method method_get_calls;
method method_watch;
method method_clip;
method method_save_capture;
method method_get_status;
method method_await_closing;
method method_list_dropped;
