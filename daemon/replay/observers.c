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
    for (guint i = 0; i < count_of(observers); i++) {
        g_clear_pointer(&observation_at(observers, i)->tally, g_array_unref);
        saved_stack_clear(&observation_at(observers, i)->stack);
    }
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
            observation.tally = g_array_new(false, true, sizeof(uint64_t));
        }
        observation.request = request;
        kept = kept ? kept : g_array_new(false, false, sizeof observation);
        g_array_append_val(kept, observation);
    }
    observers_clear(observers);
    observers->observations = kept;
    g_ptr_array_set_size(graph->tallies, 0);
}

void observers_choose_tallies(const struct observers *observers, struct graph *graph,
                              const struct thread_state *state)
{
    int64_t time = thread_clock_read(&state->clock, state->instructions + 1);
    g_ptr_array_set_size(graph->tallies, 0);
    for (guint i = 0; i < count_of(observers); i++) {
        const struct observation *observation = observation_at(observers, i);
        const struct filter *filter = observation->request->filter;
        if (observation->tally && filter_takes_time(filter, time) &&
            filter_takes_cpu(filter, state->origin.cpu))
            g_ptr_array_add(graph->tallies, observation->tally);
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
