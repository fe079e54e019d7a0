/* The formats are those of pcHeader, functab, _func and moduledata in Go's runtime. */
#include "daemon/image/go_symbols.h"

#include "daemon/image/ranges.h"

#include <string.h>

enum {
    FIXED_HEADER_BYTES = 8, /* the magic number, two zeros, and the sizes of code and pointers */
    MODULE_TEXT_WORD = 22,
    RELOCATIONS_PER_RESERVATION = 1024,
    RANK = -1, /* below every ELF symbol */
};

/*
 * One version of the table. The _word fields are indexes of the pointer-sized words that follow the
 * fixed header. Word 0 is the number of functions.
 */
struct format {
    uint32_t magic;
    uint8_t words;
    uint8_t text_word;      /* 0 if functions have addresses, not offsets from the text */
    uint8_t names_word;     /* 0 if the offsets of names count from the header */
    uint8_t functions_word; /* 0 if the index of functions follows the header */
};

static const struct format formats[] = {
    {0xfffffffb, 1, 0, 0, 0}, /* Go 1.2 */
    {0xfffffffa, 7, 0, 2, 6}, /* Go 1.16 */
    {0xfffffff0, 8, 2, 3, 7}, /* Go 1.18 */
    {0xfffffff1, 8, 2, 3, 7}, /* Go 1.20 */
};

/* Bytes of the file, and where they are loaded. */
struct span {
    const uint8_t *bytes;
    uint64_t size;
    uint64_t address;
};

/* A pointer that the loader fills in. The file itself may have 0 there. */
struct relocation {
    uint64_t address;
    uint64_t size;
    uint64_t value;
};

struct table {
    struct elf_reader *reader;
    const struct format *format;
    size_t pointer_size;
    struct span all;
    struct span names;
    struct span records;
    struct span index; /* each function's start and record; then the last function's end */
    size_t field_size;
    uint64_t count;
    uint64_t text;
    GArray *relocations;
};

/* It is empty if the offset is past the end. */
static struct span span_from(struct span span, uint64_t offset)
{
    if (offset >= span.size)
        return (struct span){0};
    return (struct span){span.bytes + offset, span.size - offset, span.address + offset};
}

/* 0 if it is past the end. */
static uint64_t number_at(struct span span, uint64_t offset, size_t size)
{
    struct span rest = span_from(span, offset);
    uint64_t value = 0;
    for (size_t i = 0; size <= rest.size && i < size; i++)
        value |= (uint64_t)rest.bytes[i] << 8 * i;
    return value;
}

static uint64_t pointer_at(const struct table *table, struct span span, uint64_t offset)
{
    const struct relocation *relocation =
        ranges_find(table->relocations, sizeof *relocation, span.address + offset);
    return relocation ? relocation->value : number_at(span, offset, table->pointer_size);
}

static struct span section_named(struct elf_reader *reader, const char *name)
{
    const struct elf_section *section = elf_reader_find(reader, name);
    const uint8_t *bytes = elf_reader_bytes(reader, section);
    return bytes ? (struct span){bytes, section->header.sh_size, section->header.sh_addr}
                 : (struct span){0};
}

static uint64_t header_offset(const struct table *table, unsigned word)
{
    return FIXED_HEADER_BYTES + word * table->pointer_size;
}

static struct span part_at(const struct table *table, unsigned word)
{
    uint64_t offset = number_at(table->all, header_offset(table, word), table->pointer_size);
    return span_from(table->all, word ? offset : 0);
}

static bool read_header(struct table *table, struct span span)
{
    const struct format *format = NULL;
    uint64_t magic = number_at(span, 0, 4);
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
        format = formats[i].magic == magic ? &formats[i] : format;
    if (!format || number_at(span, 4, 4) !=
                       ((size_t)table->reader->arch->go_quantum << 16 | table->pointer_size << 24))
        return false;
    table->format = format;
    table->all = span;
    table->names = part_at(table, format->names_word);
    table->records = part_at(table, format->functions_word);
    table->index = format->functions_word ? table->records
                                          : span_from(span, header_offset(table, format->words));
    table->field_size = format->text_word ? 4 : table->pointer_size;
    table->count = number_at(span, header_offset(table, 0), table->pointer_size);
    return table->count > 0 && table->count < table->index.size / (2 * table->field_size) &&
           table->names.size > 0;
}

static bool find_table(struct table *table)
{
    struct elf_reader *reader = table->reader;
    if (read_header(table, section_named(reader, ".gopclntab")) ||
        read_header(table, section_named(reader, ".data.rel.ro.gopclntab")))
        return true;
    if (!elf_reader_find(reader, ".go.buildinfo") && !elf_reader_find(reader, ".note.go.buildid"))
        return false;
    /* In position-independent code, a C linker merges the table into this section. */
    struct span data = section_named(reader, ".data.rel.ro");
    for (uint64_t at = 0; at < data.size; at += table->pointer_size) {
        if (data.bytes[at] >= 0xf0 && read_header(table, span_from(data, at)))
            return true;
    }
    return false;
}

