/*
 * A cache for answers that were slow to get. There is one for the whole daemon, of about 64 MiB, so
 * any answer may be forgotten. Any thread may call.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The low byte of a key's `form`. Each kind uses the rest of the key as it likes. */
enum memo_kind {
    MEMO_DISASSEMBLY,
    MEMO_FRAMES,
    MEMO_LINE_GROUPS,
    MEMO_IMPLEMENTATIONS,
};

struct memo_key {
    uint64_t subject;
    uint64_t place;
    uint64_t form;
};

/* Appends the text, if it is there. */
bool memo_recall(struct memo_key key, GString *text);
void memo_keep(struct memo_key key, const char *text);

/* The same, for text that has NULs in it. */
void memo_keep_bytes(struct memo_key key, const char *bytes, size_t length);
