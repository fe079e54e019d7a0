"""Whom one CPU's loss hits, where no switch record says who ran there."""

import pytest

from support.packets import BEQ_SELF, START, SYNC, AT_0x1000, PacketCapture, a64

OVERFLOW = "00 05"
IN_MISSING_CODE = f"{SYNC} 04 85 00 10 00 00 00 00 00 00 b0 01 00 00 00 f7"


@pytest.mark.parametrize(
    "after_loss, tid, expected",
    [
        ("", 2, ["overflow", 0x1000, "overflow", 0x1000]),
        (IN_MISSING_CODE, 2, ["overflow", 0x1000, 0x1000]),
        ("", 0, [0x1000, 0x1000]),
    ],
    ids=["a-loss-with-no-end", "missing-code-ends-it", "an-idle-task-stays-on-its-cpu"],
)
def test_a_thread_that_pauses_on_another_cpu(daemon, after_loss, tid, expected):
    capture = PacketCapture(daemon, cpus=2)
    capture.map(a64(BEQ_SELF))
    lossy = bytes.fromhex(f"{START} f7 {OVERFLOW} {after_loss}")
    capture.send("AddAux", lossy, format="raw", cpu=1)
    in_kernel = AT_0x1000.replace("b0 01", f"b1 {tid:02x}")
    capture.run(bytes.fromhex(f"{SYNC} 04 {in_kernel} f7 04 {in_kernel} f7"))
    seen = [s.get("reason") or int(s["ip"], 16) for s in capture.seen if s["tid"] == tid]
    assert seen == expected
