"""What ends a run."""


class BenchError(Exception):
    """The work could not be done as scripted, so its figures would mean nothing."""


class Disconnected(BenchError):
    """The server closed the connection."""


class Refused(BenchError):
    """The server answered a request with an error."""


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise BenchError(complaint)
