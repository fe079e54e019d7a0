"""The ways in which perf refuses to record."""

NOT_MODELLED_STATUS = 99


class Refusal(Exception):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def usage_error(message: str) -> Refusal:
    usage = " Usage: perf record [<options>] [<command>]\n"
    usage += "    or: perf record [<options>] -- <command> [<options>]\n"
    return Refusal(f"{message}\n\n{usage}", 129)


def system_error(message: str, number: int) -> Refusal:
    """perf exits with the negated error number."""
    return Refusal(message, -number & 0xFF)


def not_modelled(what: str) -> Refusal:
    """Refuses what real perf would accept, since ignoring it could let a test pass wrongly."""
    return Refusal(f"the stand-in perf does not model {what}", NOT_MODELLED_STATUS)
