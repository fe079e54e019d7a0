/* One capture's interval, as a request of Pyroscope's push.v1 API. Any thread may call. */
#pragma once

#include <jansson.h>

#include "client/profile/pprof.h"

#define PUSH_PATH "/push.v1.PusherService/Push"

typedef struct push {
    GBytes *body; /* JSON, with an ID that stays the same when it is sent again */
    int64_t instructions;
} Push;

/* `status` is the capture's. The series is named by the tags and by its labels. */
Push *push_new(const Profile *profile, struct pprof_options times, const json_t *status,
               json_t *tags);
void push_free(Push *push);
