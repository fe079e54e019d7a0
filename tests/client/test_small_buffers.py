"""A file's many small AUX records go to the daemon in batches, which changes no sample."""

from support.exports import written

MANY_BUFFERS = """
program app
main:
    b.eq main
    b main

events
    start main
    repeat 300: not-taken; buffer
    not-taken
"""


def test_batches_give_what_single_calls_give(auxtrace, tmp_path):
    source = ["-i", *written(MANY_BUFFERS, tmp_path)]
    batched = auxtrace.json("samples", *source)
    assert sum(sample["type"] == "gap" for sample in batched) == 301
    assert batched == auxtrace.json("samples", *source, "--base64")
