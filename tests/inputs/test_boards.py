"""What people with a bare-metal board have: ELF files, and a snapshot or a bare dump of trace."""

import gzip
import json
import random
import subprocess

import pytest

from common import assert_no_crash, damaged
from tracegen.config import Config
from tracegen.cortex_m import (
    FLASH,
    Core,
    firmware,
    m_config,
    random_firmware,
    random_m_config,
    random_run,
)
from tracegen.frames import format_frames, through_port
from tracegen.images import assemble
from tracegen.packets import Context, PacketWriter, Place

SOURCE = "main: bl work\n  again: b main\nwork: nop\n bx lr\n"
NAMES = ["main", "work", "work", "main"] * 50
ITM = (bytes(5) + b"\x80" + b"\x01a\x01b") * 20


def run_core(protocol="etm4", image=None, **changes):
    core = Core(m_config(protocol, **changes), image or firmware(SOURCE), "main")
    for _ in NAMES:
        core.step()
    return core


@pytest.fixture
def names(run):
    """The function of each instruction. There must be no loss."""

    def names(source, *options, **keywords):
        result = run("samples", "--json", "--itrace=i1", "-i", source, *options, **keywords)
        samples = [json.loads(line) for line in result.stdout.splitlines()]
        assert [sample for sample in samples if sample.get("lost")] == []
        return [sample["sym"] for sample in samples if sample["type"] == "instruction"]

    return names


@pytest.fixture
def snapshot(tmp_path):
    return run_core().write_snapshot(tmp_path / "board")


def set_dumps(snapshot, *dumps):
    ini = snapshot / "cpu_0.ini"
    sections = (f"[dump{index}]\n{dump}\n" for index, dump in enumerate(dumps))
    ini.write_text(ini.read_text().partition("[dump")[0] + "".join(sections))


PLAIN = f"file=memory_{FLASH:x}.bin\naddress={FLASH:#x}"


@pytest.mark.parametrize(
    "dumps",
    [
        ["file=firmware.elf"],
        ["file=firmware.elf\naddress=0"],
        ["file=firmware.elf\naddress=0x8000000"],
        ["file=firmware.elf\naddress=0x8000000\noffset={offset}"],
        ["file=firmware.elf\naddress=0x8000000\noffset={offset}\nlength=12"],
        [PLAIN, "file=firmware.elf"],
    ],
)
def test_a_dump_may_be_an_elf_file(names, snapshot, dumps):
    set_dumps(snapshot, *(dump.format(offset=firmware(SOURCE).file_offset) for dump in dumps))
    assert names(snapshot) == NAMES


@pytest.mark.parametrize("dumps", [[], [PLAIN]], ids=["alone", "over-a-dump"])
def test_a_snapshot_takes_elf_files_from_the_command_line(names, snapshot, dumps):
    set_dumps(snapshot, *dumps)
    assert names(snapshot, "--elf", snapshot / "firmware.elf") == NAMES


def test_a_program_may_have_been_moved(names, snapshot, tmp_path):
    (snapshot / "low.elf").write_bytes(firmware(SOURCE, 0x4000).elf.data)
    set_dumps(snapshot)
    assert names(snapshot, "--elf", f"{snapshot}/low.elf@0x8000000") == NAMES
    set_dumps(snapshot, "file=low.elf\naddress=0x8000000")
    assert names(snapshot) == NAMES


def test_memory_that_starts_with_an_elf_header_is_still_memory(names, snapshot):
    image = firmware(SOURCE)
    (snapshot / "mapped.bin").write_bytes(image.elf.data[:0x100] + image.code)
    set_dumps(snapshot, f"file=mapped.bin\naddress={FLASH - 0x100:#x}")
    assert names(snapshot) == [None] * len(NAMES)


def test_an_elf_file_that_is_not_what_was_in_memory_is_left_out(run, names, snapshot):
    (snapshot / "old.elf").write_bytes(firmware(SOURCE.replace("nop", "wfi")).elf.data)
    assert names(snapshot, "--elf", snapshot / "old.elf") == [None] * len(NAMES)
    said = run("status", "-i", snapshot, "--elf", snapshot / "old.elf").stderr
    assert "old.elf: at 0x8000008 its code is not that of memory_8000000.bin" in said


