/*
 * The decoder that is Arm's OpenCSD library: one tree for each stream, fed unframed bytes.
 *
 * The library runs in the daemon's process, and version 1.3.3 has faults that trace can reach.
 * These are the faults, and the guard against each. The guards rest on fuzzing, not on proof.
 *
 * In guard.c and tree.c:
 * - It crashes on a Mispredict after an address, and on an exception committed before its address,
 *   and uses freed memory for a Q packet without an address. A second parser sees each packet
 *   first, and such a packet is a `damaged` gap, even in valid trace.
 * - It crashes while recovering from a bad packet. It is told to halt, and is reset.
 * - It crashes on code in the last bytes of the address space. The last page is hidden from it.
 * - It keeps uncommitted packets without limit. It is reset after 64 KiB of them.
 * - It starts from an uninitialised address. It is given address 0 first.
 *
 * In decoder.c:
 * - It walks through any amount of memory for one packet. Past a limit, that is a `wrong_image`
 *   gap.
 * - It forgets what was speculative before a sync point. It is given stand-in atoms.
 * - It ignores commits in cycle count packets. What that costs is an `unsupported` gap.
 * - It pops its return stack when an exception gives a branch's target. It is given an address
 *   first.
 * - It empties that stack too soon at a sync point. The Trace Info waits for the next atoms.
 * - It leaves an Armv8-M exception return out of commits. It is given a stand-in packet.
 *
 * In elements.c, where its ranges are checked against the code:
 * - It misses the branches of Armv8.1-M, and of Armv9.5 and later, and takes an untaken `b` on
 *   trust.
 * - It walks on past the address of an exception or of a PTM waypoint update.
 * Either gives a gap. For Cortex-A the library is the reference, so its output is kept as well.
 *
 * It withdraws a cancelled ETMv3 instruction only if that was alone in its header, so etm3.c does
 * that. It leaks with each decoder, which leaks.c prevents.
 */
#pragma once

#include "daemon/decode/decoder.h"

extern const struct decoder_type opencsd_decoder_type;
