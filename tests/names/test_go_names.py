"""Names from each format of Go's function table, and what a damaged one costs."""

import random
import struct
import subprocess

import pytest

from fuzz_seeds import before_image
from testbed.client import recording
from testbed.paths import BUILD
from tracegen.config import Config
from tracegen.go_tables import LAYOUTS, MAGIC, NAMES, write_stripped

FORMS = [(version, layout) for version in MAGIC for layout in LAYOUTS]


def last_chain(auxtrace, directory):
    samples = auxtrace.json("samples", "--itrace=i1g", "-i", *recording(directory))
    last = [sample for sample in samples if sample["type"] == "instruction"][-1]
    return [frame["sym"] for frame in last["callchain"]]


@pytest.mark.parametrize("version, layout", FORMS)
def test_each_format_gives_names(auxtrace, tmp_path, version, layout):
    write_stripped(version, layout, tmp_path)
    assert last_chain(auxtrace, tmp_path) == [*reversed(NAMES.values()), None]


@pytest.mark.parametrize(
    "offset, value, named",
    [(0, 0xFFFFFFF7, 0), (8, 1 << 30, 0), (24, 0, 0), (32, 1 << 20, 0), (72 + 12, 1 << 20, 1)],
    ids=["magic", "count", "text", "names", "second-record"],
)
def test_damage_costs_only_names(auxtrace, tmp_path, offset, value, named):
    _, program = write_stripped("1.20", "a64", tmp_path)
    data = bytearray(program.read_bytes())
    struct.pack_into("<I", data, data.index(b"\xf1\xff\xff\xff") + offset, value)
    program.write_bytes(data)
    assert last_chain(auxtrace, tmp_path)[::-1] == [
        None,
        *list(NAMES.values())[:named],
        *[None] * (len(NAMES) - named),
    ]


@pytest.mark.product
@pytest.mark.parametrize("version, layout", FORMS)
def test_the_fuzzer_of_images_survives_changed_tables(tmp_path, version, layout):
    walker, path = write_stripped(version, layout, tmp_path)
    head = before_image(Config("ete"), walker)
    program = path.read_bytes()
    start = program.index(bytes([MAGIC[version], 255, 255, 255]))
    end = program.index(b"main.Map[...]") + 14
    chance, inputs = random.Random(version + layout), []
    for index in range(50):
        data = bytearray(program)
        for at in chance.sample(range(start + 8, end), index % 4):
            data[at] = chance.choice([0, 1, 0x7F, 0xFF, chance.randrange(256)])
        inputs.append(tmp_path / str(index))
        inputs[-1].write_bytes(head + data)
    result = subprocess.run([BUILD / "tests/fuzz/fuzz_image", *inputs], capture_output=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(b"running ") == len(inputs)
