/*
 * A thread's replay at one moment: all that another replayer needs in order to go on from there,
 * without the counts. It refers to the machine's dsos, names and symbols, and to nothing of a pass
 * or of an image's blocks.
 *
 * A replayer fills it when it takes STEP_SAVE. After that it never changes, and any thread may read
 * it. It is counted with g_atomic_rc_box.
 */
#pragma once

#include "daemon/flow/unwound.h"
#include "daemon/replay/graph/saved_contexts.h"
#include "daemon/replay/samples/call_log.h"
#include "daemon/replay/stack/stack_copy.h"

/* The last instruction of the thread's last run. The fields are as in struct block. */
struct saved_instruction {
    struct flow_code code; /* its dso is NULL if there is none */
    uint64_t offset;
    int64_t target;
    const struct symbol *symbol;
    const struct function *function;
    uint8_t size;
    uint8_t kind;
    uint8_t mode;
    uint8_t target_mode;
    bool indirect;
    bool conditional;
    bool may_be_return;
    bool is_plain_return;
    bool switches_stack;
    bool is_taken;
};

/* An array is NULL if it is empty. Most fields are as in follow_state.h. */
struct saved_replay {
    atomic_bool is_ready;
    int64_t time; /* no record that came before it had a later one */

    const struct name *comm;
    int32_t cpu;
    uint32_t execs;
    uint64_t instructions;
    uint64_t taken_branches;
    uint64_t off_cpu;
    uint64_t instructions_at_trace_end;
    struct thread_clock clock;

    uint8_t phase;
    bool has_run;
    bool is_tracing;
    bool is_followed;
    struct saved_instruction last_instruction;
    struct flow_exception exception;
    struct place last;
    struct {
        uint8_t how;
        struct place next;
        bool moves_within_function;
        bool was_switched_out;
    } departure;
    bool has_faulted;
    struct place fault;
    int64_t fault_time;

    struct stack_copy stack;
    struct saved_contexts contexts;
    uint32_t node;
    GArray *calls;   /* of struct open_call, outermost first */
    GArray *samples; /* of references to struct unwound */

    struct saved_stack last_stack;  /* at its last instruction, so a query needs no replayer */
    bool has_moved_from_last_stack; /* `stack` has changed since then */
};

struct saved_replay *saved_replay_new(void);
void saved_replay_release(struct saved_replay *saved);

/* About how many bytes it holds. It must be ready. */
size_t saved_replay_size(const struct saved_replay *saved);

/* For one that has come from outside: whether a replayer can safely go on from it. */
bool saved_replay_is_valid(const struct saved_replay *saved);
