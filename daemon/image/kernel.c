#include "daemon/image/kernel.h"

#include "daemon/arch/arch.h"

void kernel_describe_memory(const GArray *names, struct image *image,
                            struct reservation *reservation)
{
    for (const struct arch *arch = NULL; (arch = arch_next(arch));) {
        if (arch->describe_kernel_memory(names, image, reservation))
            return;
    }
}
