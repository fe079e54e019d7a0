/* The handlers of the paths that need the token. Each makes sure that the request is answered. */
#pragma once

#include "client/web/web_request.h"

/* These are for the page alone, and may change with it. */
void route_settings(const struct web_request *request);
void route_status(const struct web_request *request);
void route_profile(const struct web_request *request);
void route_stacks(const struct web_request *request);
void route_download(const struct web_request *request);

void route_pprof(const struct web_request *request);
void route_events(const struct web_request *request);
void route_metrics(const struct web_request *request);
