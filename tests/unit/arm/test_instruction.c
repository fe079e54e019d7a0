/* Holds the instruction decoder against objdump, on opcodes at and around every kind of branch. */
#include "daemon/arch/arm/instruction.h"

#include <glib.h>
#include <glib/gstdio.h>
#include <string.h>

#define CONDITION "(?<if>eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
#define SUFFIX CONDITION "(\\.[nw])?"
#define LOAD_MANY "ldm(ia|ib|da|db|fd)?" SUFFIX
#define ARITHMETIC "(mov|mvn|ad[dc]|sub|sbc|rs[bc]|and|orr|eor|bic|ls[lr]|asr|ror|rrx)"

enum {
    BASE = 0x10000000,
    RANDOM_OPCODES = 4000,
    NEAR_EACH_SEED = 150,
    NO_VERDICT = -1, /* the architecture leaves it open, or this objdump is too old for it */
};

/* The first that matches objdump's text says what an instruction is; none, that it is plain. */
struct rule {
    const char *pattern;
    int kind;
    bool indirect;
};

static const struct rule a64_rules[] = {
    {"\\.inst", NO_VERDICT, false},
    {"b |(?<if>bc?\\.\\w+|[ct]bn?z) ", BLOCK_JUMP, false},
    {"bl ", BLOCK_CALL, false},
    {"br(a[ab]z?)? ", BLOCK_JUMP, true},
    {"blr(a[ab]z?)? ", BLOCK_CALL, true},
    {"ret(a[ab])?\\b", BLOCK_RETURN, true},
    {"eret(a[ab])?\\b", BLOCK_EXCEPTION_RETURN, true},
    {"(isb|tstart)\\b", BLOCK_BARRIER, false},
    {0},
};

static const struct rule aarch32_rules[] = {
    {"$|@|.*(?i:undef|unpred|illegal)|(bf|le|[wd]ls|lctp|bl?xns)", NO_VERDICT, false},
    {"b" SUFFIX " ", BLOCK_JUMP, false},
    {"(?<if>cbn?z) ", BLOCK_JUMP, false},
    {"blx?" SUFFIX " 0x", BLOCK_CALL, false},
    {"blx" SUFFIX " ", BLOCK_CALL, true},
    {"(eret|rfe[id][ab])" SUFFIX "\\b", BLOCK_EXCEPTION_RETURN, true},
    {LOAD_MANY " .*pc}\\^", BLOCK_EXCEPTION_RETURN, true},
    {ARITHMETIC "s" SUFFIX " pc, lr(, #\\d+)?$", BLOCK_EXCEPTION_RETURN, true},
    {"(bx|mov)" SUFFIX " (pc, )?lr$", BLOCK_RETURN, true},
    {"pop" SUFFIX " .*pc}", BLOCK_RETURN, true},
    {LOAD_MANY " sp.*pc}", BLOCK_RETURN, true},
    {"ldr" SUFFIX " pc, \\[sp", BLOCK_RETURN, true},
    {"(bx|tbb|tbh)" SUFFIX " ", BLOCK_JUMP, true},
    {LOAD_MANY " .*pc}", BLOCK_JUMP, true},
    {"ldr" SUFFIX " pc,", BLOCK_JUMP, true},
    {"(mov|add)" CONDITION " pc, [^#]*$", BLOCK_JUMP, true},
    {"isb\\b", BLOCK_BARRIER, false},
    {"bxj|msr|mcr.* 15,|.*\\bpc\\b", NO_VERDICT, false},
    {0},
};

/* A wide T32 opcode has its first halfword on top. */
static const uint32_t a64_seeds[] = {
    0x14000001, 0x97ffffff, 0x54000040, 0x54000050, 0xb4000040, 0x37080040, 0xd61f0200,
    0xd63f0020, 0xd65f03c0, 0xd65f0bff, 0xd69f03e0, 0xd69f0bff, 0xd71f0822, 0xd73f0822,
    0xd61f081f, 0xd5033fdf, 0xd5233060, 0xd503205f, 0xd5031000, 0xd4000001, 0,
};
static const uint32_t a32_seeds[] = {
    0xea000001, 0x1bfffffe, 0xfb000001, 0xe12fff33, 0xe12fff1e, 0xe1a0f00e, 0xe8bd8010,
    0xe8908003, 0xe49df004, 0xe790f101, 0xe08ff000, 0xe25ef004, 0xe8fd8000, 0xf8bd0a00,
    0xe160006e, 0xf57ff06f, 0xe320f003, 0xef000000, 0,
};
static const uint32_t t32_seeds[] = {
    0xf000b801, 0xf7fffffe, 0xf000e802, 0xf0408001, 0xf47faffe, 0xe8dff000, 0xe8d0f011, 0xe8bd8100,
    0xe9108003, 0xf85dfb04, 0xf8d0f004, 0xf3de8f04, 0xe9bdc000, 0xf3bf8f6f, 0xf3af8003, 0,
};

