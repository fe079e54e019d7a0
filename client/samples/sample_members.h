/*
 * Finds the members of a sample's JSON, in place and without allocating. The same keys serve for
 * the frames and last branches in a sample, and for a thread's stack. Any thread may call.
 */
#pragma once

#include "client/base/scanner.h"
#include "proto/sample_format.h"

/*
 * In the order in which the daemon writes them, which makes them quickest to find. Both KEY_IP and
 * KEY_ADDR must be followed by their sym, symoff and dso.
 */
enum sample_key {
    KEY_TYPE,
    KEY_CAPTURE,
    KEY_CPU,
    KEY_PID,
    KEY_TID,
    KEY_COMM,
    KEY_TIME,
    KEY_IP,
    KEY_SYM,
    KEY_SYMOFF,
    KEY_DSO,
    KEY_ADDR,
    KEY_ADDR_SYM,
    KEY_ADDR_SYMOFF,
    KEY_ADDR_DSO,
    KEY_FLAGS,
    KEY_PERIOD,
    KEY_CALLCHAIN,
    KEY_ROOTED,
    KEY_BRANCHES,
    KEY_FROM,
    KEY_TO,
    KEY_REASON,
    KEY_LOST,
    KEY_BYTES,
    KEY_SAMPLES,
    KEY_SRCLINE,
    KEY_INLINED,
    KEY_INSN,
    KEY_DISASM,
    KEY_SITE,
    KEY_START,
    KEY_DEPTH,
    KEY_ENTRY_TIME,
    KEY_EXIT_TIME,
    KEY_FIRST_INSTRUCTION,
    KEY_INSTRUCTIONS,
    KEY_TAKEN_BRANCHES,
    KEY_CALL_SEEN,
    KEY_RETURN_SEEN,
    KEY_JUMPED,
    KEY_ENTRY_MEASURED,
    KEY_EXIT_MEASURED,
    KEY_OFF_CPU,
    KEY_TIMED,
    KEY_TRACK,
    KEY_COUNT,
};

/* These have the values of perf's PERF_IP_FLAG_ constants, which the SQLite export stores. */
enum branch_flag {
    BRANCH_ANY = 0x1,
    BRANCH_CALL = 0x2,
    BRANCH_RETURN = 0x4,
    BRANCH_CONDITIONAL = 0x8,
    BRANCH_SYSCALL = 0x10,
    BRANCH_ASYNC = 0x20,
    BRANCH_INTERRUPT = 0x40,
    BRANCH_TRACE_BEGIN = 0x100,
    BRANCH_TRACE_END = 0x200,
};

extern const struct json_span sample_keys[KEY_COUNT];

/* The values point into the sample's text. One that is absent or null is empty. */
struct sample_members {
    struct json_span values[KEY_COUNT];
};

/* Consumes the object at which the scanner stands. */
static inline void sample_members_take(struct scanner *scanner, struct sample_members *members)
{
    scanner_take_members(scanner, sample_keys, KEY_COUNT, members->values);
}

static inline void sample_members_read(struct json_span sample, struct sample_members *members)
{
    struct scanner scanner = scanner_of(sample);
    sample_members_take(&scanner, members);
}

/* Whether the value of KEY_TYPE equals `type`, which is a SAMPLE_TYPE_ constant. */
#define SAMPLE_HAS_TYPE(value, type) json_span_equals(value, "\"" type "\"")

/* It reads only as far as the type, so it is cheap enough to ask of every sample. */
static inline bool sample_is_gap(struct json_span sample)
{
    static const struct json_span type = JSON_KEY(SAMPLE_KEY_TYPE);
    struct scanner scanner = scanner_of(sample);
    for (struct json_member member = {0}; scanner_next_member(&scanner, &type, 1, &member);) {
        if (member.index == 0)
            return scanner_is_at(&scanner, "\"" SAMPLE_TYPE_GAP "\"");
        scanner_take(&scanner);
    }
    return false;
}

/* A value of KEY_FLAGS, as bits of enum branch_flag. BRANCH_ANY is always set. */
unsigned sample_branch_flags(struct json_span list);
