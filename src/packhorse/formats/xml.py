"""Parses XML safely, and says what is wrong with it in a user's terms."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Protocol

from lxml import etree
from lxml.builder import ElementMaker  # type: ignore[import-not-found]

from packhorse.model import limits
from packhorse.model.errors import InvalidInput, did_you_mean

Element = etree._Element

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ESCAPE_AMPERSAND = "Write & as &amp; in XML."
_ENCODING = "Save the file as UTF-8, or name its encoding in the <?xml ...?> line."
_FIXES = {
    "start tag expected": "The file is to be XML, which starts with <.",
    "entity": _ESCAPE_AMPERSAND,
    "'<'": "Write < as &lt; inside an attribute.",
    "attributes construct": 'Write " as &quot; inside an attribute.',
    "encod": _ENCODING,
    "declaration allowed only": "Remove what stands before <?xml.",
}


class Maker(Protocol):
    """`maker.Name(...)` and `maker("Name", ...)` make an element of texts and elements."""

    def __call__(self, name: str, /, *content: object, **attributes: str) -> Element: ...
    def __getattr__(self, name: str) -> Callable[..., Element]: ...


def maker(namespace: str | None, **prefixes: str) -> Maker:
    made: Maker = ElementMaker(namespace=namespace, nsmap=prefixes)
    return made


def parse(data: bytes, source: str, *, keep_comments: bool = False) -> Element:
    """`source` names the file in messages."""
    if len(data) > limits.DOCUMENT_BYTES:
        raise InvalidInput(
            "too-large", f"{source} is over {limits.DOCUMENT_BYTES:,} bytes.", "Split it up."
        )
    if data.count(b"<") + data.count(b"=") > limits.DOCUMENT_PARTS:
        cause = f"{source} has over {limits.DOCUMENT_PARTS:,} tags and attributes."
        raise InvalidInput("too-large", cause, "Split it up.")
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=not keep_comments, remove_pis=True
    )
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        problem = error.msg.partition(", line ")[0].strip()
        if problem.startswith("Excessive depth"):
            cause = f"{source} is nested over {limits.XML_DEPTH} levels deep."
            raise InvalidInput(
                "too-large", cause, f"Check the tags at line {error.lineno}."
            ) from None
        fix = next((fix for sign, fix in _FIXES.items() if sign in problem.lower()), "")
        problem = problem.partition(", use XML_PARSE_HUGE")[0]
        if b"utf-16" in data[:60].lower():  # What .NET's StringWriter leaves.
            problem, fix = "it declares UTF-16, but is not saved so", 'Write encoding="utf-8".'
        cause = f"{source}, line {error.lineno}: this is not well-formed XML ({problem})."
        raise InvalidInput("bad-xml", cause, fix) from None
    if root.getroottree().docinfo.doctype:  # type: ignore[union-attr]
        raise InvalidInput("bad-xml", f"{source} has a DOCTYPE.", "Remove it.")
    if root.xpath(f"boolean(descendant-or-self::*[@*[{limits.XML_ATTRIBUTES + 1}]])"):
        cause = f"{source} has an element with over {limits.XML_ATTRIBUTES:,} attributes."
        raise InvalidInput("too-large", cause, "Remove those that it does not need.")
    return root


def legible(text: str) -> str:
    """With U+FFFD for each character that XML cannot carry."""
    return _NOT_IN_XML.sub("\ufffd", text)


def name_of(element: Element) -> str:
    """Without its namespace."""
    return element.tag.rpartition("}")[2]


def attribute(element: Element, name: str) -> str:
    """In any letter case. Empty if it has none."""
    found = (text for key, text in element.items() if str(key).casefold() == name.casefold())
    return str(next(found, ""))


def attributes(element: Element, known: Collection[str]) -> dict[str, str]:
    """Those that it has, spelled as in `known`. Any other is refused, unless it has a namespace."""
    proper, found = {name.casefold(): name for name in known}, {}
    for name, text in ((str(name), str(text)) for name, text in element.items()):
        if name.casefold() in proper:
            found[proper[name.casefold()]] = text
        elif not name.startswith("{"):
            fix = did_you_mean(name, known, f"It takes {', '.join(known)}.")
            raise InvalidInput("bad-xml", f"the attribute {name} is unknown.", fix)
    return found


def children(element: Element, *names: str) -> Iterator[Element]:
    wanted = [name.casefold() for name in names]
    return (child for child in element.iterchildren("*") if name_of(child).casefold() in wanted)
