/* Takes opcodes apart. For the files of this folder. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline uint32_t halfword(const uint8_t *code)
{
    return code[0] | (uint32_t)code[1] << 8;
}

static inline uint32_t word(const uint8_t *code)
{
    return halfword(code) | halfword(code + 2) << 16;
}

static inline uint32_t bits(uint32_t value, unsigned high, unsigned low)
{
    return (value >> low) & ((2u << (high - low)) - 1);
}

static inline int32_t sign_extend(uint32_t value, unsigned width)
{
    return (int32_t)(value << (32 - width)) >> (32 - width);
}

static inline bool matches(uint32_t opcode, uint32_t mask, uint32_t pattern)
{
    return (opcode & mask) == pattern;
}
