"""The event language of scenarios: each event is a few calls on the walker."""

import inspect
from collections.abc import Callable
from functools import partial

from .errors import WriterError
from .images import Image, resolve
from .instructions import Instruction, Kind
from .perfdata import AuxFlag
from .unit import EXCEPTION_NUMBERS
from .walker import Walker


def parse_number(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise WriterError(f"'{text}' is not a number") from None


class Events:
    """An event `some-name A B` is the method `on_some_name(A, B)`."""

    def __init__(self, walker: Walker) -> None:
        self._walker = walker

    def play(self, line: str) -> None:
        """Plays events separated by semicolons. `repeat N:` repeats the rest of the line."""
        for event in self._parse(line):
            event()

    def _parse(self, line: str) -> list[Callable[[], None]]:
        events: list[Callable[[], None]] = []
        while line.strip():
            if line.split()[0] == "repeat":
                header, _, body = line.partition(":")
                count = parse_number(header.strip().removeprefix("repeat").strip())
                return events + self._parse(body) * count
            event, _, line = line.partition(";")
            if event.strip():
                events.append(self._bind(*event.split()))
        return events

    def _bind(self, name: str, *arguments: str) -> Callable[[], None]:
        handler = getattr(self, "on_" + name.replace("-", "_"), None)
        if handler is None and name in EXCEPTION_NUMBERS:
            handler, arguments = self._exception, (name, *arguments)
        if handler is None:
            raise WriterError(f"there is no event '{name}'")
        try:
            inspect.signature(handler).bind(*arguments)
        except TypeError as error:
            raise WriterError(f"{name}: {error}") from None
        return partial(handler, *arguments)

    def _address(self, text: str | None) -> int | None:
        return None if text is None else resolve(self._walker.images, text)

    def _images(self, *names: str) -> list[Image]:
        images = {image.name: image for image in self._walker.images}
        if unknown := [name for name in names if name not in images]:
            raise WriterError(f"there is no image '{unknown[0]}'")
        return [images[name] for name in names]

    def _decide(
        self, is_there: Callable[[Instruction], bool], target: str | None, taken: bool = True
    ) -> None:
        self._walker.run_until(is_there)
        self._walker.step(taken, self._address(target))

    def _exception(self, name: str, vector: str | None = None) -> None:
        self._walker.exception(name, self._address(vector))

    def on_start(self, address: str) -> None:
        self._walker.start(resolve(self._walker.images, address))

    def on_run(self, address: str) -> None:
        goal = self._address(address)
        self._walker.run_until(lambda instruction: instruction.address == goal)

    def on_step(self, count: str = "1") -> None:
        for _ in range(parse_number(count)):
            self._walker.step()

    def on_taken(self, target: str | None = None) -> None:
        self._decide(lambda instruction: instruction.conditional, target)

    def on_not_taken(self) -> None:
        self._decide(lambda instruction: instruction.conditional, None, taken=False)

    def on_indirect(self, target: str) -> None:
        kinds = Kind.INDIRECT_JUMP, Kind.INDIRECT_CALL
        self._decide(lambda instruction: instruction.kind in kinds, target)

    def on_return(self, target: str | None = None) -> None:
        self._decide(lambda instruction: instruction.kind == Kind.RETURN, target)

    def on_svc(self, vector: str | None = None) -> None:
        self._decide(lambda instruction: instruction.kind == Kind.SVC, vector)

    def on_eret(self, target: str | None = None) -> None:
        self._decide(lambda instruction: instruction.kind == Kind.EXCEPTION_RETURN, target)

    def on_pause(self) -> None:
        self._walker.pause()

    def on_resume(self) -> None:
        self._walker.resume()

    def on_overflow(self) -> None:
        self._walker.overflow()

    def on_sync(self) -> None:
        self._walker.sync()

    def on_raw(self, *digits: str) -> None:
        try:
            data = bytes.fromhex(" ".join(digits))
        except ValueError:
            raise WriterError("raw takes bytes in hexadecimal") from None
        self._walker.inject(data)

    def on_buffer(self, *names: str) -> None:
        flags = AuxFlag.NONE
        for name in names:
            if name not in ("truncated", "partial", "collision"):
                raise WriterError(f"there is no AUX flag '{name}'")
            flags |= AuxFlag[name.upper()]
        self._walker.end_buffers(flags)

    def on_barrier(self) -> None:
        self._walker.barrier()

    def on_wrap(self) -> None:
        self._walker.wrap()

    def on_drain(self) -> None:
        self._walker.recording.drain()

    def on_time(self, nanoseconds: str) -> None:
        self._walker.set_time(parse_number(nanoseconds))

    def on_cpu(self, number: str) -> None:
        self._walker.select_cpu(parse_number(number))

    def on_switch(self, tid: str) -> None:
        self._walker.switch(parse_number(tid))

    def on_migrate(self, number: str) -> None:
        self._walker.migrate(parse_number(number))

    def on_process(self, pid: str, program: str, *libraries: str) -> None:
        self._walker.add_process(parse_number(pid), self._images(program, *libraries))

    def on_fork(self, pid: str) -> None:
        self._walker.fork(parse_number(pid))

    def on_thread(self, tid: str) -> None:
        self._walker.new_thread(parse_number(tid))

    def on_exec(self, program: str, *libraries: str) -> None:
        self._walker.exec(self._images(program, *libraries))

    def on_mmap(self, name: str) -> None:
        self._walker.mmap(self._images(name)[0])

    def on_comm(self, name: str) -> None:
        self._walker.rename(name)

    def on_exit(self) -> None:
        self._walker.exit()
