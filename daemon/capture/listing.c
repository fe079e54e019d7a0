#include "daemon/capture/listing.h"

json_t *listing_id(int64_t id)
{
    return id < 0 ? json_null() : json_integer(id);
}

const char *listing_text(const struct name *name)
{
    return name ? name->text : NULL;
}

json_t *listing_thread(const struct thread *thread, struct thread_names names)
{
    return json_pack("{so so ss? ss? so}", "pid", listing_id(thread->pid), "tid",
                     listing_id(thread->tid), "comm", listing_text(names.comm), "service",
                     listing_text(names.service), "cpu", listing_id(thread->cpu));
}
