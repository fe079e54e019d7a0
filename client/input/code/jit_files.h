/*
 * Reads the two files in which a JIT compiler describes its code. They may still grow. Not
 * thread-safe.
 */
#pragma once

#include "client/input/common/file.h"
#include "client/input/common/input_options.h"

struct jit_function {
    char *name; /* NULL for a record of a move */
    uint64_t address;
    uint64_t size;
    /* From a jitdump only. */
    uint64_t timestamp;
    uint64_t code_offset; /* in the file */
    uint64_t index;       /* the same after a move */
};

/* An empty array of struct jit_function, which frees their names. */
GArray *jit_functions_new(void);

struct jitdump {
    struct file *file;
    uint64_t next; /* the offset of the next record; 0 before the header is read */
    uint64_t created;
    bool counts_ticks; /* its timestamps are the hardware counter's, and not nanoseconds */
    bool is_damaged;
};

/* Appends the functions that are new since the last call. Damage gives a warning. */
void jitdump_read(struct jitdump *dump, GArray *functions, const struct input_options *options);

/* A perf-PID.map that is being read. All but the file starts zeroed. */
struct perf_map {
    struct file *file;
    uint64_t next;
    uint64_t unended_read_to; /* how far a last line with no newline was read */
    bool is_in_long_line;
    bool was_read;
    bool has_warned;
};

/*
 * Appends the functions that are new since the last call. If the file may grow, a last line with no
 * newline is taken once it has stayed the same from one call to the next.
 */
void perf_map_read(struct perf_map *map, bool may_grow, GArray *functions,
                   const struct input_options *options);