static const struct subject {
    const char *objdump;
    const struct rule *rules;
    const uint32_t *seeds;
} subjects[] = {
    [ARM_A64] = {"aarch64-linux-gnu-objdump -m aarch64", a64_rules, a64_seeds},
    [ARM_A32] = {"arm-linux-gnueabihf-objdump -m armv8-a", aarch32_rules, a32_seeds},
    [ARM_T32] = {"arm-linux-gnueabihf-objdump -m armv8-a -M force-thumb", aarch32_rules, t32_seeds},
};

static void add_halfword(GByteArray *code, uint32_t value)
{
    g_byte_array_append(code, (uint8_t[]){(uint8_t)value, (uint8_t)(value >> 8)}, 2);
}

static void add_opcode(GByteArray *code, enum instruction_set mode, uint32_t opcode)
{
    if (mode == ARM_T32 && opcode < 0xe8000000)
        return;
    add_halfword(code, mode == ARM_T32 ? opcode >> 16 : opcode);
    add_halfword(code, mode == ARM_T32 ? opcode : opcode >> 16);
}

static GByteArray *make_code(enum instruction_set mode)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    GByteArray *code = g_byte_array_new();
    /* An IT would change how objdump shows what follows. The step makes wide ones misaligned. */
    for (uint32_t narrow = 0; mode == ARM_T32 && narrow < 0xe800; narrow++) {
        bool is_it = narrow >> 8 == 0xbf && narrow & 0xf;
        if (!is_it && (narrow % 31 == 0 || narrow >> 10 == 0x11 || narrow >> 12 == 0xb))
            add_halfword(code, narrow);
    }
    for (const uint32_t *seed = subjects[mode].seeds; *seed; seed++) {
        if (mode == ARM_T32)
            add_halfword(code, 0xbf00);
        add_opcode(code, mode, *seed);
        for (unsigned i = 0; i < NEAR_EACH_SEED; i++) {
            uint32_t second = i < 32 ? 0 : 1u << g_rand_int_range(random, 0, 32);
            add_opcode(code, mode, *seed ^ 1u << i % 32 ^ second);
        }
    }
    for (unsigned i = 0; i < RANDOM_OPCODES; i++)
        add_opcode(code, mode, g_rand_int(random));
    return code;
}

static char *disassemble(const GByteArray *code, enum instruction_set mode)
{
    g_autofree char *path = NULL;
    g_assert_true(g_close(g_file_open_tmp(NULL, &path, NULL), NULL));
    g_assert_true(g_file_set_contents_full(path, (char *)code->data, code->len, 0, 0600, NULL));
    g_autofree char *quoted = g_shell_quote(path);
    g_autofree char *command = g_strdup_printf("%s -D -z -b binary --adjust-vma=%d %s",
                                               subjects[mode].objdump, BASE, quoted);
    char *listing = NULL;
    g_autoptr(GError) error = NULL;
    g_spawn_command_line_sync(command, &listing, NULL, NULL, &error);
    g_unlink(path);
    g_assert_no_error(error);
    return listing;
}

static bool agrees(const struct instruction *decoded, uint64_t address, enum instruction_set mode,
                   const char *text, const struct rule *rule, const GMatchInfo *match)
{
    if (!rule->pattern) {
        bool waits = g_str_has_prefix(text, "wfi") || g_str_has_prefix(text, "wfe");
        return decoded->kind == BLOCK_PLAIN && decoded->waits == waits;
    }
    g_autofree char *condition = g_match_info_fetch_named(match, "if");
    if ((int)decoded->kind != rule->kind || decoded->indirect != rule->indirect ||
        decoded->conditional != (condition && *condition))
        return false;
    if (rule->indirect || rule->kind == BLOCK_BARRIER)
        return true;
    uint64_t target = g_ascii_strtoull(g_strrstr(text, " 0x"), NULL, 16);
    return address + decoded->target == target &&
           (decoded->target_mode != mode) == g_str_has_prefix(text, "blx");
}

