/*
 * libauxtrace: feeds Arm CoreSight trace to the auxtraced daemon.
 * Build with `pkg-config --cflags --libs auxtrace`.
 *
 * An agent connects, opens a capture, declares its trace units, adds sideband, images and trace,
 * and closes the capture. The interface file, org.auxtrace.varlink, defines each field in full.
 *
 * - Calls block. One thread at a time may use an agent; different agents are independent.
 * - No call keeps a pointer or a descriptor that it is given, and none raises SIGPIPE.
 * - Zero or NULL gives a field its default, except where its comment names AUXTRACE_NONE.
 * - Strings may hold any bytes: what is not UTF-8 arrives as U+FFFD.
 * - A position is a time in nanoseconds or, in a capture that is not timed, any number that grows
 *   with a record's place in the input. Position 0 is before the trace began.
 * - Running out of memory aborts the process.
 */
#ifndef AUXTRACE_H
#define AUXTRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For a CPU, pid or tid that is not known, or does not apply. */
#define AUXTRACE_NONE (-1)

#define AUXTRACE_MAX_REGISTERS 16

/* After anything but AUXTRACE_OK, auxtrace_message() says why. More results may be added. */
enum auxtrace_result {
    AUXTRACE_OK,
    /* After these three the agent is disconnected, and its capture is closed. */
    AUXTRACE_UNREACHABLE,
    AUXTRACE_LOST,
    AUXTRACE_PROTOCOL, /* the peer does not speak auxtraced's protocol */
    /* After the rest, the capture goes on without what the call would have added. */
    AUXTRACE_BAD_INPUT, /* an image or a buffer cannot be read or used */
    AUXTRACE_LIMIT,
    AUXTRACE_NO_SUCH_IMAGE,
    AUXTRACE_REFUSED, /* a field is wrong, or the call is out of order */
};

struct auxtrace_agent;

struct auxtrace_agent *auxtrace_agent_new(void);

/* Hangs up. The daemon closes an open capture, and decodes what it was sent. Accepts NULL. */
void auxtrace_agent_free(struct auxtrace_agent *agent);

/* Why the last call that failed did so. Valid until the next call on the agent. */
const char *auxtrace_message(const struct auxtrace_agent *agent);

/* NULL means $AUXTRACE_SOCKET, or else the daemon's default socket. */
enum auxtrace_result auxtrace_connect(struct auxtrace_agent *agent, const char *socket_path);

/* In place of auxtrace_connect(): uses a duplicate of a connected, blocking socket. */
enum auxtrace_result auxtrace_use_socket(struct auxtrace_agent *agent, int socket_fd);

/* The agent's socket, or -1. Poll it to learn that the daemon has gone; do not read or close it. */
int auxtrace_socket(const struct auxtrace_agent *agent);

/* Turns trace timestamps into sideband time: zero + (counter * mult >> shift). */
struct auxtrace_clock {
    uint64_t shift;
    uint64_t mult;
    uint64_t zero;
    bool is_short; /* first, counter = cycles + ((counter - cycles) & mask) */
    uint64_t cycles;
    uint64_t mask;
};

struct auxtrace_capture {
    const char *name;
    const char *const *labels;          /* "KEY=VALUE", up to a NULL */
    const struct auxtrace_clock *clock; /* only if timestamps come from the sideband's clock */
    bool timed;                         /* positions are times */
    bool ignore_timestamps;
    bool live;   /* the agent cannot wait, so drop samples under load */
    bool shed;   /* when the daemon's queue is full, drop trace rather than wait */
    bool base64; /* never try to pass descriptors */
};

/* An agent has one open capture at a time. */
enum auxtrace_result auxtrace_open(struct auxtrace_agent *agent,
                                   const struct auxtrace_capture *capture);

/* In place of that: the daemon keeps the newest trace, and decodes it only when it is asked about.
 */
enum auxtrace_result auxtrace_open_keep_only(struct auxtrace_agent *agent,
                                             const struct auxtrace_capture *capture);

enum auxtrace_protocol {
    AUXTRACE_ETM3,
    AUXTRACE_PTM,
    AUXTRACE_ETM4,
    AUXTRACE_ETE,
};

struct auxtrace_register {
    const char *name;
    uint64_t value;
};

/*
 * ETM3 and PTM need ETMCR, ETMIDR and ETMCCER; ETM4 TRCCONFIGR and TRCIDR0 to TRCIDR2; and ETE
 * those and TRCDEVARCH.
 */
