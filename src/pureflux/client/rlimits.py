"""The rules that choose which of the caller's soft resource limits a job gets."""

import resource
from typing import Final

from pureflux.formats.errors import FormatError, shown

UNLIMITED: Final = -1

_PROPAGATED: Final = ("cpu", "fsize", "data", "stack", "core", "nofile", "as", "rss", "nproc")
_ALL: Final = (*_PROPAGATED, "ofile", "memlock", "msgqueue", "nice", "rtprio", "rttime", "sigpending")


def defaults() -> dict[str, int]:
    return {name: _current(name) for name in _PROPAGATED}


def apply(limits: dict[str, int], rules: str) -> None:
    """Apply rules with commas between them: -PATTERN (remove), NAME=VALUE (set) or PATTERN (propagate)."""
    for rule in rules.lower().split(","):
        pattern, equals, value = rule.strip().partition("=")
        if pattern.startswith("-") and not equals:
            for name in _matching(pattern[1:]):
                limits.pop(name, None)
        else:
            limits |= {name: _value(value) if equals else _current(name) for name in _matching(pattern)}


def _current(name: str) -> int:
    soft, _ = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
    return UNLIMITED if soft == resource.RLIM_INFINITY else soft


def _matching(pattern: str) -> list[str]:
    import fnmatch

    names = fnmatch.filter(_ALL, pattern)
    if not names:
        raise FormatError(f"no rlimit matches {shown(pattern)}; they are {', '.join(sorted(_ALL))}")
    return names


def _value(text: str) -> int:
    if text in ("unlimited", "infinity", "inf", "-1"):
        return UNLIMITED
    if not text.isdecimal() or len(text) > 19 or int(text) >= 1 << 63:
        raise FormatError(f"invalid value {shown(text)}: write a whole number, or unlimited")
    return int(text)
