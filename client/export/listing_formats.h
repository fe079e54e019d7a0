/* The two forms of `auxtrace trace`. Each writes all threads. Only the main thread may call. */
#pragma once

#include "client/export/call_listing.h"

/* They return how many calls they have shown. */
int64_t listing_write_text(const struct listing_request *request, struct output *output);
int64_t listing_write_json(const struct listing_request *request, struct output *output);