struct auxtrace_unit {
    enum auxtrace_protocol protocol;
    const char *profile; /* "a", the default, "r" or "m" */
    const char *sink;
    int32_t cpu; /* or AUXTRACE_NONE */
    int32_t trace_id;
    size_t register_count;
    struct auxtrace_register registers[AUXTRACE_MAX_REGISTERS];
};

/* Declare a unit before its trace. Trace with other IDs is skipped. */
enum auxtrace_result auxtrace_add_units(struct auxtrace_agent *agent,
                                        const struct auxtrace_unit *units, size_t count);

enum auxtrace_sideband_type {
    AUXTRACE_MMAP, /* executable memory appears */
    AUXTRACE_COMM, /* a thread gets a name */
    AUXTRACE_FORK,
    AUXTRACE_EXIT,
    AUXTRACE_SWITCH_IN,
    AUXTRACE_SWITCH_OUT,
    AUXTRACE_POKE,     /* the kernel rewrites its own code */
    AUXTRACE_UNTRACED, /* a thread, or with no pid and tid any thread, ran while tracing was off */
    AUXTRACE_SERVICE,  /* a process belongs to a service, as do those that it then forks */
};

struct auxtrace_mmap {
    uint64_t address;
    uint64_t length;
    uint64_t offset;      /* in the image; or, with an anchor, that symbol's run-time address */
    const char *path;     /* with build_id, names the image */
    const char *build_id; /* hexadecimal */
    const char *anchor;   /* for a kernel, a symbol that locates it: "_text" or "_stext" */
};

struct auxtrace_comm {
    const char *name;
    bool exec; /* the process ran a new program */
};

struct auxtrace_parent {
    int32_t pid;
    int32_t tid;
};

struct auxtrace_poke {
    uint64_t address;
    const void *data; /* NULL if the new code is not known */
    size_t size;
};

/* A mapping with no pid is seen by all code on its cpu or, with no cpu either, by all code. */
struct auxtrace_sideband {
    enum auxtrace_sideband_type type;
    int32_t pid; /* these three may be AUXTRACE_NONE */
    int32_t tid;
    int32_t cpu;
    int64_t position;
    int exception_level; /* of a kernel's mmap or poke: only code at this level sees it */
    union {
        struct auxtrace_mmap mmap;
        struct auxtrace_comm comm;
        struct auxtrace_parent parent; /* of a fork */
        struct auxtrace_poke poke;
        int64_t until;       /* the end of untraced time, which began at the position */
        const char *service; /* such as its container's name; "" for none */
    };
};

/*
 * Records may come in any order, until the sideband watermark passes them. They travel in batches,
 * before any trace or watermark that follows them. So a later call can be the one to report that a
 * record was refused, and then none of its batch is added.
 */
enum auxtrace_result auxtrace_add_sideband(struct auxtrace_agent *agent,
                                           const struct auxtrace_sideband *record);

/* What a thread's user stack held: a callchain, or else registers and the memory from sp up. */
struct auxtrace_stack_sample {
    int64_t position;
    int32_t pid;
    int32_t tid;
    const uint64_t *callchain; /* the ip, then return addresses outwards */
    size_t depth;
    const char *mode;                          /* "a64", the default, "a32" or "t32" */
    const struct auxtrace_register *registers; /* pc, sp and lr; and x29, or r7 and r11 */
    size_t register_count;
    const void *stack;
    size_t stack_size;
};

/* Completes stacks whose outer calls were not traced. Batched as sideband is. */
enum auxtrace_result auxtrace_add_stack_sample(struct auxtrace_agent *agent,
                                               const struct auxtrace_stack_sample *sample);

/* `size` bytes at `data` or, if that is NULL, at `offset` in the regular file or memfd `fd`. */
struct auxtrace_bytes {
    const void *data;
    int fd;
    uint64_t offset;
    uint64_t size;
};

struct auxtrace_symbol {
    const char *name;
    uint64_t offset;
    uint64_t size; /* 0: up to the next symbol */
};

struct auxtrace_image {
    const char *path; /* these two must match the mmap records that use the image */
    const char *build_id;
    bool raw; /* plain memory, such as JIT code, and not an ELF file */
    struct auxtrace_bytes bytes;
    struct auxtrace_bytes debug;           /* an ELF file with its symbols and DWARF */
    const struct auxtrace_symbol *symbols; /* names for raw memory */
    size_t symbol_count;
    /*
     * An optional name of your own for this content. If the daemon still has what the same user
     * sent under that name, nothing is sent again. If it does not, and `bytes` is empty, the result
     * is AUXTRACE_NO_SUCH_IMAGE.
     */
    const char *key;
};

