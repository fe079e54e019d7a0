"""The real process whose end also ends the recording: a command, or that of `-p`."""

import errno
import os
import signal

from .errors import system_error


def watch_process(pid: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    try:
        return os.pidfd_open(pid)
    except OSError:
        message = "Couldn't create thread/CPU maps: No such process"
        raise system_error(message, errno.ENOMEM) from None


class Child:
    """perf's command. It is forked at once, so that its ID is known, and execs when released."""

    def __init__(self, command: list[str]) -> None:
        go, self._go = os.pipe()
        self._failure, failure = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._go)
            os.dup2(2, 1)
            for number in signal.SIGPIPE, signal.SIGXFSZ:
                signal.signal(number, signal.SIG_DFL)
            try:
                if os.read(go, 1):
                    os.execvp(command[0], command)
            except OSError as error:
                os.write(failure, str(error.strerror).encode())
            finally:
                os._exit(255)
        os.close(go)
        os.close(failure)

    def release(self) -> str:
        """Lets it exec. Returns why that failed, or an empty string."""
        os.write(self._go, b"\0")
        return os.read(self._failure, 256).decode()

    def finish(self) -> int:
        """Ends it if need be. The result is its status, or a negated signal."""
        os.kill(self.pid, signal.SIGTERM)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
