/*
 * Traces all the time with perf in snapshot mode, in which new trace overwrites old in the
 * kernel's buffers. Nothing is copied until a query or a clip is waiting for it.
 *
 * Trace is of no use without the sideband of its time, which cannot be kept for ever. So tracing
 * stops for a moment at the end of each period, which dates the trace, and a period is given up
 * when the next one ends. A period with hardly any trace ends with a snapshot instead, so a program
 * that falls asleep does not lose what it did last.
 */
#pragma once

#include "client/record/recorder.h"

/* This is a `run` of struct recorder_setup. perf takes the last snapshot by itself, as it ends. */
void snapshots_run(struct recorder *recorder);
