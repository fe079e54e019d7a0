/* A pipe, read once from start to end. One thread. */
#pragma once

#include "client/input/file.h"

typedef struct inflow {
    char *name;
    int fd;
    uint64_t offset; /* of the next byte */
    /* If set, is called before each read. It returns when there is input, or false to end it. */
    bool (*wait)(int fd, void *context);
    void *context;
    /* buffer[start, end) has been read and not yet skipped. */
    uint8_t *buffer;
    size_t start;
    size_t end;
    bool has_ended;
} Inflow;

enum {
    INFLOW_MAX_PEEK = 256 << 10
};

/* Takes the descriptor. */
Inflow *inflow_new(int fd, const char *name);
void inflow_free(Inflow *inflow);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Inflow, inflow_free)

/* Waits for the next bytes, which are valid until the next peek or copy. Fewer at the end. */
struct cursor inflow_peek(Inflow *inflow, size_t size);

/* Both pass fewer bytes if the pipe ends. Skipping what was peeked leaves it valid. */
void inflow_skip(Inflow *inflow, uint64_t size);
bool inflow_copy(Inflow *inflow, uint64_t size, File *scratch, GError **error);
