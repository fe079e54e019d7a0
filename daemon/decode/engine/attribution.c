#include "daemon/decode/engine/attribution.h"

void attribution_init(struct attribution *attribution)
{
    *attribution = (struct attribution){.traced_tid = NO_ID};
}

bool attribution_take_tid(struct attribution *attribution, int32_t tid, bool is_user_mode)
{
    /*
     * Idle tasks run no user code, so tid 0 in user mode shows that the kernel sets no tids at all.
     */
    bool are_blank = tid == 0 && (is_user_mode || attribution->tids_are_blank);
    bool is_news = tid != attribution->traced_tid || are_blank != attribution->tids_are_blank;
    attribution->traced_tid = tid;
    attribution->tids_are_blank = are_blank;
    return is_news;
}

static int32_t find_tid(struct attribution *attribution, const struct trace_origin *origin,
                        const struct moment *moment)
{
    if (attribution->traced_tid != NO_ID && !attribution->tids_are_blank)
        return attribution->traced_tid;
    if (origin->tid != NO_ID)
        return origin->tid;
    int32_t scheduled =
        machine_scheduled_tid(origin->machine, origin->cpu, moment, &attribution->changes);
    return scheduled != NO_ID ? scheduled : attribution->traced_tid;
}

void attribution_look_up(struct attribution *attribution, const struct trace_origin *origin,
                         const struct moment *moment)
{
    attribution->changes = POSITION_NEVER;
    int32_t tid = find_tid(attribution, origin, moment);
    attribution->view =
        machine_view_thread(origin->machine, tid, origin->cpu, origin->stream, moment);
    attribution->changes = MIN(attribution->changes, attribution->view.changes);
}
