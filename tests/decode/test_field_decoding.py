"""The reference inputs on which decoding was once wrong. Without those, these tests skip."""

import pytest


@pytest.fixture
def samples(auxtrace, traces):
    def samples(name, *options):
        return auxtrace.json("samples", "-i", traces / "field" / name, "--itrace=bi1g", *options)

    return samples


def losses(samples):
    return [sample["reason"] for sample in samples if sample["type"] == "gap" and sample["lost"]]


def edges(samples):
    branches = (sample for sample in samples if sample["type"] == "branch")
    return [(s["ip"], s["addr"]) for s in branches if "0x0" not in (s["ip"], s["addr"])]


@pytest.mark.parametrize(
    "name, decoder, instructions, lost",
    [
        ("m-loop-branches", "auto", 11, []),
        ("m-commit-after-return", "auto", 58, []),
        ("m-commit-after-return", "opencsd", 58, []),
        ("etm3-false-elided", "auto", 3, ["missing_image"]),
        ("etm3-interrupt-after-return", "auto", 7, []),
        ("port-sync-words", "auto", 81, []),
        ("port-sync-words", "opencsd", 81, []),
    ],
)
def test_counts(samples, name, decoder, instructions, lost):
    seen = samples(name, "--decoder", decoder)
    assert sum(sample["type"] == "instruction" for sample in seen) == instructions
    assert losses(seen) == lost


@pytest.mark.parametrize("decoder", ["auto", "opencsd"])
def test_loop_branches(samples, decoder):
    seen = samples("m-loop-branches", "--decoder", decoder)
    true = [("0x2008", "0x2006")] * 2 + [("0x200c", "0x2012"), ("0x2012", "0x2010")]
    if decoder == "opencsd" and losses(seen):  # 1.3.3 does not know the loop instructions
        assert (edges(seen), losses(seen)) == ([], ["unsupported"])
    else:
        assert edges(seen) == true


def test_an_interrupt_after_a_return(samples):
    seen = samples("etm3-interrupt-after-return")
    assert ("0x200c", "0x2014") in edges(seen)
    (resumed,) = (s for s in seen if s["type"] == "instruction" and s["ip"] == "0x200c")
    assert [frame["ip"] for frame in resumed["callchain"]] == ["0x200c", "0x2004"]
