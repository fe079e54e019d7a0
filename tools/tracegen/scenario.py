"""Reads scenario files, as described in docs/development.md."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .config import MAX_CPUS, PROTOCOLS, Config
from .errors import WriterError
from .events import Events, parse_number
from .expectations import Expectation, JsonExpectation, TextExpectation
from .images import KERNEL_ADDRESS, PROGRAM_ADDRESS, Image, assemble, assemble_kernel
from .walker import FIRST_TID, Walker

_HEADER = re.compile(r"(options|program|library|kernel|events|expect|expect-text)(\s|$)")
_COMMENT = re.compile(r"(^|\s)#(\s.*|$)")
_IMAGE_KEYWORDS = ("program", "library", "kernel")
_ISAS = ("a64", "a32", "t32")
_IMAGE_TRAITS = ("missing", "later", "unannounced")
_OPTIONS: dict[str, dict[str, Any]] = {
    "user-only": {"user_only": True},
    "per-thread": {"per_thread": True},
    "task": {"task": True},
    "sample-cpu": {"sample_cpu": True},
    "perf-6.1": {"perf_version": "6.1"},
    "sparse-timestamps": {"timestamp_period": 0},
    "private-sinks": {"shared_sink": False},
    "no-timestamps": {"timestamps": False},
    "no-sideband-times": {"sideband_times": False},
    "no-context-id": {"context_id": False},
    "blank-ids": {"blank_ids": True},
    "vmid": {"vmid": True},
    "return-stack": {"return_stack": True},
    "merged-targets": {"merged_targets": True},
}


@dataclass
class _Section:
    line_number: int
    keyword: str
    arguments: list[str]
    lines: list[tuple[int, str]] = field(default_factory=list)


class Scenario:
    """Parsing is cheap: nothing is assembled until it is needed."""

    def __init__(self, text: str, name: str = "scenario") -> None:
        self.name = name
        self.protocols: tuple[str, ...] = PROTOCOLS
        self._config = Config()
        self._cpus = [0]
        self._attached = False
        self._sections = self._split(text)
        for section in self._find("options"):
            with self._at(section.line_number):
                for option in section.arguments:
                    self._set_option(option)

    @classmethod
    def load(cls, path: Path) -> "Scenario":
        return cls(path.read_text(), path.name)

    @property
    def images(self) -> list[Image]:
        return list(self._traits)

    def run(self, protocol: str) -> Walker:
        """Plays the events, and returns the finished walker."""
        config = replace(self._config, protocol=protocol)
        walker = Walker(config, self.images, self._cpus, self._images_with("unannounced"))
        later = self._images_with("later")
        mapped = [image for image in self.images if image.role != "kernel" and image not in later]
        if not mapped:
            raise WriterError(f"{self.name}: there is no program")
        if self._attached:
            walker.add_process(FIRST_TID, mapped)
            walker.switch(FIRST_TID)
        else:
            walker.launch(FIRST_TID, mapped)
        events = Events(walker)
        for section in self._find("events"):
            for line_number, line in section.lines:
                with self._at(line_number):
                    events.play(line.strip())
        walker.finish()
        return walker

    def write(self, protocol: str, directory: Path) -> Walker:
        """Runs the scenario, and writes `perf.data` and `symfs/` in the directory."""
        walker = self.run(protocol)
        walker.write(directory, withheld=self._images_with("missing"))
        return walker

    def expectations(self) -> list[Expectation]:
        expectations: list[Expectation] = []
        for section in self._find("expect", "expect-text"):
            if section.keyword == "expect-text":
                text = textwrap.dedent("\n".join(line for _, line in section.lines))
                expectations.append(TextExpectation(section.arguments, text.splitlines()))
                continue
            expectation = JsonExpectation(section.arguments, self.images)
            for line_number, line in section.lines:
                with self._at(line_number):
                    expectation.add_line(line)
            expectations.append(expectation)
        return expectations

    @contextmanager
    def _at(self, line_number: int) -> Iterator[None]:
        try:
            yield
        except WriterError as error:
            raise WriterError(f"{self.name}:{line_number}: {error}") from None

    def _split(self, text: str) -> list[_Section]:
        sections: list[_Section] = []
        for line_number, line in enumerate(text.splitlines(), 1):
            keyword = sections[-1].keyword if sections else "options"
            if not (keyword == "expect-text" and line.startswith(" ")):
                line = _COMMENT.sub("", line)
            line = line.rstrip()
            if _HEADER.match(line):
                keyword, *arguments = shlex.split(line)
                sections.append(_Section(line_number, keyword, arguments))
            elif line and keyword != "options" and (line[0] == " " or keyword in _IMAGE_KEYWORDS):
                sections[-1].lines.append((line_number, line))
            elif line:
                raise WriterError(f"{self.name}:{line_number}: '{line}' starts no section")
        return sections

    def _find(self, *keywords: str) -> list[_Section]:
        return [section for section in self._sections if section.keyword in keywords]

    def _set_option(self, option: str) -> None:
        key, _, value = option.partition("=")
        if option in _OPTIONS:
            self._config = replace(self._config, **_OPTIONS[option])
        elif option in PROTOCOLS:
            self.protocols = (option,)
        elif option == "attached":
            self._attached = True
        elif key == "sync":
            self._config = replace(self._config, sync_period=parse_number(value))
        elif key == "cpus":
            self._cpus = [parse_number(cpu) for cpu in value.split(",")]
            if not all(0 <= cpu < MAX_CPUS for cpu in self._cpus):
                raise WriterError(f"CPU numbers are below {MAX_CPUS}")
        else:
            raise WriterError(f"there is no option '{option}'")

    def _images_with(self, trait: str) -> list[Image]:
        return [image for image, traits in self._traits.items() if trait in traits]

    @cached_property
    def _traits(self) -> dict[Image, list[str]]:
        """Every image, with the words of its header."""
        images = {}
        for section in self._find(*_IMAGE_KEYWORDS):
            with self._at(section.line_number):
                image, words = self._assemble(section)
                images[image] = words
        if not self._find("kernel"):
            images[assemble_kernel()] = []
        return images

    @staticmethod
    def _assemble(section: _Section) -> tuple[Image, list[str]]:
        source = "\n".join(line for _, line in section.lines)
        is_kernel = section.keyword == "kernel"
        if not is_kernel and not section.arguments:
            raise WriterError(f"the {section.keyword} needs a name")
        words = section.arguments if is_kernel else section.arguments[1:]
        isa, address = "a64", KERNEL_ADDRESS if is_kernel else PROGRAM_ADDRESS
        for word in words:
            if word in _ISAS and not is_kernel:
                isa = word
            elif word.startswith("at="):
                address = parse_number(word.removeprefix("at="))
            elif word not in _IMAGE_TRAITS:
                raise WriterError(f"a {section.keyword} cannot be '{word}'")
        if is_kernel:
            return assemble_kernel(source, address), words
        return assemble(section.arguments[0], source, isa, address, section.keyword), words
