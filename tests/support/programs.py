"""Runs other programs than ours: compilers, tools/record, and the readers of our output."""

import subprocess
from pathlib import Path
from typing import Any

from testbed.paths import ROOT

_TIMEOUT = 300


def output_of(*command: object, **options: Any) -> str:
    """Runs a command, which must succeed. The keywords go to subprocess.run."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=_TIMEOUT, **options)
    assert result.returncode == 0, f"{' '.join(words)}\n{result.stdout}{result.stderr}"
    return str(result.stdout)


def build(directory: Path, command: str, **sources: str) -> None:
    """Writes the sources, with `main_c` as main.c, and runs a shell command beside them."""
    for name, text in sources.items():
        (directory / ".".join(name.rsplit("_", 1))).write_text(text)
    subprocess.run(command, shell=True, cwd=directory, check=True)


def build_preload(name: str, directory: Path) -> str:
    """Compiles tests/programs/NAME.c, and returns the library's path for LD_PRELOAD."""
    library = directory / f"{name}.so"
    output_of("cc", "-shared", "-fPIC", ROOT / f"tests/programs/{name}.c", "-o", library)
    return f"{directory}/{library.name}"


def record_under_qemu(program: Path, *arguments: object, **options: Any) -> str:
    """Runs an AArch64 program, and writes perf.data and symfs/ beside it. Returns its output."""
    return output_of(
        ROOT / "tools/record", "-o", program.parent, "--", program, *arguments, **options
    )