static bool holds(struct span span, uint64_t address)
{
    return address - span.address < span.size;
}

/*
 * Collects the relocations of pointers in either span. Only RELA sections matter, as REL leaves the
 * value in the file.
 */
static void read_relocations(struct table *table, struct span one, struct span other)
{
    struct elf_reader *reader = table->reader;
    GArray *kept = table->relocations;
    for (size_t i = 0; i < reader->section_count; i++) {
        const struct elf_section *section = &reader->sections[i];
        bool is_loaders =
            section->header.sh_type == SHT_RELA && section->header.sh_flags & SHF_ALLOC;
        Elf_Data *entries = is_loaders ? elf_reader_table(reader, section) : NULL;
        GElf_Rela entry;
        for (int j = 0; entries && elf_relocation_at(entries, j, &entry); j++) {
            if (elf_relocation_kind(reader, &entry) != RELOCATION_RELATIVE ||
                !(holds(one, entry.r_offset) || holds(other, entry.r_offset)))
                continue;
            struct relocation relocation = {entry.r_offset, 1, (uint64_t)entry.r_addend};
            if (kept->len % RELOCATIONS_PER_RESERVATION == 0 &&
                !reservation_add(reader->reservation,
                                 3 * sizeof relocation * RELOCATIONS_PER_RESERVATION))
                return;
            g_array_append_val(kept, relocation);
        }
    }
    ranges_sort(kept, NULL);
}

/* Finds where Go's code starts. No section says, as C code can come first. False if not found. */
static bool find_text(struct table *table)
{
    struct span module = section_named(table->reader, ".go.module");
    read_relocations(table, table->all, module);
    if (!table->format->text_word)
        return true;
    table->text = pointer_at(table, table->all, header_offset(table, table->format->text_word));
    /* Since Go 1.26, only the moduledata has the address. */
    if (table->text == 0 && pointer_at(table, module, 0) == table->all.address)
        table->text = pointer_at(table, module, MODULE_TEXT_WORD * table->pointer_size);
    return table->text != 0;
}

static uint64_t start_of(const struct table *table, uint64_t index)
{
    uint64_t at = 2 * index * table->field_size;
    return table->format->text_word ? table->text + number_at(table->index, at, table->field_size)
                                    : pointer_at(table, table->index, at);
}

/* NULL if the record or the name is not all in the table. */
static const char *name_of(const struct table *table, uint64_t index)
{
    size_t size = table->field_size;
    struct span record =
        span_from(table->records, number_at(table->index, (2 * index + 1) * size, size));
    struct span name = span_from(table->names, number_at(record, size, 4));
    if (record.size < size + 4 || name.size == 0)
        return NULL;
    /* candidates_add() cuts a longer one. */
    return name.size > SYMBOL_MAX_NAME || memchr(name.bytes, 0, name.size)
               ? (const char *)name.bytes
               : NULL;
}

static void read_functions(const struct table *table, const struct image *image,
                           struct candidates *candidates)
{
    for (uint64_t i = 0; i < table->count; i++) {
        uint64_t start = start_of(table, i);
        uint64_t end = start_of(table, i + 1);
        const char *name = name_of(table, i);
        const struct segment *segment = image_segment_at_address(image, start);
        if (!name || end < start)
            return;
        if (!segment || !name[0] || end == start)
            continue;
        struct candidate candidate = {
            .offset = segment->offset + (start - segment->address),
            .address = start,
            .size = end - start,
            .room = segment->size - (start - segment->address),
            .name = name,
            .rank = RANK,
        };
        if (!candidates_add(candidates, candidate, ""))
            return;
    }
}

static bool has_go_names(const struct candidates *candidates)
{
    for (guint i = 0; i < candidates->list->len; i++) {
        const char *name = g_array_index(candidates->list, struct candidate, i).name;
        if (strcmp(name, "runtime.text") == 0) /* which no dynamic symbol table has */
            return true;
    }
    return false;
}

void go_symbols_read(struct elf_reader *reader, const struct image *image,
                     struct candidates *candidates)
{
    g_autoptr(GArray) relocations = g_array_new(false, false, sizeof(struct relocation));
    struct table table = {
        .reader = reader,
        .pointer_size = reader->header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4,
        .relocations = relocations,
    };
    if (find_table(&table) && !has_go_names(candidates) && find_text(&table))
        read_functions(&table, image, candidates);
}
