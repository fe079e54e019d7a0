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
struct slice {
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
    struct slice text;  /* the key, the colon and the value */
    struct slice value; /* null is not emptied here */
};

/* A sample, a frame or an entry of a last-branch stack. */
struct scanned {
    struct slice values[KEY_COUNT];
};

/*
 * Each takes the next item off the text of an object or an array, and is false at its end.
 * Zero *member before the first call, and keep it between calls.
 */
bool scan_member(struct slice *object, struct member *member);
bool scan_element(struct slice *array, struct slice *element);

void scan_object(struct slice object, struct scanned *scanned);

uint64_t scan_unsigned(struct slice number);

/* A sample's list of flags, as bits of enum branch_flag. BRANCH_ANY is always set. */
unsigned scan_flags(struct slice list);

/* What is between a string's quotes, with its escapes as they are. */
static inline struct slice scan_unquote(struct slice string)
{
    if (string.length < 2)
        return (struct slice){"", 0};
    return (struct slice){string.at + 1, string.length - 2};
}

static inline bool scan_equals(struct slice slice, const char *text)
{
    return slice.length == strlen(text) && memcmp(slice.at, text, slice.length) == 0;
}
