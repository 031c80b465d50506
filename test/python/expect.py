"""Expectations. None depends on speed: each waits for its condition."""

import time
from collections.abc import Callable

patience = 30.0  # seconds


class PropertyError(Exception):
    """The daemon did something wrong."""


class NotYetError(PropertyError):
    """Something is wrong that waiting may mend."""


def eventually(check: Callable[[], object]) -> None:
    """Repeats the check for as long as it raises NotYetError, within our patience."""
    deadline = time.monotonic() + patience
    pause = 0.02
    while True:
        is_last = time.monotonic() > deadline
        try:
            check()
        except NotYetError:
            if is_last:
                raise
        else:
            return
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise NotYetError(complaint)


def expect_same(found: set[str], wanted: set[str], what: str) -> None:
    lines = [f"  missing: {fact}" for fact in sorted(wanted - found)]
    lines += [f"  extra:   {fact}" for fact in sorted(found - wanted)]
    expect(not lines, "\n".join([f"the state is not {what}:", *lines[:40]]))
