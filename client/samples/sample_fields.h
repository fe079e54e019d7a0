/* The -F option: which parts of a sample to print, by perf script's names. Any thread may call. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum field {
    FIELD_CAPTURE = 1 << 0,
    FIELD_COMM = 1 << 1,
    FIELD_PID = 1 << 2,
    FIELD_TID = 1 << 3,
    FIELD_CPU = 1 << 4,
    FIELD_TIME = 1 << 5,
    FIELD_EVENT = 1 << 6,
    FIELD_IP = 1 << 7,
    FIELD_ADDR = 1 << 8,
    FIELD_SYM = 1 << 9,
    FIELD_SYMOFF = 1 << 10,
    FIELD_DSO = 1 << 11,
    FIELD_FLAGS = 1 << 12,
    FIELD_PERIOD = 1 << 13,
    FIELD_BRSTACK = 1 << 14,
    /* The daemon works these out only if it is asked, so they are not among FIELDS_ALL. */
    FIELD_SRCLINE = 1 << 15,
    FIELD_INSN = 1 << 16,
    FIELD_DISASM = 1 << 17,

    FIELDS_ALL = (FIELD_BRSTACK << 1) - 1,
    FIELDS_OF_TEXT = FIELDS_ALL & ~(FIELD_CAPTURE | FIELD_PID | FIELD_FLAGS),
};

/* A list of names replaces *fields; one of +names and -names changes it. */
bool sample_fields_parse(const char *list, unsigned *fields, GError **error);
