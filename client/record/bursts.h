/*
 * Streams trace to the daemon. Decoding is slower than tracing, so tracing is turned on only in
 * bursts, whose lengths pacer.h chooses. Turning it off is also what makes the kernel drain the
 * trace hardware.
 */
#pragma once

#include "client/record/recorder.h"

/* This is a `run` of struct recorder_setup. */
void bursts_run(struct recorder *recorder);
