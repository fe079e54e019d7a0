/* One device of a snapshot: a core or a memory with its dumps, or a trace source. */
#pragma once

#include "client/input/snapshot/ini_file.h"
#include "client/lib/auxtrace.h"

enum device_class {
    DEVICE_CORE,
    DEVICE_MEMORY,
    DEVICE_INSTRUCTION_TRACE,
    DEVICE_OTHER,
};

struct device_dump {
    const char *name; /* of its file, as the snapshot gives it */
    bool has_address; /* an ELF file needs none */
    uint64_t address;
    uint64_t offset;
    uint64_t length; /* 0 for the rest of the file */
};

/* Its strings live as long as it does. */
struct device {
    struct ini_file *ini;
    const char *name;
    const char *type;
    enum device_class class;
    int32_t cpu;   /* AUXTRACE_NONE until snapshot.c numbers the cores */
    GArray *dumps; /* struct device_dump */
};

struct device *device_load(const char *path, GError **error);
void device_free(struct device *device);
typedef struct device Device;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Device, device_free)

/* "a", "r" or "m" for the name of a core or an architecture; NULL for one that is not known. */
const char *device_core_kind_named(const char *name);

/* Describes a source of instruction trace, except for its sink. The core may be NULL. */
bool device_describe_unit(const struct device *source, const struct device *core,
                          struct auxtrace_unit *unit, GError **error);
