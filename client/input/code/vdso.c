#include "client/input/code/vdso.h"

#include <gelf.h>
#include <sys/auxv.h>

#include "client/input/code/process.h"
#include "client/input/code/this_machine.h"

#define VDSO "[vdso]"

static struct file *copy_traced(const struct wanted_image *vdso)
{
    if (!process_has_code_at(vdso->pid, vdso->address, VDSO))
        return NULL;
    g_autoptr(File) memory = process_open_memory(vdso->pid);
    g_autoptr(File) copy = memory ? file_new_scratch(memory->path, true, NULL) : NULL;
    return copy && process_copy_memory(memory, vdso->address, vdso->length, copy)
               ? g_steal_pointer(&copy)
               : NULL;
}

/* All processes of one word size share a vdso. */
static struct file *copy_own(const struct wanted_image *vdso)
{
    uint64_t address = getauxval(AT_SYSINFO_EHDR);
    uint64_t size = process_own_code_size(address, VDSO);
    if (size != vdso->length || (address > UINT32_MAX) != (vdso->address > UINT32_MAX))
        return NULL;
    g_autoptr(File) copy = file_new_scratch("this machine's vdso", true, NULL);
    return copy && file_append(copy, cursor_over(GSIZE_TO_POINTER(address), size), NULL)
               ? g_steal_pointer(&copy)
               : NULL;
}

struct file *vdso_copy(const struct input_options *options, const struct traced_machine *machine,
                       const struct wanted_image *vdso)
{
    bool is_from_here = this_machine_is_traced(options, machine);
    struct file *own = is_from_here ? copy_own(vdso) : NULL;
    /*
     * The vdso's address is random, so it tells the traced process from another with the same pid.
     */
    bool may_be_running = is_from_here || (machine->is_live && !this_machine_is_ruled_out(machine));
    return own || !may_be_running ? own : copy_traced(vdso);
}

bool vdso_has_patch_sites(const struct file *file)
{
    Elf *elf = elf_begin(file->fd, ELF_C_READ, NULL);
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    bool has_sites = false;
    for (Elf_Scn *handle = NULL; !has_sites && (handle = elf_nextscn(elf, handle));) {
        GElf_Shdr section;
        has_sites = gelf_getshdr(handle, &section) && section.sh_size > 0 &&
                    g_strcmp0(elf_strptr(elf, names, section.sh_name), ".altinstructions") == 0;
    }
    elf_end(elf);
    return has_sites;
}
