/*
 * All the calls, branches, waits and gaps of a capture, for what shows the order of events. The
 * daemon fixes the order of samples only within a thread, so the log keeps each thread's apart, and
 * an export starts when it has them all. The samples can outgrow memory, so they are kept in
 * spools: see spool.h.
 *
 * A number is -1, and a string is NULL, for what is not known. Only the main thread may call.
 */
#pragma once

#include "client/base/row_table.h"
#include "client/export/spool.h"
#include "client/profile/profile.h"
#include "client/samples/sample_members.h"
#include "client/session/session.h"

/* Loading moves a file by whole pages, so these bits of an address are as linked. */
#define SAMPLE_LOG_PAGE_MASK 0xfff

/* A function's index depends on timing, so an export must not write it out. */
struct logged_function {
    const char *sym;
    const char *dso;
    uint64_t start_in_page; /* with a sym */
    uint64_t start;         /* with none: as linked, or PROFILE_NO_ADDRESS */
};

enum logged_kind {
    LOGGED_CALL,
    LOGGED_BRANCH,
    LOGGED_WAIT,
    LOGGED_GAP,
};

/* The fields mean what those of the protocol's Sample do. */
struct logged_sample {
    enum logged_kind kind;
    int32_t cpu;
    const char *comm;
    int64_t time; /* of a call or a wait, its end */
    uint64_t ip;
    int32_t function;
    int32_t depth;
    union {
        struct {
            uint64_t site;
            int64_t entry_time;
            int64_t first_instruction;
            int64_t instructions;
            int64_t taken_branches;
            int64_t off_cpu;
            bool call_seen;
            bool return_seen;
            bool jumped;
            bool entry_measured;
            bool exit_measured;
        } call;
        struct {
            uint64_t addr;
            uint64_t symoff;
            uint64_t addr_symoff;
            int32_t addr_function;
            unsigned flags;
        } branch;
        struct {
            int64_t entry_time;
        } wait;
        struct {
            const char *reason;
            bool lost;
        } gap;
    };
};

struct logged_thread {
    int64_t pid;
    int64_t tid;
    int64_t cpu; /* only for an idle task, or trace with no thread */
    int64_t track;
    const char *comm; /* its last */

    struct spool records;
};

struct sample_log {
    struct row_table
        threads; /* sorted by their IDs at the end, after which keys cannot be looked up */
    struct row_table functions;
    int64_t time_from; /* of the span; a call that began before it has its true entry */
    int64_t time_to;
    int64_t earliest;     /* INT64_MAX if no record has a time */
    bool is_of_some_code; /* a filter has left code out, but not the gaps in it */
    int64_t branches;
    int64_t calls;
    bool is_timed; /* some times come from timestamps, and not just from AUX buffers */
    GHashTable *strings;
    struct spool_file file;
};

struct sample_log_request {
    const char *what;  /* names the command or the format in errors */
    bool all_branches; /* otherwise, only calls and the places where trace begins and ends */
    bool waits;
    bool
        may_be_empty; /* otherwise it is an error to find no call, nor a branch if all are wanted */
};

/* Reads the capture's history, or the span of the filter. */
struct sample_log *sample_log_collect(struct session *session,
                                      const struct sample_log_request *request,
                                      struct output *output, GError **error);
void sample_log_free(struct sample_log *log);
typedef struct sample_log SampleLog;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SampleLog, sample_log_free)

/* The name of each function, by its index. The array owns them. */
GPtrArray *sample_log_name_functions(const struct sample_log *log);

/* Such as "[lost: overflow]". The caller frees it. */
char *sample_log_name_gap(const struct logged_sample *gap);

#define SAMPLE_LOG_WAIT_NAME "[off CPU]"
