/*
 * What differs between the kinds of hardware trace that perf records. A recording's AUXTRACE_INFO
 * record gives the type that chooses one. The rest of this folder moves trace about without looking
 * inside it, and asks the format about everything else.
 *
 * Each implementation has a folder of its own beside this file, and is listed in trace_format.c.
 * Errors name the cause, but not the file.
 */
#pragma once

#include <glib.h>

#include "client/input/arch/traced_arch.h"
#include "client/input/common/cursor.h"

struct perf_aux_ranges;
struct perf_buffer_groups;
struct perf_unit;
struct perf_units;

struct perf_trace_format {
    uint32_t auxtrace_type;
    const struct traced_arch *arch;

    /* These are for messages. */
    const char *name;
    const char *event_name;            /* as given to perf record -e */
    const char *why_no_unit_is_usable; /* for when none could be declared */
    const char *why_trace_is_late;     /* for a pipe that brings none, with what to do about it */

    /*
     * Reads what follows the type in AUXTRACE_INFO. It adds the units, says what they have in
     * common, and keeps what else it needs in their `format_state`, even if it fails.
     */
    bool (*read_info)(struct perf_units *units, struct cursor *body, GError **error);
    void (*free_state)(void *format_state);

    /* Handles the value of an AUX_OUTPUT_HW_ID record. */
    bool (*read_hardware_id)(struct perf_units *units, const struct perf_unit *unit, uint64_t value,
                             GError **error);

    /* Whether an AUX record with these flags describes raw trace: that of its own unit alone. */
    bool (*is_raw)(uint64_t aux_flags);

    /*
     * Appends a struct auxtrace_unit for each usable unit that was not declared before. A unit may
     * be held back to wait for later records, unless it traced before `round`, or `round` is
     * G_MAXUINT.
     */
    void (*declare_units)(struct perf_units *units, guint round, GArray *declared);

    /* Why the unit's trace cannot be decoded, for the caller to free; or NULL if it can. */
    char *(*find_fault)(const struct perf_units *units, const struct perf_unit *unit);

    /* Joins the groups of units whose trace may end up in one another's buffers. */
    void (*find_shared_buffers)(struct perf_units *units, const struct perf_aux_ranges *ranges,
                                struct perf_buffer_groups *groups);
};

extern const struct perf_trace_format perf_trace_format_coresight;

/* Fails, and says what kind of trace it is, if no format has this type. */
const struct perf_trace_format *perf_trace_format_find(uint32_t auxtrace_type, GError **error);

/*
 * The cause and the advice for a recording that has no trace, for the caller to free. `content`
 * says what it has instead, and `event_names`, which may be NULL, lists its events.
 */
char *perf_trace_format_explain_absence(const char *content, const char *event_names);
