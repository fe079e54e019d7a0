"""A model of one CPU's trace unit: it is told what ran, and decides which packets say so."""

from collections import deque
from collections.abc import Callable

from .config import Config
from .packets import Context, PacketWriter, Place
from .speculation import SpeculatingWriter

EXCEPTION_NUMBERS = {
    "svc": 2,
    "trap": 3,
    "serror": 4,
    "alignment": 10,
    "fault": 11,
    "data-fault": 12,
    "irq": 14,
    "fiq": 15,
}
_RETURN_STACK_DEPTH = 15


class TraceUnit:
    def __init__(self, config: Config, read_counter: Callable[[], int]) -> None:
        is_plain = not (config.speculation or config.cycle_counts)
        self.packets = PacketWriter(config) if is_plain else SpeculatingWriter(config)
        self.active = False
        self._config = config
        self._read_counter = read_counter
        self._next_sync = 0
        self._announces_start = True
        self._return_stack: deque[Place] = deque(maxlen=_RETURN_STACK_DEPTH)
        # Where a decoder stands: just past the last waypoint.
        self._place = Place(0)
        self._context = self._sent_context = Context(0, True, 0)
        # A target is held back, and timestamps behind it, in case an exception absorbs it.
        self._target_is_held_back = False
        self._held_timestamps: list[int] = []

    def begin(self, place: Place, context: Context) -> None:
        if self._is_sync_due():
            self._write_sync()
        if self._announces_start:
            self.packets.trace_on()
        self.active = self._announces_start = True
        self._return_stack.clear()
        self._place, self._context = place, context
        self._restate_position()

    def stop(self) -> None:
        """Stops without a packet, as a filter does."""
        self.timestamp()
        self.flush()
        self.active = False

    def reset(self, announces_start: bool = True) -> None:
        """Stops; the next trace starts from a sync point, with or without Trace On."""
        self.stop()
        self._next_sync = 0
        self._announces_start = announces_start

    def overflow(self) -> None:
        self.reset()
        self.packets.overflow()

    def sync(self) -> None:
        """Makes a sync point now or, if trace is off, when it next begins."""
        if self.active:
            self.flush()
            self._write_sync()
            self._restate_position()
        else:
            self._next_sync = 0

    def timestamp(self) -> None:
        if self.active and self._config.timestamps:
            self._held_timestamps.append(self._read_counter())
            if not self._target_is_held_back:
                self.flush()

    def flush(self) -> None:
        """Writes whatever is being held back."""
        if self._target_is_held_back:
            self._write_address(self._place)
        for counter in self._held_timestamps:
            self.packets.timestamp(counter)
        self._held_timestamps.clear()

    def waypoint(
        self, taken: bool, successor: Place, indirect: bool = False, link: Place | None = None
    ) -> None:
        """A branch or ISB. `link` is the return address of a call."""
        self._atom(taken)
        self._place = successor
        if not taken:
            return
        stack = self._return_stack
        if indirect and link is None and stack and stack[-1] == successor:
            stack.pop()
        else:
            self._target_is_held_back = indirect or self._config.branch_broadcast
        if link is not None and self._config.return_stack:
            stack.append(link)

    def waypoints(self, groups: list[tuple[str, Place | None]], successor: Place | None) -> None:
        """Many waypoints at once, without the return stack.

        A group is some atoms, and the target if the last is a taken indirect branch.
        `successor` is where the last waypoint led, if that is known.
        """
        self.flush()
        write_atoms, write_address = self.packets.atoms, self.packets.address
        for atoms, target in groups:
            write_atoms(atoms)
            if target is not None:
                write_address(target)
        if successor is not None and self._is_sync_due():
            self._place = successor
            self.sync()

    def exception(self, number: int, preferred_return: Place) -> None:
        """`enter` or `stop` must follow."""
        # OpenCSD up to 1.8.1 pops the return stack for a merged target, so never mix them.
        merges = self._config.merged_targets and not self._config.return_stack
        merged = merges and self._target_is_held_back and preferred_return == self._place
        if not merged:
            self.flush()
        self.packets.exception(number, merged)
        self._write_address(preferred_return)

    def exception_return(self) -> None:
        """`enter` or `stop` must follow."""
        self._atom(True)
        self.packets.exception_return()

    def enter(self, place: Place, context: Context) -> None:
        """Arrives at an exception's vector, or where an exception return led."""
        self._place, self._context = place, context
        self._target_is_held_back = True
        self.timestamp()

    def switch_thread(self, tid: int) -> None:
        """Follows the ISB that makes a new context ID take effect."""
        self.flush()
        self._context = self._sent_context = self._context._replace(tid=tid)
        if self._config.context_id or self._config.vmid:
            self.packets.context(self._context)

    def _atom(self, taken: bool) -> None:
        if self._is_sync_due():
            self.sync()
        self.flush()
        self.packets.atoms("E" if taken else "N")

    def _is_sync_due(self) -> bool:
        return self.packets.size >= self._next_sync

    def _write_sync(self) -> None:
        self.packets.sync()
        self._return_stack.clear()
        self._next_sync = self.packets.size + self._config.sync_period

    def _restate_position(self) -> None:
        self.packets.address_with_context(self._place, self._context)
        self._sent_context = self._context
        self.timestamp()

    def _write_address(self, place: Place) -> None:
        if self._context == self._sent_context:
            self.packets.address(place)
        else:
            self.packets.address_with_context(place, self._context)
            self._sent_context = self._context
        self._target_is_held_back = False