/* Supplies code, before or after its mmap records, but before the watermark passes them. */
enum auxtrace_result auxtrace_add_image(struct auxtrace_agent *agent,
                                        const struct auxtrace_image *image);

/*
 * Call before an mmap record, with its path and build_id. AUXTRACE_NO_SUCH_IMAGE says that the
 * capture does not have that image, so add it. Once is enough until the sideband watermark next
 * rises. The daemon releases images that are no longer mapped when it is short of room. If the
 * agent has never called this, it does so only when new code would otherwise be lost.
 */
enum auxtrace_result auxtrace_renew_image(struct auxtrace_agent *agent, const char *path,
                                          const char *build_id);

/* How far the input is complete. Watermarks never move back, so 0 leaves one unchanged. */
struct auxtrace_watermarks {
    int64_t sideband; /* all sideband and images up to here have been added */
    int64_t trace;    /* all trace that ran before here has been added */
};

/* The trace of one uninterrupted period of tracing: what one perf AUX record describes. */
struct auxtrace_aux {
    struct auxtrace_bytes bytes; /* at most 64 MiB, or 47 MiB as base64; 1 MiB is decoded soonest */
    bool partial;                /* the period continues in the next call */
    bool raw;                    /* the trace of one unit, and not a formatter's frames */
    bool truncated;              /* trace was lost after it */
    bool lost_before;
    const char *sink;
    int32_t cpu; /* whose buffer it is, or AUXTRACE_NONE */
    int32_t tid; /* for trace that does not name its thread, or AUXTRACE_NONE */
    int32_t trace_id;
    int64_t position; /* when it ended */
    int64_t horizon;  /* decoding waits for sideband up to here. Default: position */
    struct auxtrace_watermarks watermarks; /* as they stand once these bytes have been added */
};

/* Returns when the daemon has room for more. */
enum auxtrace_result auxtrace_add_aux(struct auxtrace_agent *agent, const struct auxtrace_aux *aux);

enum auxtrace_result auxtrace_set_watermarks(struct auxtrace_agent *agent,
                                             struct auxtrace_watermarks watermarks);

/* Sets the trace watermark of one CPU that is known to be ahead of the others. */
enum auxtrace_result auxtrace_set_cpu_watermark(struct auxtrace_agent *agent, int32_t cpu,
                                                int64_t trace);

struct auxtrace_cpu_watermark {
    int32_t cpu;
    int64_t trace;
};

/* Both of the above in one call, for any number of CPUs. */
enum auxtrace_result auxtrace_set_all_watermarks(struct auxtrace_agent *agent,
                                                 struct auxtrace_watermarks watermarks,
                                                 const struct auxtrace_cpu_watermark *cpus,
                                                 size_t cpu_count);

/*
 * For an agent that traces in bursts: tracing has been on for `traced` of `elapsed` nanoseconds.
 * Sets *cpu_time to the nanoseconds that the capture has cost the daemon so far.
 */
enum auxtrace_result auxtrace_set_traced_time(struct auxtrace_agent *agent, int64_t traced,
                                              int64_t elapsed, int64_t *cpu_time);

/*
 * For the agent of a keep-only capture, if it sends trace only on demand. Call it several times a
 * second, with `taken` 0 at first. When *wanted is above `taken`, add the newest trace, set
 * watermarks that let all of it be decoded, and call again with `taken` set to that *wanted.
 * Queries and clips wait up to 10 seconds for this.
 */
enum auxtrace_result auxtrace_poll_snapshots(struct auxtrace_agent *agent, int64_t taken,
                                             int64_t *wanted);

/* Gives the time of day at a position, in nanoseconds since 1970. Profiles are dated from it. */
enum auxtrace_result auxtrace_set_wall_clock(struct auxtrace_agent *agent, int64_t position,
                                             int64_t time);

/* Says that all input is complete, and returns when all of it is decoded. */
enum auxtrace_result auxtrace_close(struct auxtrace_agent *agent);

/* The JSON status of the capture that was closed last, or NULL. Valid until the next close. */
const char *auxtrace_status(const struct auxtrace_agent *agent);

#ifdef __cplusplus
}
#endif

#endif
