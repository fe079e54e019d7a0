/*
 * Finds the values in a sample's JSON, in place and without allocating, at many times a parser's
 * speed. It trusts the daemon for meaning, but never reads outside the text. Any thread may call.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Borrowed text. As a value it is JSON, quotes included, and empty if absent or null. */
struct json_span {
    const char *at;
    size_t length;
};

/* In the order in which the daemon writes them, which is the quickest to find. */
enum key {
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
    KEY_TRACK,
    KEY_UNKNOWN,
    KEY_COUNT,
};

/* With perf's values. */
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

struct member {
    enum key key;
    struct json_span text;  /* the key, the colon and the value */
    struct json_span value; /* null is not emptied here */
};

/* A sample, a frame or an entry of a last-branch stack. */
struct scanned {
    struct json_span values[KEY_COUNT];
};

/*
 * Each takes the next item off the text of an object or an array, and is false at its end.
 * Zero *member before the first call, and keep it between calls.
 */
bool scan_member(struct json_span *object, struct member *member);
bool scan_element(struct json_span *array, struct json_span *element);

void scan_object(struct json_span object, struct scanned *scanned);

uint64_t scan_unsigned(struct json_span number);

/* A sample's list of flags, as bits of enum branch_flag. BRANCH_ANY is always set. */
unsigned scan_flags(struct json_span list);

/* What is between a string's quotes, with its escapes as they are. */
static inline struct json_span scan_unquote(struct json_span string)
{
    if (string.length < 2)
        return (struct json_span){"", 0};
    return (struct json_span){string.at + 1, string.length - 2};
}

static inline bool scan_equals(struct json_span span, const char *text)
{
    return span.length == strlen(text) && memcmp(span.at, text, span.length) == 0;
}
