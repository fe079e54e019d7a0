/*
 * A bookmark makes a capture's threads count apart what they have run since it last read them. It
 * is a number from 1, below 2^63, and begins to exist when a question (queries.h) or a skip first
 * has it. These calls wait for replay jobs, so they are for a worker.
 */
#pragma once

#include "daemon/capture/capture.h"

/* Moves the bookmark to the present in the threads that the filter takes. */
void capture_skip_changes(struct capture *capture, uint64_t bookmark, const struct filter *filter);

/* Frees what the threads keep for the bookmark. If it is used again, it reads from the start. */
void capture_drop_bookmark(struct capture *capture, uint64_t bookmark);