static void test_against_objdump(const void *data)
{
    enum instruction_set mode = GPOINTER_TO_INT(data);
    const struct rule *rules = subjects[mode].rules;
    g_autoptr(GPtrArray) patterns = g_ptr_array_new_with_free_func((GDestroyNotify)g_regex_unref);
    for (const struct rule *rule = rules; rule->pattern; rule++)
        g_ptr_array_add(patterns, g_regex_new(rule->pattern, G_REGEX_ANCHORED, 0, NULL));
    g_autofree unsigned *uses = g_new0(unsigned, patterns->len + 1);

    g_autoptr(GByteArray) code = make_code(mode);
    g_autofree char *listing = disassemble(code, mode);
    char *rest = NULL;
    for (char *line = strtok_r(listing, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        g_auto(GStrv) columns = g_strsplit(line, "\t", 3); /* address, opcode, text */
        if (g_strv_length(columns) < 3)
            continue;
        uint64_t address = g_ascii_strtoull(columns[0], NULL, 16);
        size_t offset = address - BASE;
        const char *text = g_strstrip(g_strdelimit(columns[2], "\t", ' '));
        struct instruction decoded;
        g_assert_true(
            arm_classify(code->data + offset, code->len - offset, address, mode, &decoded));
        g_assert_cmpuint(decoded.size, ==, strlen(g_strstrip(columns[1])) / 2);

        unsigned index = 0;
        g_autoptr(GMatchInfo) match = NULL;
        while (index < patterns->len && !g_regex_match(patterns->pdata[index], text, 0, &match)) {
            g_clear_pointer(&match, g_match_info_free);
            index++;
        }
        uses[index]++;
        if (rules[index].kind != NO_VERDICT &&
            !agrees(&decoded, address, mode, text, &rules[index], match)) {
            g_test_message("%s: kind %d, target %+" G_GINT64_FORMAT, line, decoded.kind,
                           decoded.target);
            g_test_fail();
        }
    }
    unsigned rules_used = 0;
    for (unsigned index = 0; index <= patterns->len; index++)
        rules_used += uses[index] > 0;
    g_assert_cmpuint(rules_used, >=, patterns->len - 1); /* not every set has every kind */
}

static struct instruction decode(enum instruction_set mode, uint32_t little_endian)
{
    uint32_t bytes = GUINT32_TO_LE(little_endian);
    struct instruction instruction;
    g_assert_true(arm_classify((const uint8_t *)&bytes, sizeof bytes, 0, mode, &instruction));
    return instruction;
}

static void test_it_blocks(void)
{
    g_assert_cmpuint(arm_it_length(0xbf08), ==, 1); /* it eq */
    g_assert_cmpuint(arm_it_length(0xbf0c), ==, 2); /* ite eq */
    g_assert_cmpuint(arm_it_length(0xbf1e), ==, 3); /* ittt ne */
    g_assert_cmpuint(arm_it_length(0xbf01), ==, 4); /* itttt eq */
    g_assert_cmpuint(arm_it_length(0xbf00), ==, 0); /* nop */
}

static struct instruction decode_wide(uint32_t opcode)
{
    return decode(ARM_T32, opcode << 16 | opcode >> 16);
}

/* The opcodes are GNU as's, for armv8.1-m.main. */
static void test_armv8_1_m(void)
{
    static const struct {
        uint32_t opcode;
        int32_t target;
        bool conditional;
    } loops[] = {
        {0xf040c803, 10, true},    /* wls lr, r0 */
        {0xf021c7ff, 4096, true},  /* wlstp.32 lr, r1 */
        {0xf00fc803, -2, true},    /* le lr */
        {0xf01fcfff, -4090, true}, /* letp lr */
        {0xf02fc005, -4, false},   /* le */
    };
    for (size_t i = 0; i < G_N_ELEMENTS(loops); i++) {
        struct instruction loop = decode_wide(loops[i].opcode);
        g_assert_true(loop.kind == BLOCK_JUMP && !loop.indirect && loop.target_mode == ARM_T32);
        g_assert_cmpint(loop.target, ==, loops[i].target);
        g_assert_true(loop.conditional == loops[i].conditional);
    }
    /* dls, dlstp, lctp, vctp; bf, bfx, bfl, bflx, bfcsel; csel, clrm with apsr, sg, tt, autg */
    static const uint32_t plain[] = {0xf040e001, 0xf012e001, 0xf00fe001, 0xf021e801, 0xf140e803,
                                     0xf163e001, 0xf100c803, 0xf173e001, 0xf102e803, 0xea518002,
                                     0xe89fc001, 0xe97fe97f, 0xe841f000, 0xfb5ecf0d};
    for (size_t i = 0; i < G_N_ELEMENTS(plain); i++)
        g_assert_cmpint(decode_wide(plain[i]).kind, ==, BLOCK_PLAIN);
    g_assert_cmpint(decode_wide(0xfb5ecf1d).kind, ==, BLOCK_RETURN); /* bxaut ip, lr, sp */
    g_assert_cmpint(decode(ARM_T32, 0x4774).kind, ==, BLOCK_RETURN); /* bxns lr */
    g_assert_cmpint(decode(ARM_T32, 0x4794).kind, ==, BLOCK_CALL);   /* blxns r2 */
}

static void test_under_it(void)
{
    /* itt eq; add.w r0, r1, #1; bx lr; bx lr */
    static const uint8_t two[] = {0x04, 0xbf, 0x01, 0xf1, 0x01, 0x00, 0x70, 0x47, 0x70, 0x47};
    g_assert_true(arm_is_under_it(two + 6, 6));
    g_assert_false(arm_is_under_it(two + 6, 4));
    g_assert_false(arm_is_under_it(two + 8, 8));
    /* A b.w whose second half looks like an IT; then a bl whose second half looks like a first. */
    static const uint8_t lookalike[] = {0xff, 0xf7, 0x08, 0xbf, 0x70, 0x47};
    static const uint8_t after_call[] = {0xff, 0xf7, 0xfe, 0xff, 0x08, 0xbf, 0x70, 0x47};
    g_assert_false(arm_is_under_it(lookalike + 4, 4));
    g_assert_true(arm_is_under_it(after_call + 6, 6));
}

static void test_cut_short(void)
{
    static const uint8_t wide[] = {0xff, 0xf7, 0xfe, 0xff};
    struct instruction instruction;
    for (enum instruction_set mode = ARM_A64; mode <= ARM_T32; mode++) {
        for (size_t size = 0; size < sizeof wide; size++) {
            g_autofree uint8_t *code = g_memdup2(wide, size);
            g_assert_false(arm_classify(code, size, 0, mode, &instruction));
        }
    }
    g_assert_true(arm_classify((const uint8_t[]){0x70, 0x47}, 2, 0, ARM_T32, &instruction));
    g_assert_cmpint(instruction.kind, ==, BLOCK_RETURN);
}

static void test_syscall_before(void)
{
    static const uint8_t a64[] = {0x01, 0, 0, 0xd4}, hvc[] = {0x02, 0, 0, 0xd4};
    static const uint8_t a32[] = {0, 0, 0, 0xef}, t32[] = {0, 0xdf};
    static const uint8_t far_call[] = {0x00, 0xf0, 0x00, 0xdf};
    g_assert_cmpuint(arm_syscall_before(far_call + 4, 4, ARM_T32), ==, 0);
    g_assert_cmpuint(arm_syscall_before(a64 + 4, 4, ARM_A64), ==, 4);
    g_assert_cmpuint(arm_syscall_before(a64 + 4, 3, ARM_A64), ==, 0);
    g_assert_cmpuint(arm_syscall_before(hvc + 4, 4, ARM_A64), ==, 0);
    g_assert_cmpuint(arm_syscall_before(a32 + 4, 4, ARM_A32), ==, 4);
    g_assert_cmpuint(arm_syscall_before(t32 + 2, 2, ARM_T32), ==, 2);
    g_assert_cmpuint(arm_syscall_before(t32 + 1, 1, ARM_T32), ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/under-it", test_under_it);
    g_test_add_data_func("/objdump/a64", GINT_TO_POINTER(ARM_A64), test_against_objdump);
    g_test_add_data_func("/objdump/a32", GINT_TO_POINTER(ARM_A32), test_against_objdump);
    g_test_add_data_func("/objdump/t32", GINT_TO_POINTER(ARM_T32), test_against_objdump);
    g_test_add_func("/armv8.1-m", test_armv8_1_m);
    g_test_add_func("/it-blocks", test_it_blocks);
    g_test_add_func("/cut-short", test_cut_short);
    g_test_add_func("/syscall-before", test_syscall_before);
    return g_test_run();
}
