/*
 * The text of the replies to Subscribe. Samples are too many for a JSON library, so the daemon
 * writes them by hand and the client reads them in place. Both take the names from here, and
 * org.auxtrace.varlink says what each one means.
 */
#pragma once

/*
 * A batch of samples is the head, the samples with a separator between each two, and the tail. That
 * is ordinary JSON in which each sample has a line to itself, as the interface promises.
 */
#define SAMPLE_BATCH_KEY "samples"
#define SAMPLE_BATCH_HEAD "{\"continues\":true,\"parameters\":{\"" SAMPLE_BATCH_KEY "\":[\n"
#define SAMPLE_BATCH_SEPARATOR ",\n"
#define SAMPLE_BATCH_TAIL "\n]}}"

/* The keys of a reply whose samples are in shared memory. There, each ends with a newline. */
#define SHARED_BATCH_KEY "shared"
#define SHARED_BATCH_KEY_OFFSET "offset"
#define SHARED_BATCH_KEY_SIZE "size"
#define SHARED_BATCH_KEY_DROPPED "dropped"

/* What a client may send while its call lasts. All are white space, which JSON ignores. */
#define SUBSCRIBER_HEARTBEAT ' '
#define SUBSCRIBER_RECEIPT '\n'
#define SUBSCRIBER_HURRY '\t' /* it wants the answer so far */

/* The values of a sample's type. */
#define SAMPLE_TYPE_BRANCH "branch"
#define SAMPLE_TYPE_INSTRUCTION "instruction"
#define SAMPLE_TYPE_CALL "call"
#define SAMPLE_TYPE_GAP "gap"
#define SAMPLE_TYPE_WAIT "wait"

/* The values in a branch's list of flags. */
#define SAMPLE_FLAG_CALL "call"
#define SAMPLE_FLAG_RETURN "return"
#define SAMPLE_FLAG_CONDITIONAL "conditional"
#define SAMPLE_FLAG_INDIRECT "indirect"
#define SAMPLE_FLAG_SYSCALL "syscall"
#define SAMPLE_FLAG_INTERRUPT "interrupt"
#define SAMPLE_FLAG_ASYNC "async"
#define SAMPLE_FLAG_TRACE_BEGIN "trace_begin"
#define SAMPLE_FLAG_TRACE_END "trace_end"

/* A string literal of what precedes a member's value: SAMPLE_MEMBER(SAMPLE_KEY_IP) is "\"ip\":". */
#define SAMPLE_MEMBER(key) "\"" key "\":"

/* The keys of a sample, and of the frames and last branches in it. */
#define SAMPLE_KEY_TYPE "type"
#define SAMPLE_KEY_CAPTURE "capture"
#define SAMPLE_KEY_CPU "cpu"
#define SAMPLE_KEY_PID "pid"
#define SAMPLE_KEY_TID "tid"
#define SAMPLE_KEY_COMM "comm"
#define SAMPLE_KEY_TIME "time"
#define SAMPLE_KEY_TRACK "track"
#define SAMPLE_KEY_IP "ip"
#define SAMPLE_KEY_SYM "sym"
#define SAMPLE_KEY_SYMOFF "symoff"
#define SAMPLE_KEY_DSO "dso"
#define SAMPLE_KEY_SRCLINE "srcline"
#define SAMPLE_KEY_INLINED "inlined"
#define SAMPLE_KEY_INSN "insn"
#define SAMPLE_KEY_DISASM "disasm"
#define SAMPLE_KEY_ADDR "addr"
#define SAMPLE_KEY_ADDR_SYM "addr_sym"
#define SAMPLE_KEY_ADDR_SYMOFF "addr_symoff"
#define SAMPLE_KEY_ADDR_DSO "addr_dso"
#define SAMPLE_KEY_FLAGS "flags"
#define SAMPLE_KEY_PERIOD "period"
#define SAMPLE_KEY_CALLCHAIN "callchain"
#define SAMPLE_KEY_ROOTED "rooted"
#define SAMPLE_KEY_BRANCHES "branches"
#define SAMPLE_KEY_FROM "from"
#define SAMPLE_KEY_TO "to"
#define SAMPLE_KEY_SITE "site"
#define SAMPLE_KEY_START "start"
#define SAMPLE_KEY_DEPTH "depth"
#define SAMPLE_KEY_ENTRY_TIME "entry_time"
#define SAMPLE_KEY_EXIT_TIME "exit_time"
#define SAMPLE_KEY_FIRST_INSTRUCTION "first_instruction"
#define SAMPLE_KEY_INSTRUCTIONS "instructions"
#define SAMPLE_KEY_TAKEN_BRANCHES "taken_branches"
#define SAMPLE_KEY_CALL_SEEN "call_seen"
#define SAMPLE_KEY_RETURN_SEEN "return_seen"
#define SAMPLE_KEY_JUMPED "jumped"
#define SAMPLE_KEY_ENTRY_MEASURED "entry_measured"
#define SAMPLE_KEY_EXIT_MEASURED "exit_measured"
#define SAMPLE_KEY_OFF_CPU "off_cpu"
#define SAMPLE_KEY_TIMED "timed"
#define SAMPLE_KEY_REASON "reason"
#define SAMPLE_KEY_LOST "lost"
#define SAMPLE_KEY_BYTES "bytes"
#define SAMPLE_KEY_SAMPLES "samples"
