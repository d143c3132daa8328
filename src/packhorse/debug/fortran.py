"""Lets gdb read Fortran variables, such as `rank`, whose names it takes for intrinsics."""

import re

_SOURCE = re.compile(r"(?i)\.f(or|tn|pp|[0-9]{2})?$")
_INTRINSICS = "rank|size|shape|kind|loc|abs|mod|modulo|floor|ceiling|[lu]bound|allocated|associated"
# Strings are matched so as to be passed over.
_BARE_NAME = re.compile(rf"""(?i)'[^']*'|"[^"]*"|(?<![\w$%])(?<!::)({_INTRINSICS})\b(?!\s*\()""")


def qualified(expression: str, function: str, path: str) -> str:
    """`rank + size(x)` becomes `solve::rank + size(x)`. Other languages' stay as they are."""
    if not _SOURCE.search(path):
        return expression
    return _BARE_NAME.sub(lambda m: f"{function}::{m[1].lower()}" if m[1] else m[0], expression)
