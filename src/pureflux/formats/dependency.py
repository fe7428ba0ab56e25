"""A dependency as it is written on a command line (RFC 26): SCHEME:VALUE[?KEY=VAL[&KEY=VAL...]]."""

import re
from typing import Any
from urllib.parse import unquote_plus

from pureflux.formats.errors import FormatError, shown
from pureflux.formats.values import json_or_text


def parse(text: str) -> dict[str, Any]:
    """Return its object form. A key that is repeated has the list of its values."""
    head, _, query = text.strip().partition("?")
    scheme, _, value = head.partition(":")
    if not scheme:
        raise FormatError(f"{shown(text)} has no scheme; write one such as afterok:JOBID")
    options: dict[str, list[object]] = {}
    for option in filter(None, re.split("[&;]", query)):
        key, equals, setting = map(unquote_plus, option.partition("="))
        if not (key and equals):
            raise FormatError(f"{shown(option)} in {shown(text)} must be KEY=VALUE, such as type=out")
        if key in ("scheme", "value"):
            raise FormatError(f"{shown(text)} cannot have the option {key}; write SCHEME:VALUE before the ?")
        options.setdefault(key, []).append(json_or_text(setting))
    given = {key: settings if settings[1:] else settings[0] for key, settings in options.items()}
    return {"scheme": scheme.lower(), "value": value, **given}
