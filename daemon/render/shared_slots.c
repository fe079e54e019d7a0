#include "daemon/render/shared_slots.h"

#include "daemon/base/lock.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* One to fill while the other is read. */
    MIN_SLOTS = 2,
    MAX_SLOTS = 64,
};

struct loan {
    unsigned slot;
    size_t size;
};

struct shared_slots {
    /* These never change. */
    struct budget *budget;
    char *memory;
    unsigned count;

    struct mutex lock;
    bool is_accepted;
    unsigned charged; /* this many slots, from the first, have been used and so hold pages */
    uint64_t free;    /* a bit for each of those */
    struct loan lent[MAX_SLOTS]; /* a ring */
    unsigned oldest_lent;
    unsigned lent_count;
    int64_t last_progress;
};

/* The seals leave the mapping that this returns as the only way to change the file. */
static char *map_and_seal(int fd, size_t size)
{
    if (ftruncate(fd, (off_t)size) != 0)
        return NULL;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return NULL;
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) ==
        0)
        return memory;
    munmap(memory, size);
    return NULL;
}

struct shared_slots *shared_slots_new(struct budget *budget, size_t max_size, int *fd)
{
    unsigned count = (unsigned)MIN(max_size / SHARED_SLOT_SIZE, MAX_SLOTS);
    int file = count < MIN_SLOTS ? -1 : memfd_create("samples", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0)
        return NULL;
    char *memory = map_and_seal(file, count * SHARED_SLOT_SIZE);
    if (!memory) {
        close(file);
        return NULL;
    }
    struct shared_slots *slots = g_new(struct shared_slots, 1);
    *slots = (struct shared_slots){budget, memory, count, .lock = MUTEX_OF(LOCK_SHARED_SLOTS)};
    *fd = file;
    return slots;
}

void shared_slots_free(struct shared_slots *slots)
{
    if (!slots)
        return;
    munmap(slots->memory, slots->count * SHARED_SLOT_SIZE);
    budget_give(slots->budget, RESOURCE_BACKLOG_BYTES, slots->charged * SHARED_SLOT_SIZE);
    g_free(slots);
}

/* An idle subscriber keeps its slots, so most of the budget is left for samples that wait. */
static bool charge_slot(struct budget *budget)
{
    uint64_t reserved = budget->limits[RESOURCE_BACKLOG_BYTES] / 4 * 3;
    return budget_room(budget, RESOURCE_BACKLOG_BYTES) >= reserved + SHARED_SLOT_SIZE &&
           budget_take(budget, RESOURCE_BACKLOG_BYTES, SHARED_SLOT_SIZE, NULL);
}

char *shared_slots_take(struct shared_slots *slots)
{
    WITH_MUTEX(&slots->lock);
    if (slots->free != 0) {
        /* Always the lowest, so that few slots are in use and they stay in the cache. */
        unsigned number = (unsigned)__builtin_ctzll(slots->free);
        slots->free &= slots->free - 1;
        return slots->memory + number * SHARED_SLOT_SIZE;
    }
    if (!slots->is_accepted || slots->charged == slots->count || !charge_slot(slots->budget))
        return NULL;
    return slots->memory + slots->charged++ * SHARED_SLOT_SIZE;
}

size_t shared_slots_offset(const struct shared_slots *slots, const char *slot)
{
    return (size_t)(slot - slots->memory);
}

static unsigned number_of(const struct shared_slots *slots, const char *slot)
{
    return (unsigned)(shared_slots_offset(slots, slot) / SHARED_SLOT_SIZE);
}

void shared_slots_put_back(struct shared_slots *slots, const char *slot)
{
    WITH_MUTEX(&slots->lock);
    slots->free |= UINT64_C(1) << number_of(slots, slot);
}

void shared_slots_lend(struct shared_slots *slots, const char *slot, size_t size)
{
    WITH_MUTEX(&slots->lock);
    if (slots->lent_count == 0)
        slots->last_progress = g_get_monotonic_time();
    slots->lent[(slots->oldest_lent + slots->lent_count++) % MAX_SLOTS] =
        (struct loan){number_of(slots, slot), size};
}

struct returned_slots shared_slots_note_receipts(struct shared_slots *slots, size_t count)
{
    WITH_MUTEX(&slots->lock);
    /* Nothing is lent before the first receipt, so that one gives nothing back. */
    slots->is_accepted |= count > 0;
    struct returned_slots returned = {.count = (unsigned)MIN(count, slots->lent_count)};
    for (unsigned i = 0; i < returned.count; i++) {
        struct loan loan = slots->lent[slots->oldest_lent];
        slots->oldest_lent = (slots->oldest_lent + 1) % MAX_SLOTS;
        slots->free |= UINT64_C(1) << loan.slot;
        returned.size += loan.size;
    }
    slots->lent_count -= returned.count;
    if (returned.count > 0)
        slots->last_progress = g_get_monotonic_time();
    return returned;
}

int64_t shared_slots_stalled_for(struct shared_slots *slots)
{
    WITH_MUTEX(&slots->lock);
    return slots->lent_count > 0 ? g_get_monotonic_time() - slots->last_progress : 0;
}
