/* The formats are those of the LSB's "Exception Frames". */
#include "daemon/image/unwind_tables.h"

#include "daemon/image/functions.h"

#include <dwarf.h>
#include <string.h>

struct unwind_tables {
    const struct arch *arch;
    struct reservation *reservation;
    struct image *image;
    GArray *functions;
    size_t pointer_size;
    struct segment data[2]; /* the sections that may hold call-site tables */
    uint64_t sites_left;    /* bounds the work, as many functions can share one table */
};

struct byte_reader unwind_tables_reader_at(const struct unwind_tables *tables, uint64_t address)
{
    for (size_t i = 0; i < G_N_ELEMENTS(tables->data); i++) {
        if (address - tables->data[i].address < tables->data[i].size)
            return byte_reader_in(&tables->data[i], address);
    }
    return byte_reader_in(image_segment_at_address(tables->image, address), address);
}

uint64_t unwind_tables_code_from(const struct unwind_tables *tables, uint64_t address)
{
    return byte_reader_in(image_segment_at_address(tables->image, address), address).left;
}

static uint64_t extend_sign(uint64_t value, size_t bits)
{
    uint64_t sign = UINT64_C(1) << (MIN(bits, 64) - 1);
    return (value ^ sign) - sign;
}

static uint64_t read_leb128(struct byte_reader *reader, bool is_signed)
{
    uint64_t value = 0;
    for (size_t shift = 0; shift < 64; shift += 7) {
        uint64_t byte = byte_reader_number(reader, 1);
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return is_signed ? extend_sign(value, shift + 7) : value;
    }
    reader->failed = true;
    return 0;
}

static uint64_t read_encoded(const struct unwind_tables *tables, struct byte_reader *reader,
                             uint64_t encoding)
{
    static const uint8_t sizes[8] = {
        [DW_EH_PE_udata2] = 2, [DW_EH_PE_udata4] = 4, [DW_EH_PE_udata8] = 8};
    uint64_t base = (encoding & 0x70) == DW_EH_PE_pcrel ? reader->address : 0;
    bool is_signed = encoding & DW_EH_PE_signed;
    size_t size = (encoding & 7) == DW_EH_PE_absptr ? tables->pointer_size : sizes[encoding & 7];
    uint64_t value = 0;
    if ((encoding & 0x70) > DW_EH_PE_pcrel || (encoding & 7) > DW_EH_PE_udata8)
        reader->failed = true;
    else if (size == 0)
        value = read_leb128(reader, is_signed);
    else if (is_signed)
        value = extend_sign(byte_reader_number(reader, size), 8 * size);
    else
        value = byte_reader_number(reader, size);
    return value ? (base + value) & UINT64_MAX >> (64 - 8 * tables->pointer_size) : 0;
}

/* Fails unless all of the range is code. */
static bool offset_of(const struct unwind_tables *tables, uint64_t address, uint64_t size,
                      uint64_t *offset)
{
    address &= ~tables->arch->mode_bits;
    const struct segment *segment = image_segment_at_address(tables->image, address);
    if (!segment || size == 0 || size > segment->size - (address - segment->address))
        return false;
    *offset = segment->offset + (address - segment->address);
    return true;
}

/*
 * Reserves memory for more entries: several times their size, as they are later sorted and copied.
 */
static bool make_room(const struct unwind_tables *tables, GArray *array)
{
    enum {
        STEP = 64
    };
    return array->len % STEP ||
           reservation_add(tables->reservation, 4 * STEP * g_array_get_element_size(array));
}

void unwind_tables_add_call_sites(struct unwind_tables *tables, struct byte_reader lsda,
                                  uint64_t start, uint64_t size)
{
    uint64_t encoding = byte_reader_number(&lsda, 1);
    uint64_t pads = encoding == DW_EH_PE_omit ? start : read_encoded(tables, &lsda, encoding);
    if (byte_reader_number(&lsda, 1) != DW_EH_PE_omit)
        read_leb128(&lsda, false); /* where the types are */
    encoding = byte_reader_number(&lsda, 1);
    struct byte_reader table = byte_reader_take(&lsda, read_leb128(&lsda, false));
    for (; table.left && tables->sites_left; tables->sites_left--) {
        uint64_t from = read_encoded(tables, &table, encoding);
        struct call_site site = {.size = read_encoded(tables, &table, encoding)};
        uint64_t pad = read_encoded(tables, &table, encoding);
        read_leb128(&table, false); /* what it catches */
        if (table.failed || from > size || site.size > size - from)
            return;
        if (pad && offset_of(tables, start + from, site.size, &site.offset) &&
            offset_of(tables, pads + pad, 1, &site.pad) &&
            make_room(tables, tables->image->call_sites))
            g_array_append_val(tables->image->call_sites, site);
    }
}

bool unwind_tables_add_function(struct unwind_tables *tables, uint64_t address, uint64_t size,
                                bool is_exact)
{
    struct function function = {.size = size, .is_exact = is_exact};
    if (!offset_of(tables, address, size, &function.offset) ||
        !make_room(tables, tables->functions))
        return false;
    g_array_append_val(tables->functions, function);
    return true;
}

