/*
 * Groups the CPUs that share a sink, and whose trace can therefore end up in one another's buffers.
 * That affects how old the trace in a buffer can be: see order.h and trace_watermark.h.
 *
 * Each unit starts in a group of its own, and the trace format joins groups as it learns more.
 * Groups are numbered from 0 to the number of units. The last number stands for all the CPUs that
 * have no unit, and counts as shared. Not thread-safe.
 */
#pragma once

#include "client/input/perf/setup.h"

struct perf_buffer_groups;

/* Borrows the setup, whose units must have been read. */
struct perf_buffer_groups *perf_buffer_groups_new(const struct perf_setup *setup);
void perf_buffer_groups_free(struct perf_buffer_groups *groups);
typedef struct perf_buffer_groups PerfBufferGroups;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PerfBufferGroups, perf_buffer_groups_free)

/*
 * Asks the trace format to join the groups that its units, or the trace in these ranges, show to
 * share a sink.
 */
void perf_buffer_groups_learn(struct perf_buffer_groups *groups,
                              const struct perf_aux_ranges *ranges);

/* Moves the unit with this index, and the rest of its group, into `group`. */
void perf_buffer_groups_join(struct perf_buffer_groups *groups, guint group, guint unit_index);

guint perf_buffer_groups_of_unit(const struct perf_buffer_groups *groups, guint unit_index);
guint perf_buffer_groups_of_cpu(const struct perf_buffer_groups *groups, int32_t cpu);
bool perf_buffer_groups_is_shared(const struct perf_buffer_groups *groups, guint group);

/* Whether all units are in one group, so that there is nothing more to learn. */
bool perf_buffer_groups_are_one(const struct perf_buffer_groups *groups);
