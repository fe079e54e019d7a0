/*
 * Helper processes. libdw, Capstone and the demanglers all parse what clients send, and can be made
 * to crash, spin or take any amount of memory, so each runs in a copy of this program that has
 * limits and can open no file. A helper starts when it is first asked, and ends when it is idle.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum service {
    SERVICE_DEMANGLE,
    SERVICE_DISASSEMBLE,
    SERVICE_LINES,
    SERVICE_COUNT,
};

#define HELPER_FLAG "--helper="
enum {
    HELPER_FD = 3,
    HELPER_MAX_MESSAGE = 1 << 20,
};

/* Set `service`, and zero the rest. One thread at a time may use it; workers only. */
struct helper {
    enum service service;
    pid_t pid; /* 0 if it is not running */
    int fd;
};

/* Declares that this program's main() handles HELPER_FLAG. Until then, no helper starts. */
void helpers_enable(void);

enum helper_result {
    HELPER_ANSWERED,
    HELPER_FAILED,      /* this request failed, and the helper has been stopped */
    HELPER_UNAVAILABLE, /* it cannot start, whatever the request */
};

/* Sends a helper that has just started what it must know before its first request. */
typedef bool helper_setup(int fd, const void *user_data);

/* Sends a request, starting the helper if need be, and overwrites `reply`. `set_up` may be NULL. */
enum helper_result helper_ask(struct helper *helper, helper_setup *set_up, const void *user_data,
                              const void *request, size_t size, GString *reply);

void helper_stop(struct helper *helper);

/* For both ends. A message is its size, as a uint32_t, and then its bytes. */
bool helper_write(int fd, const void *bytes, size_t size);
bool helper_read(int fd, void *into, size_t size);
bool helper_send(int fd, const void *bytes, size_t size);
bool helper_receive(int fd, GString *message);
