/*
 * What fuzz_saved.c tells its mutator. libFuzzer keeps refused files for the new checks that they
 * reach, but their mutations would only be refused again. For the main thread.
 */
#pragma once

#include <glib.h>

struct saved_verdicts {
    GHashTable *refused;   /* a set of their g_bytes_hash(); or NULL */
    GBytes *last_accepted; /* or NULL */
};

extern struct saved_verdicts saved_verdicts;
