"""The functions and classes of a client's script, which a host cannot import.

They travel whole, in common data. One that comes back must be the script's own again: loading a
copy would give the script's class the copy's methods, and those have stale globals.
"""

import functools
import operator
import sys
from typing import Any
from weakref import WeakKeyDictionary

from packhorse.soa import codecs
from packhorse.soa.codecs import Reference

Key = tuple[str, int]  # Its name, and its id in the script.

_sent: dict[Key, Any] = {}
_received: WeakKeyDictionary[Any, Key] = WeakKeyDictionary()


def dump_common(codec: codecs.Codec, value: object) -> bytes:
    if codec is not codecs.PICKLES:
        return codec.dump(value)
    found: dict[Key, Any] = {}

    def note(definition: Any) -> None:
        found[_key(definition)] = definition

    return codec.dump((value, found), note)  # `found` is complete by the time it is reached.


def load_common(codec: codecs.Codec, data: bytes) -> tuple[Any, dict[str, Any]]:
    """With the definitions in it, by their names."""
    if codec is not codecs.PICKLES:
        return codec.load(data), {}
    value, found = codec.load(data)
    _received.update({definition: key for key, definition in found.items()})
    return value, {name: definition for (name, _), definition in found.items()}


def in_user_data(definition: Any) -> Reference:
    return _find, (_key(definition), _whole(definition))


def for_its_script(definition: Any) -> Reference | None:
    """None for one that was made on the host."""
    return (_find, (key, b"")) if (key := _received.get(definition)) else None


def for_any_client(definition: Any) -> Reference | None:
    return (_find, (key, _whole(definition))) if (key := _received.get(definition)) else None


def _key(definition: Any) -> Key:
    _sent[key := (definition.__qualname__, id(definition))] = definition
    return key


def _find(key: Key, whole: bytes) -> Any:
    if key in _sent:
        return _sent[key]
    try:
        return operator.attrgetter(key[0])(sys.modules["__main__"])  # As in a later run of it.
    except AttributeError:
        if not whole:
            raise
        return _copy(whole)


_whole = functools.lru_cache(codecs.PICKLES.dump)
_copy = functools.lru_cache(codecs.PICKLES.load)
