/* What the machine tells of a thread. */
#pragma once

#include "daemon/base/name.h"
#include "daemon/machine/spans.h"

/* These fields never change, except for `parent`. A tid that is used again is a new thread. */
struct thread {
    uint32_t index; /* small; a freed thread's may be used again */
    int32_t pid;
    int32_t tid;
    int32_t cpu; /* for an idle task, or trace with no thread; else NO_ID */
    /* NULL if older than the trace; see machine_free_thread(). */
    _Atomic(const struct thread *) parent;
    int64_t born; /* when it was forked, or first mentioned */
};

/* What a thread was at some moment. */
struct thread_view {
    const struct thread *thread;
    const struct name *comm; /* or NULL */
    uint32_t execs;          /* how many execs it had done */
    int64_t since;           /* when it last got a name, forked or was forked; 0 if never */
    int64_t changes;         /* the next position at which this view is out of date */
};

/* Either may be NULL. */
struct thread_names {
    const struct name *comm;
    const struct name *service; /* its process's service, or else that process's name */
};

/* Tells whether all the trace of a thread's stay on a CPU has come. */
struct visit_check {
    bool (*was_traced)(const void *user_data, const struct time_span *visit);
    const void *user_data;
};

/* What the sideband says of a thread between two positions. */
struct itinerary {
    bool is_known;      /* its visits list every CPU that it can have been on */
    bool was_untraced;  /* it ran while tracing was off */
    bool may_have_left; /* it may have left its CPU, and run untraced */
};
