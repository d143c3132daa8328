"""Writes values in PowerShell's own serial form, on one line.

JSON would not do: ConvertFrom-Json turns any text that looks like a time into a DateTime.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

_ROOT = '<Objs Version="1.1.0.1" xmlns="http://schemas.microsoft.com/powershell/2004/04">'
# All but printable ASCII, XML's own marks, and an underscore that would pass for an escape.
_UNSAFE = re.compile(r"""[^ -~]|[<>&"]|_(?=[xX])""")


class Record(NamedTuple):
    """An object with properties. A plain dictionary becomes a hashtable."""

    properties: Mapping[str, object]


def dumps(value: object) -> str:
    return f"{_ROOT}{_element(value)}</Objs>"


def _escape(match: re.Match[str]) -> str:
    digits = match[0].encode("utf-16-be", "surrogatepass").hex().upper()
    return "".join(f"_x{digits[at : at + 4]}_" for at in range(0, len(digits), 4))


def _element(value: object, name: str = "") -> str:
    match value:
        case None:
            tag, inside = "Nil", ""
        case str():
            tag, inside = "S", _UNSAFE.sub(_escape, value)
        case bool():
            tag, inside = "B", str(value).lower()
        case int():
            tag, inside = "I32" if abs(value) < 2**31 else "I64", str(value)
        case float():
            tag, inside = "Db", repr(value)
        case datetime():
            tag, inside = "DT", value.isoformat()
        case Record(properties):
            members = "".join(_element(each, key) for key, each in properties.items())
            tag, inside = "Obj", f"<MS>{members}</MS>"
        case list():
            tag, inside = "Obj", f"<LST>{''.join(map(_element, value))}</LST>"
        case dict():
            pairs = (_element(key, "Key") + _element(each, "Value") for key, each in value.items())
            tag, inside = "Obj", f"<DCT>{''.join(f'<En>{pair}</En>' for pair in pairs)}</DCT>"
        case _:
            raise TypeError(f"PowerShell has no form for a {type(value).__name__}")
    return f'<{tag} N="{name}">{inside}</{tag}>' if name else f"<{tag}>{inside}</{tag}>"
