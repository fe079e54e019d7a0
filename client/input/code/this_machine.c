#include "client/input/code/this_machine.h"

#include <elf.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <time.h>

#include "client/input/common/cursor.h"
#include "proto/time_units.h"

enum {
    /* perf's clock is not corrected by NTP, so it may be ahead of the time since boot. */
    CLOCK_SLACK_SECONDS = 60,
    CLOCK_DRIFT_DIVISOR = 1000,
};

/* Like perf, this obeys $SYSFS_PATH. Returns the content for the caller to free, or NULL. */
static char *read_sysfs(const char *name, gsize *size)
{
    const char *root = g_getenv("SYSFS_PATH");
    g_autofree char *path = g_build_filename(root ? root : "/sys", name, NULL);
    char *content = NULL;
    g_file_get_contents(path, &content, size, NULL);
    return content;
}

static char *running_kernel_build_id(void)
{
    gsize size = 0;
    g_autofree char *content = read_sysfs("kernel/notes", &size);
    struct cursor notes = cursor_over(content ? content : "", size);
    while (notes.left > 0 && !notes.overrun) {
        uint32_t name_size = cursor_u32(&notes);
        uint32_t value_size = cursor_u32(&notes);
        uint32_t type = cursor_u32(&notes);
        struct cursor name = cursor_take(&notes, name_size);
        cursor_skip(&notes, -name_size % sizeof(uint32_t));
        struct cursor value = cursor_take(&notes, value_size);
        if (type == NT_GNU_BUILD_ID && g_str_equal(cursor_string(&name), ELF_NOTE_GNU))
            return cursor_to_hex(value);
        cursor_skip(&notes, -value_size % sizeof(uint32_t));
    }
    return NULL;
}

static bool has_other_cpu(const struct traced_machine *machine)
{
    g_autofree char *own = read_sysfs(machine->arch->cpu_id_file, NULL);
    const char *recorded = machine->host->cpu_id;
    return own && recorded && !machine->arch->is_same_cpu_model(own, recorded);
}

/* Usable memory changes with the size of the kernel, and often from one boot to the next. */
static bool has_other_memory(const struct recorded_host *host)
{
    struct sysinfo own;
    return host->memory_kib != 0 && sysinfo(&own) == 0 &&
           (uint64_t)own.totalram * own.mem_unit / 1024 != host->memory_kib;
}

static bool is_from_earlier_boot(const struct traced_machine *machine)
{
    struct timespec uptime;
    clock_gettime(CLOCK_BOOTTIME, &uptime);
    int64_t boot = time(NULL) - uptime.tv_sec;
    int64_t written = machine->host->file_time;
    if (written != 0 && written < boot)
        return true;
    /*
     * perf's clock starts at boot, so no record's time can exceed the uptime when the file was
     * written.
     */
    int64_t age = written != 0 ? MIN(written - boot, uptime.tv_sec) : uptime.tv_sec;
    return machine->timed && !machine->has_own_clock &&
           *machine->latest_position / NANOSECONDS_PER_SECOND >
               age + age / CLOCK_DRIFT_DIVISOR + CLOCK_SLACK_SECONDS;
}

static bool differs(const char *recorded, const char *own)
{
    return recorded && !g_str_equal(recorded, own);
}

bool this_machine_is_ruled_out(const struct traced_machine *machine)
{
    struct utsname own;
    return uname(&own) != 0 || differs(machine->host->name, own.nodename) ||
           differs(machine->kernel_release, own.release);
}

bool this_machine_is_traced(const struct input_options *options,
                            const struct traced_machine *machine)
{
    const struct recorded_host *host = machine->host;
    struct utsname own;
    if (uname(&own) != 0 || differs(host->architecture, own.machine))
        return false;
    if (options->is_from_this_machine)
        return true;
    if (!host->name || !machine->kernel_release || this_machine_is_ruled_out(machine) ||
        has_other_cpu(machine))
        return false;
    /*
     * Different builds can share a release, so a recording with no build ID must be from this boot.
     */
    g_autofree char *running = running_kernel_build_id();
    if (running && host->kernel_build_id)
        return g_str_has_prefix(running, host->kernel_build_id);
    return !has_other_memory(host) && !is_from_earlier_boot(machine);
}
