/*
 * The traced machine as its sideband describes it: threads, processes and files, now and in the
 * past. Trace is decoded late and out of order, so every question says which moment it is about.
 *
 * A position is a point on the sideband's clock. A watermark is a position up to which nothing more
 * will come. Records wait until the watermark passes them, so that they apply in order.
 *
 * The machine is a lock around parts that each keep their own state: tasks.h, cpus.h,
 * kernel_spaces.h, name_table.h, dso_images.h, pokes.h and sideband_queue.h. Only this folder uses
 * those. Any thread may call here.
 *
 * The dsos and names that it gives out live as long as the machine, and so do threads, unless
 * machine_free_thread() is called. A dso's code and blocks last until machine_release_image().
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/machine/copy.h"
#include "daemon/machine/schedule.h"
#include "daemon/machine/sideband.h"
#include "daemon/machine/space.h"
#include "daemon/machine/thread.h"

#define MACHINE_MAX_CPUS 8192

struct machine;

/* The budget is that of the capture's user, and must outlive the machine. */
struct machine *machine_new(struct budget *budget);
void machine_free(struct machine *machine);

struct budget *machine_budget(const struct machine *machine);

/*
 * Records wait until machine_advance() passes them, and then apply in order of position. If the
 * budget has no room for all of them, none is added.
 */
bool machine_add_sideband(struct machine *machine, const struct sideband *records, size_t count,
                          GError **error);
void machine_advance(struct machine *machine, int64_t watermark);

/* Frees what only trace from before the position could need. `check` may be NULL. */
void machine_forget(struct machine *machine, int64_t position, const struct visit_check *check);

/* How often the machine has left something out for lack of this resource. It takes no lock. */
uint64_t machine_shortages(const struct machine *machine, enum resource resource);

/* Whether it holds so much that the past should be forgotten, even if trace may yet need it. */
bool machine_is_crowded(struct machine *machine);

/* Whether new sideband or code will soon be lost, unless some of the past is forgotten. */
bool machine_is_short_of_room(struct machine *machine);

/* The image bytes in use, if they are near their limit and nothing can be released; else 0. */
uint64_t machine_scarce_image_bytes(struct machine *machine);

/* How many records it has applied, which is a measure of what it cannot forget yet. It takes no
 * lock. */
uint64_t machine_applied_records(const struct machine *machine);

/* Appends the threads that exited after one position and by the other, unless they have been taken.
 */
void machine_list_exited(struct machine *machine, int64_t after, int64_t until, GPtrArray *threads);

/*
 * An exited thread goes in two stages. Each appends the threads that exited before the position,
 * once. A thread is left for a later call if trace at or after the position may still be its own.
 *
 * After the first, only trace from before the position finds the thread by its tid. The second is
 * for when the past is forgotten, and after it nothing finds the thread.
 */
void machine_take_exited(struct machine *machine, int64_t position, GPtrArray *threads);
void machine_take_forgotten(struct machine *machine, int64_t position, GPtrArray *threads);

/*
 * Frees a thread that machine_take_forgotten() gave. It stays readable, and keeps its index, while
 * it is retained or has children; but its own `parent` becomes NULL.
 */
void machine_free_thread(struct machine *machine, const struct thread *thread);

/* The first takes no lock, and the second only for the last reference. Both accept NULL. */
const struct thread *machine_retain_thread(const struct thread *thread);
void machine_release_thread(struct machine *machine, const struct thread *thread);

/* Takes over the caller's reference from the registry, even if it fails. `build_id` may be NULL. */
bool machine_add_image(struct machine *machine, const char *path, const char *build_id,
                       struct image *image, GError **error);

/*
 * Call for a new image, before it is shared. If it is one that was released, its functions will be
 * the same pointers as before, so that a profile does not get them twice.
 */
void machine_continue_names(struct machine *machine, const char *path, const char *build_id,
                            struct image *image);

/* As RenewImage. Returns whether the machine has the image. */
bool machine_renew_image(struct machine *machine, const char *path, const char *build_id);

/*
 * The agent has raised its sideband watermark, so it has sent the mappings of the images that it
 * has added or renewed. It takes no lock.
 */
void machine_end_round(struct machine *machine);

struct image_pressure {
    bool has_idle_images;
    bool is_due;      /* some should be released */
    uint64_t changes; /* it grows whenever another may have become free to go */
    uint64_t released_images;
};

/* It takes no lock. */
struct image_pressure machine_image_pressure(const struct machine *machine);

/*
 * The dsos whose images should be released: see releases.h. The machine has forgotten all their
 * mappings, so no decoder can find their code. But trace that is already decoded may still need it,
 * and those dsos must be in the set `needed`. The caller frees the array.
 */
GPtrArray *machine_choose_releases(struct machine *machine, GHashTable *needed, bool for_image);

struct released_image {
    const struct dso *dso; /* NULL if trace never reached it */
    struct image *image;   /* the caller's reference, from the registry */
};

/*
 * Takes a chosen dso's image away, unless the agent has just named it again. Nobody may be using
 * that image, and afterwards nobody may use its blocks or runs through this dso.
 */
bool machine_release_image(struct machine *machine, struct dso *dso,
                           struct released_image *released);

/* The dsos that trace reached and found no code in, sorted by path. The caller frees the array. */
GPtrArray *machine_list_missed(struct machine *machine);

/*
 * The thread that had the tid at the moment. A tid of NO_ID gives a placeholder thread, of which
 * each `stream` has one.
 */
struct thread_view machine_view_thread(struct machine *machine, int32_t tid, int32_t cpu,
                                       uint32_t stream, const struct moment *moment);

/* The thread's newest names; and whether it had exited by the position. */
struct thread_names machine_last_names(struct machine *machine, const struct thread *thread);
bool machine_has_exited(struct machine *machine, const struct thread *thread, int64_t position);

/* See space_resolve(). With NO_DOMAIN, code sees the kernel of the highest domain. */
struct mapped_range machine_resolve(struct machine *machine, const struct thread *thread,
                                    int32_t cpu, int domain, uint64_t address,
                                    const struct moment *moment, int64_t *changes);

/* See schedule.h. If the moment is a span, the tid is NO_ID unless just one thread ran in it. */
int32_t machine_scheduled_tid(struct machine *machine, int32_t cpu, const struct moment *moment,
                              int64_t *changes);
bool machine_list_turns(struct machine *machine, int32_t cpu, int64_t from, int64_t until,
                        GArray *turns);
bool machine_find_turn(struct machine *machine, int32_t cpu, int32_t tid, int64_t position,
                       struct turn *turn);

/*
 * What happened to a thread that is on `cpu` at `until`. Appends its visits, which are its stays on
 * CPUs, to an array of struct time_span.
 */
struct itinerary machine_find_itinerary(struct machine *machine, const struct thread *thread,
                                        int32_t cpu, int64_t from, int64_t until, GArray *visits);

/* See copy.h. It has the threads of the set `wanted`, whenever they ran. The caller clears it. */
struct machine_copy machine_copy_span(struct machine *machine, struct copied_span span,
                                      GHashTable *wanted);

/*
 * These make a new machine from a copy, in place of sideband and images. The first two give what
 * the copy is to point to. Each dso is a new one, and gets its own reference to the image, which
 * the machine's user must hold. The last needs a valid copy, and sets its threads.
 */
struct dso *machine_restore_dso(struct machine *machine, const char *path, const char *build_id,
                                struct image *image);
const struct name *machine_restore_name(struct machine *machine, const char *text);
void machine_restore(struct machine *machine, struct machine_copy *copy);
