/* Sideband is what an agent says happened on the traced machine, beside the trace itself. */
#pragma once

#include "daemon/image/image.h"
#include "daemon/machine/schedule.h"

/*
 * A domain is a set of kernel mappings that only some code sees, so that a host's kernel and a
 * guest's can be at the same address. A higher domain hosts the lower ones. The trace says which
 * one the running code is in, and the interface file calls it `exception_level`.
 */
#define MACHINE_DOMAINS 4
#define NO_DOMAIN (-1)

enum sideband_type {
    SIDEBAND_MMAP,
    SIDEBAND_COMM,
    SIDEBAND_FORK,
    SIDEBAND_EXIT,
    SIDEBAND_SWITCH_IN,
    SIDEBAND_SWITCH_OUT,
    SIDEBAND_POKE,
    SIDEBAND_UNTRACED,
    SIDEBAND_SERVICE,
};

/* As in the interface file. What it points to is borrowed. */
struct sideband {
    enum sideband_type type;
    int64_t position;
    int64_t until;
    int32_t pid;
    int32_t tid;
    int32_t cpu;
    int32_t parent_pid;
    int32_t parent_tid;
    uint64_t address;
    uint64_t length;
    uint64_t offset;
    enum anchor anchor;
    uint64_t anchor_address;
    int domain;
    const uint8_t *data;
    size_t data_size;
    const char *path;
    const char *build_id;
    const char *comm; /* or the service's name */
    bool exec;
};

/* A record that names only a process is about its main thread. */
static inline int32_t sideband_tid(const struct sideband *record)
{
    return record->tid == NO_ID ? record->pid : record->tid;
}
