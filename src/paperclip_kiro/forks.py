"""Descriptors whose closing means something, and which a host's forks, such as a process pool's, must not hold open."""

import os
from typing import Protocol, TypeVar
from weakref import WeakSet


class _Holder(Protocol):
    def fileno(self) -> int:
        """Negative while it has none."""


H = TypeVar("H", bound=_Holder)
_holders: WeakSet[_Holder] = WeakSet()


def keep_from_forks(holder: H) -> H:
    _holders.add(holder)
    return holder


def _let_go_in_fork() -> None:
    """Each is replaced rather than closed, so that its holder's own `close` cannot hit a stranger of that number."""
    descriptors = [descriptor for holder in _holders if (descriptor := holder.fileno()) >= 0]
    with open(os.devnull, "r+b", buffering=0) as nothing:
        for descriptor in descriptors:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)


os.register_at_fork(after_in_child=_let_go_in_fork)
