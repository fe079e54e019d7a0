/* The bytes and the text of one instruction. Workers only, as the text comes from a helper. */
#pragma once

#include "daemon/names/code_point.h"

/* Returns the instruction's size, or 0 if its bytes are not known. */
size_t disassembly_read_bytes(const struct code_point *point, uint8_t bytes[INSTRUCTION_MAX_BYTES]);

/* Appends the instruction as plain text, or nothing if that is not known. Answers are cached. */
void disassembly_append(const struct code_point *point, GString *text);