static struct byte_reader take_record(struct byte_reader *section)
{
    uint64_t length = byte_reader_number(section, 4);
    return byte_reader_take(section,
                            length == UINT32_MAX ? byte_reader_number(section, 8) : length);
}

/* What a CIE says of its FDEs. */
struct cie {
    uint64_t address;
    bool is_usable;
    uint64_t code_encoding;
    uint64_t lsda_encoding;
    uint64_t personality; /* 0 if there is none, or if only the loader knows it */
};

static uint64_t read_personality(const struct unwind_tables *tables, struct byte_reader *record)
{
    uint64_t encoding = byte_reader_number(record, 1);
    uint64_t address = read_encoded(tables, record, encoding);
    return encoding & DW_EH_PE_indirect ? 0 : address;
}

static struct cie read_cie(const struct unwind_tables *tables, const struct segment *section,
                           uint64_t address)
{
    struct cie cie = {address, false, DW_EH_PE_absptr, DW_EH_PE_omit, 0};
    struct byte_reader rest = byte_reader_in(section, address);
    struct byte_reader record = take_record(&rest);
    uint64_t id = byte_reader_number(&record, 4);
    uint64_t version = byte_reader_number(&record, 1);
    char letters[16] = "";
    for (size_t i = 0; i < sizeof letters - 1 && (i == 0 || letters[i - 1]); i++)
        letters[i] = (char)byte_reader_number(&record, 1);
    if (id != 0 || (version != 1 && version != 3) || (letters[0] && letters[0] != 'z'))
        return cie;
    read_leb128(&record, false); /* the alignment of code, and of data */
    read_leb128(&record, true);
    if (version == 1) /* the return address's register */
        byte_reader_number(&record, 1);
    else
        read_leb128(&record, false);
    for (const char *letter = letters; *letter; letter++) {
        if (*letter == 'z')
            read_leb128(&record, false);
        else if (*letter == 'R')
            cie.code_encoding = byte_reader_number(&record, 1);
        else if (*letter == 'L')
            cie.lsda_encoding = byte_reader_number(&record, 1);
        else if (*letter == 'P')
            cie.personality = read_personality(tables, &record);
        else if (*letter != 'S' && !strchr(tables->arch->cie_flags, *letter))
            return cie;
    }
    cie.is_usable = !record.failed;
    return cie;
}

static void add_catch_range(struct unwind_tables *tables, uint64_t address, uint64_t size,
                            uint64_t personality)
{
    struct catch_range code = {.size = size};
    if (personality && offset_of(tables, address, size, &code.offset) &&
        offset_of(tables, personality, 1, &code.personality) &&
        make_room(tables, tables->image->catch_ranges))
        g_array_append_val(tables->image->catch_ranges, code);
}

static void read_eh_frame(struct unwind_tables *tables, const struct segment *section)
{
    struct cie cie = {0};
    struct byte_reader rest = byte_reader_in(section, section->address);
    for (struct byte_reader record; (record = take_record(&rest)).left;) {
        uint64_t here = record.address;
        uint64_t back = byte_reader_number(&record, 4);
        if (back && cie.address != here - back)
            cie = read_cie(tables, section, here - back);
        if (!back || !cie.is_usable)
            continue;
        uint64_t start =
            read_encoded(tables, &record, cie.code_encoding) & ~tables->arch->mode_bits;
        uint64_t size = read_encoded(tables, &record, cie.code_encoding & 7);
        if (record.failed || !start || !unwind_tables_add_function(tables, start, size, true))
            continue;
        if (cie.lsda_encoding == DW_EH_PE_omit) {
            add_catch_range(tables, start, size, cie.personality);
            continue;
        }
        read_leb128(&record, false);
        uint64_t lsda = read_encoded(tables, &record, cie.lsda_encoding);
        if (lsda)
            unwind_tables_add_call_sites(tables, unwind_tables_reader_at(tables, lsda), start,
                                         size);
    }
}

struct segment unwind_tables_load_section(struct elf_reader *reader, const char *name)
{
    const struct elf_section *section = elf_reader_find(reader, name);
    uint8_t *bytes = elf_reader_bytes(reader, section);
    if (!bytes || reader->header.e_ident[EI_DATA] != ELFDATA2LSB)
        return (struct segment){0};
    return (struct segment){0, section->header.sh_size, section->header.sh_addr, bytes};
}

GArray *unwind_tables_read(struct elf_reader *reader, struct image *image)
{
    const struct arch *arch = reader->arch;
    struct unwind_tables tables = {
        .arch = arch,
        .reservation = reader->reservation,
        .image = image,
        .functions = g_array_new(false, false, sizeof(struct function)),
        .pointer_size = reader->header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4,
        .data = {unwind_tables_load_section(reader, ".gcc_except_table")},
    };
    if (arch->call_site_section)
        tables.data[1] = unwind_tables_load_section(reader, arch->call_site_section);
    for (guint i = 0; i < image->segments->len; i++)
        tables.sites_left += g_array_index(image->segments, struct segment, i).size / 2;
    struct segment eh_frame = unwind_tables_load_section(reader, ".eh_frame");
    read_eh_frame(&tables, &eh_frame);
    if (arch->read_unwind_index)
        arch->read_unwind_index(reader, &tables);
    return tables.functions;
}
