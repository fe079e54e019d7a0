/* The functions of Go's runtime that the rules for stacks know. go_roles.c has their names. */
#pragma once

#include "daemon/image/image.h"

enum go_role {
    GO_NONE,
    GO_OTHER,        /* any other part of the runtime */
    GO_ENTER,        /* jumps into a goroutine */
    GO_LEAVE,        /* leaves a goroutine for the thread's own stack */
    GO_GROW,         /* grows a goroutine's stack */
    GO_WAIT,         /* stops a goroutine, unless it turns out that it can go on */
    GO_SCHEDULE,     /* picks the next goroutine */
    GO_EXECUTE,      /* runs a goroutine */
    GO_EXIT,         /* where a goroutine's first function returns to */
    GO_PREEMPT,      /* a signal's handler makes a goroutine call this, to preempt it */
    GO_SIGNAL_PANIC, /* and this, after a fault */
    GO_CALLBACK,     /* a call from C into Go */
    GO_JUMP_TO_DEFERRED,
    GO_PANIC,
    GO_RECOVER,
    /* A panic's search for frames with deferred calls. */
    GO_NEXT_DEFERS,      /* since Go 1.22 */
    GO_NEXT_OPEN_DEFERS, /* before 1.22, and only for defers that are compiled inline */
    GO_UNWIND_ONE,       /* since Go 1.21 */
    GO_TRACEBACK,        /* before 1.21, with GO_VISIT_FRAME as its callback */
    GO_VISIT_FRAME,
};

/* The symbol may be NULL. */
static inline enum go_role symbol_go_role(const struct symbol *symbol)
{
    return symbol ? symbol->go_role : GO_NONE;
}

/*
 * Gives the symbols their roles, if the image is Go's: that is, if it has runtime.goexit. For
 * functions_settle().
 */
void go_roles_settle(struct image *image);