def test_a_plain_dump_still_needs_its_address(run, snapshot):
    set_dumps(snapshot, f"file=memory_{FLASH:x}.bin")
    assert "needs an address" in run("status", "-i", snapshot, status=1).stderr


@pytest.mark.parametrize("core", ["Cortex-M33", "ARMv8.1-M", "ARMv7E-M", "cortex_m7"])
def test_names_of_m_profile_cores(run, relay, snapshot, core):
    ini = snapshot / "cpu_0.ini"
    ini.write_text(ini.read_text().replace("Cortex-M55", core))
    with relay:
        run("push", snapshot, "--socket", relay.path)
    assert relay.parameters("AddUnits")[0]["units"][0]["profile"] == "m"


def with_footers(data):
    return b"".join(data[at : at + 504] + b"\x21" * 8 for at in range(0, len(data), 504))


LAYOUTS = {
    "raw": lambda trace: trace,
    "framed": lambda trace: format_frames([(2, trace)]),
    "port": lambda trace: b"\x33" * 5 + through_port(format_frames([(2, trace)]), idle=0.2),
    "beside-an-itm": lambda trace: format_frames([(1, ITM), (2, trace), (1, ITM)]),
    "gzip": gzip.compress,
}


@pytest.fixture
def bare(tmp_path):
    """Writes trace.bin and firmware.elf, and gives the arguments that name them."""

    def bare(trace, image=None):
        (tmp_path / "trace.bin").write_bytes(trace)
        (tmp_path / "firmware.elf").write_bytes((image or firmware(SOURCE)).elf.data)
        return "trace.bin", "--elf", "firmware.elf"

    return bare


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("protocol", ["etm4", "etm3"])
def test_a_cortex_m_dump_needs_only_its_elf_file(names, bare, protocol, layout):
    assert names(*bare(LAYOUTS[layout](run_core(protocol).finish()))) == NAMES


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("protocol", ["etm4", "etm3"])
@pytest.mark.parametrize("layout", ["raw", "port"])
def test_however_its_unit_was_set_up(run, bare, protocol, layout, seed):
    config = random_m_config(seed, protocol)
    core = random_run(seed, config, random_firmware(seed, protocol == "etm4"))
    depth = ["--register", f"TRCIDR8={config.speculation}"] * (protocol == "etm4")
    source = bare(LAYOUTS[layout](core.finish()), core.image)
    lines = run("samples", "--json", "--itrace=i1", "-i", *source, *depth).stdout.splitlines()
    seen = [sample.get("ip", sample.get("reason")) for sample in map(json.loads, lines)]
    assert seen == [hex(chain[0]) for chain in core.chains] + ["stopped"]


def test_a_dump_may_come_through_a_pipe_or_be_pushed(run, names, bare, daemon):
    trace = run_core().finish()
    source = bare(trace)
    assert names("-", *source[1:], piped=trace) == NAMES
    run("push", *source, "--socket", daemon.socket)
    assert daemon.status("trace.bin")["instructions"] == len(NAMES)


def test_flash_may_be_at_address_0(names, bare):
    image = firmware("vectors: .space 64\n" + SOURCE, 0)
    assert names(*bare(run_core(image=image).finish(), image)) == NAMES


def test_a_dstream_capture(names, bare):
    trace = with_footers(through_port(format_frames([(2, run_core().finish())]), words=30))
    assert names(*bare(trace), "--trace-format", "dstream") == NAMES


def test_one_of_several_cores_must_be_chosen(run, names, bare):
    trace = run_core().finish()
    source = bare(format_frames([(2, trace), (0x12, trace)]))
    assert "IDs 0x2, 0x12: choose" in run("status", "-i", *source, status=1).stderr
    assert names(*source, "--trace-id", "0x12") == names(*source, "--trace-id", "2") == NAMES


