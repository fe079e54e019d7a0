#include "daemon/replay/observers.h"

static guint count_of(const struct observers *observers)
{
    return observers->observations ? observers->observations->len : 0;
}

static struct observation *observation_at(const struct observers *observers, guint index)
{
    return &g_array_index(observers->observations, struct observation, index);
}

void observers_clear(struct observers *observers)
{
    for (guint i = 0; i < count_of(observers); i++)
        saved_stack_clear(&observation_at(observers, i)->stack);
    g_clear_pointer(&observers->observations, g_array_unref);
}

struct observation *observers_find(const struct observers *observers, uint64_t id)
{
    for (guint i = 0; i < count_of(observers); i++) {
        if (observation_at(observers, i)->id == id)
            return observation_at(observers, i);
    }
    return NULL;
}

void observers_attach(struct observers *observers, struct graph *graph,
                      const struct observer_request *const *requests, size_t count)
{
    GArray *kept = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct observer_request *request = requests[i];
        struct observation observation = {.id = request->id};
        struct observation *old = observers_find(observers, request->id);
        if (old) {
            observation = *old;
            *old = (struct observation){0};
        } else if (!observer_request_is_for_stacks(request)) {
            tallies_add(&graph->tallies, request->id);
        }
        observation.request = request;
        kept = kept ? kept : g_array_new(false, false, sizeof observation);
        g_array_append_val(kept, observation);
    }
    for (guint i = 0; i < count_of(observers); i++) {
        struct tally *tally = tallies_find(&graph->tallies, observation_at(observers, i)->id);
        if (tally)
            tallies_remove(&graph->tallies, tally);
    }
    observers_clear(observers);
    observers->observations = kept;
    observers_look_again(observers);
}

void observers_look_again(struct observers *observers)
{
    observers->next_time = observers->observations ? INT64_MIN : POSITION_NEVER;
}

static int64_t just_after(int64_t time)
{
    return MIN(time, POSITION_NEVER - 1) + 1;
}

static int64_t next_time_of(const struct observation *observation, int64_t now)
{
    const struct observer_request *request = observation->request;
    if (observer_request_is_for_stacks(request))
        return observation->has_passed ? POSITION_NEVER : just_after(request->stacks_at);
    const struct filter *filter = request->filter;
    if (!filter->limits_time || now > filter->time_to)
        return POSITION_NEVER;
    return now < filter->time_from ? filter->time_from : just_after(filter->time_to);
}

void observers_choose_tallies(struct observers *observers, struct graph *graph,
                              const struct thread_state *state)
{
    int64_t time = thread_clock_read(&state->clock, state->instructions + 1);
    observers->next_time = POSITION_NEVER;
    for (guint i = 0; i < count_of(observers); i++) {
        const struct observation *observation = observation_at(observers, i);
        observers->next_time = MIN(observers->next_time, next_time_of(observation, time));
        struct tally *tally = tallies_find(&graph->tallies, observation->id);
        const struct filter *filter = observation->request->filter;
        if (tally && tally->is_counting != (filter_takes_time(filter, time) &&
                                            filter_takes_cpu(filter, state->origin.cpu))) {
            graph_flush(graph);
            tallies_set_counting(&graph->tallies, tally, !tally->is_counting);
        }
    }
}

struct observation *observers_find_due(const struct observers *observers, int64_t time)
{
    for (guint i = 0; i < count_of(observers); i++) {
        struct observation *observation = observation_at(observers, i);
        if (observer_request_is_for_stacks(observation->request) && !observation->has_passed &&
            observation->request->stacks_at < time)
            return observation;
    }
    return NULL;
}
