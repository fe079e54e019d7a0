/*
 * An agent for a board with no perf: pushes one raw ETE buffer, and the memory that it ran in.
 *
 *     cc agent.c -o agent $(pkg-config --cflags --libs auxtrace)
 *     ./agent trace.bin memory.bin 0x400000
 */
#include <auxtrace.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static struct auxtrace_bytes whole_file(const char *path)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) != 0) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    return (struct auxtrace_bytes){.fd = fd, .size = (uint64_t)status.st_size};
}

static bool push(struct auxtrace_agent *agent, struct auxtrace_bytes trace,
                 struct auxtrace_bytes memory, uint64_t address)
{
    const struct auxtrace_capture capture = {.name = "board"};
    /* A real agent reads these from the trace unit. */
    const struct auxtrace_unit unit = {
        .protocol = AUXTRACE_ETE,
        .cpu = 0,
        .trace_id = 0x10,
        .register_count = 5,
        .registers = {{"TRCCONFIGR", 0x841},
                      {"TRCIDR0", 0x28000ea1},
                      {"TRCIDR1", 0x4100fff0},
                      {"TRCIDR2", 0x20001088},
                      {"TRCDEVARCH", 0x47715a13}},
    };
    const struct auxtrace_image image = {.path = "firmware", .raw = true, .bytes = memory};
    const struct auxtrace_sideband mapping = {
        .type = AUXTRACE_MMAP,
        .pid = AUXTRACE_NONE,
        .tid = AUXTRACE_NONE,
        .cpu = AUXTRACE_NONE,
        .mmap = {.address = address, .length = memory.size, .path = image.path},
    };
    const struct auxtrace_aux buffer = {
        .bytes = trace, .raw = true, .cpu = 0, .tid = AUXTRACE_NONE};

    return auxtrace_connect(agent, NULL) == AUXTRACE_OK &&
           auxtrace_open(agent, &capture) == AUXTRACE_OK &&
           auxtrace_add_units(agent, &unit, 1) == AUXTRACE_OK &&
           auxtrace_add_image(agent, &image) == AUXTRACE_OK &&
           auxtrace_add_sideband(agent, &mapping) == AUXTRACE_OK &&
           auxtrace_add_aux(agent, &buffer) == AUXTRACE_OK && auxtrace_close(agent) == AUXTRACE_OK;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: agent TRACE MEMORY ADDRESS\n", stderr);
        return 2;
    }
    struct auxtrace_bytes trace = whole_file(argv[1]);
    struct auxtrace_bytes memory = whole_file(argv[2]);
    struct auxtrace_agent *agent = auxtrace_agent_new();
    bool pushed = push(agent, trace, memory, strtoull(argv[3], NULL, 0));
    if (pushed)
        puts(auxtrace_status(agent));
    else
        fprintf(stderr, "agent: %s\n", auxtrace_message(agent));
    auxtrace_agent_free(agent);
    return pushed ? EXIT_SUCCESS : EXIT_FAILURE;
}
