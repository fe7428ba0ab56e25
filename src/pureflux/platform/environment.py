"""The environment that this process was given."""

import os


def inherited_environment() -> dict[str, str]:
    """Unlike os.environ, this lacks the LC_CTYPE that Python sets for itself in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = os.fsdecode(file.read()).split("\0")
    pairs = (entry.partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}
