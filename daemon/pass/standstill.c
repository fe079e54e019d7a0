#include "daemon/pass/standstill.h"

#include "daemon/base/log.h"

void standstill_init(struct standstill *standstill, struct mutex *lock)
{
    *standstill = (struct standstill){.lock = lock};
    pthread_cond_init(&standstill->changed, NULL);
}

void standstill_clear(struct standstill *standstill)
{
    pthread_cond_destroy(&standstill->changed);
}

void standstill_wait_for_end(struct standstill *standstill)
{
    while (standstill->is_on)
        pthread_cond_wait(&standstill->changed, &standstill->lock->mutex);
}

void standstill_begin_job(struct standstill *standstill)
{
    standstill_wait_for_end(standstill);
    standstill->jobs++;
}

void standstill_end_job(struct standstill *standstill)
{
    if (--standstill->jobs == 0 && standstill->is_on)
        pthread_cond_broadcast(&standstill->changed);
}

bool standstill_is_worth_trying(const struct standstill *standstill, const struct machine *machine)
{
    struct image_pressure pressure = machine_image_pressure(machine);
    return pressure.is_due && pressure.changes != standstill->seen_changes;
}

bool standstill_release_images(struct standstill *standstill, struct release_chance chance)
{
    struct machine *machine = chance.setup.machine;
    struct image_pressure pressure = machine_image_pressure(machine);
    standstill->seen_changes = pressure.changes;
    standstill->is_for_image =
        (standstill->is_for_image || chance.setup.for_image) && pressure.has_idle_images;
    bool is_wanted = (pressure.is_due || standstill->is_for_image) && chance.is_allowed;
    standstill->is_overdue = is_wanted && chance.has_reports;
    if (!is_wanted || standstill->is_overdue)
        return false;

    standstill->is_on = true;
    while (standstill->jobs > 0)
        pthread_cond_wait(&standstill->changed, &standstill->lock->mutex);
    chance.setup.for_image = standstill->is_for_image;
    GPtrArray *images = image_release_run(&chance.setup);
    bool has_released = images != NULL;
    if (has_released && pressure.released_images == 0 && chance.log_name)
        log_line(
            LOG_NOTICE,
            "%s is releasing binaries that are no longer mapped, to make room: they keep their "
            "counts and names, but lose their source lines and edges",
            chance.log_name);
    mutex_unlock(standstill->lock);
    image_release_finish(images, machine_budget(machine));
    mutex_lock(standstill->lock);
    standstill->is_on = standstill->is_for_image = false;
    pthread_cond_broadcast(&standstill->changed);
    return has_released;
}