@pytest.mark.parametrize("protocol", ["etm4", "ete"])
def test_a_cortex_a_dump_needs_its_registers(run, names, bare, protocol):
    config, image = Config(protocol), assemble("a", "main: nop\n b main", "a64", 0x80000)
    packets = PacketWriter(config)
    packets.sync()
    packets.address_with_context(Place(image.address), Context(3, True, 1))
    packets.atoms("E" * 9)
    source = bare(packets.take(), image)
    said = run("status", "-i", *source, status=1).stderr
    assert "TRCCONFIGR (at offset 0x010), TRCIDR0 (at offset 0x1e0)" in said
    known = config.registers(0).items()
    given = [f"{name}={value:#x}" for name, value in known if name[3:6] in ("CON", "IDR", "DEV")]
    assert names(*source, "--register", ",".join(given)) == ["main"] * 18


def test_compiled_firmware_has_its_source_lines(run, bare, tmp_path):
    (tmp_path / "blink.c").write_text(
        "volatile int led;\nvoid _stext(void) {\nfor (;;)\nled = !led;\n}\n"
    )
    flags = "-g -Os -mcpu=cortex-m4 -mthumb -mfloat-abi=soft -nostdlib -static -fno-pic -e _stext"
    command = ["arm-linux-gnueabihf-gcc", *flags.split(), "-Wl,-Ttext=0x8000000", "blink.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    packets = PacketWriter(m_config())
    packets.sync()
    packets.address_with_context(Place(FLASH, True), Context(0, False, 0))
    packets.atoms("EEE")
    bare(packets.take())
    result = run(
        "samples", "--itrace=i1", "-F", "ip,sym,srcline", "-i", "trace.bin", "--elf", "a.out"
    )
    assert "_stext" in result.stdout and "blink.c:4" in result.stdout


def with_info(info):
    return run_core().finish().replace(b"\x80\x01\x01\x00", b"\x80\x01\x01" + bytes((info,)))


@pytest.mark.parametrize(
    "trace, options, cause",
    [
        (None, [], "name the program that ran with --elf FILE"),
        (None, ["--elf", "gone.elf"], "gone.elf: No such file"),
        (None, ["--elf", "trace.bin"], "trace.bin: it is not an ELF file"),
        (None, ["--elf", "firmware.elf@8000"], "'8000' is no address"),
        (None, ["--elf", "firmware.elf"] * 2, "has code at 0x8000000 too"),
        (None, ["--elf", "firmware.elf", "--core", "pentium"], "'pentium' is not a name like"),
        (None, ["--elf", "firmware.elf", "--core", "Cortex-A53"], "built for a Cortex-M, unlike"),
        (None, ["--trace-id", "1"], "--core cortex-m4"),
        (None, ["--core", "m", "--trace-id", "0x70"], "not from 1 to 0x6f"),
        (None, ["--core", "m", "--trace-format", "framed"], "no sync point"),
        (None, ["--core", "m", "--register", "TRCIDR9=0"], "'TRCIDR9' is not one of"),
        (None, ["--core", "m", "--register", "TRCIDR8=10"], "starts with 0x"),
        (None, ["--core", "m", "--register", "ETMCR=0"], "whose unit has no ETMCR"),
        (lambda: with_info(1), ["--core", "m"], "without the unit's TRCIDR0"),
        (lambda: with_info(2), ["--core", "m"], "conditional instructions"),
        (lambda: format_frames([(1, ITM)]), ["--core", "m"], "no sync point"),
        (lambda: run_core().finish().hex(" ").encode(), ["--core", "m"], "no sync point"),
    ],
)
def test_what_cannot_be_known_is_asked_for(run, bare, trace, options, cause):
    bare(trace() if trace else run_core().finish())
    assert cause in run("status", "-i", "trace.bin", *options, status=1).stderr


def test_options_that_an_input_has_no_use_for_are_refused(run, snapshot, recording):
    elf = snapshot / "firmware.elf"
    assert "--symfs" in run("status", "-i", recording, "--elf", elf, status=1).stderr
    assert "only --elf" in run("status", "-i", snapshot, "--core", "m", status=1).stderr


def test_random_damage_to_an_elf_file_never_crashes(run, snapshot):
    generator, elf = random.Random(1), snapshot / "firmware.elf"
    original = elf.read_bytes()
    start = firmware(SOURCE).file_offset
    for _ in range(30):
        head, tail = damaged(original[:128], generator), damaged(original[start:], generator)
        for data in head.ljust(128) + original[128:], original[:start] + tail:
            elf.write_bytes(data)
            assert_no_crash(run("samples", "-i", snapshot, "--elf", elf, status=None))
