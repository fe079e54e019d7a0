/*
 * Talks to systemd, if that has started the daemon. Only then is its library loaded. Only the event
 * loop's thread may call.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* As sd_notifyf(). */
void systemd_notify(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* In microseconds; 0 if there is no watchdog. */
uint64_t systemd_watchdog_interval(void);

/* How many descriptors it has passed. Only the first call finds them. */
int systemd_take_descriptors(void);

/* The first of those, if it is a listening Unix stream socket; or -1. */
int systemd_first_socket(void);
