"""Node XML. An edit keeps comments, and what only HPC Pack has a use for."""

from collections.abc import Collection, Iterable

from lxml import etree

from packhorse.formats import xml
from packhorse.formats.node_list import NodeList
from packhorse.formats.xml import Element
from packhorse.model.errors import InvalidInput, NotFound
from packhorse.model.nodes import NodeSpec

NAMESPACE = "http://schemas.microsoft.com/HpcNodeConfigurationFile/2007/12"

_FIELDS = {
    "Name": "name",
    "Domain": "domain",
    "MachineGuid": "machine_guid",
    "ManagementIpAddress": "management_ip",
    "Description": "description",  # Packhorse's own.
}
_ATTRIBUTES = (*_FIELDS, "ProductKey")
_CHILDREN = ("MacAddress", "Template", "Location", "Tag")
_LEVELS = ("Primary", "Secondary", "Tertiary")
_LEVELS_OF_2008 = ("DataCenter", "Rack", "Chassis")


class NodeFile:
    def __init__(self, data: bytes = f'<Nodes xmlns="{NAMESPACE}"/>'.encode(), source: str = ""):
        self._source = source
        self._root = xml.parse(data, source, keep_comments=True)
        if (found := xml.name_of(self._root)).casefold() != "nodes":
            raise InvalidInput("bad-xml", f"{source} starts with <{found}>, not with <Nodes>.")

    def nodes(self) -> NodeList:
        listed = NodeList()
        self._note_unknown(listed, "element", _names(self._root), ["Node"])
        for node in xml.children(self._root, "Node"):
            self._note_unknown(listed, "element", _names(node), _CHILDREN)
            self._note_unknown(listed, "attribute", map(str, node.attrib), _ATTRIBUTES)
            listed.add(_read(node), f"{self._source}, line {node.sourceline}")
        return listed

    def _note_unknown(
        self, listed: NodeList, kind: str, found: Iterable[str], known: Collection[str]
    ) -> None:
        folded = {name.casefold() for name in known}
        for name in found:
            if name.casefold() not in folded and not name.startswith("{"):
                listed.ignore(self._source, kind, name, known)

    def add(self, spec: NodeSpec) -> None:
        given = {name: getattr(spec, field) for name, field in _FIELDS.items()}
        node = _add(self._root, "Node", {name: value for name, value in given.items() if value})
        if spec.location:
            _add(node, "Location", dict(zip(_LEVELS, spec.location.split("/"), strict=False)))
        if spec.template:
            _add(node, "Template", {"Name": spec.template})
        for tag, texts in (("MacAddress", spec.mac_addresses), ("Tag", spec.groups)):
            for text in texts:
                _add(node, tag, {}).text = text

    def remove(self, names: Iterable[str]) -> None:
        by_name: dict[str, list[Element]] = {}
        for node in xml.children(self._root, "Node"):
            by_name.setdefault(_attribute(node, "Name").lower(), []).append(node)
        for name in dict.fromkeys(name.lower() for name in names):
            if name not in by_name:
                raise NotFound("no-such-node", f"{self._source} has no node '{name}'.")
            for node in by_name[name]:
                self._root.remove(node)

    def to_bytes(self) -> bytes:
        etree.indent(self._root)
        tree = self._root.getroottree()
        return etree.tostring(tree, xml_declaration=True, encoding="utf-8", pretty_print=True)


def _add(parent: Element, tag: str, attributes: dict[str, str]) -> Element:
    return etree.SubElement(parent, parent.tag.removesuffix(xml.name_of(parent)) + tag, attributes)


def _names(parent: Element) -> Iterable[str]:
    return map(xml.name_of, parent.iterchildren("*"))


def _attribute(element: Element, *names: str) -> str:
    wanted = [name.casefold() for name in names]
    return next((str(v).strip() for k, v in element.items() if str(k).casefold() in wanted), "")


def _text(element: Element) -> str:
    return "".join([element.text or "", *(comment.tail or "" for comment in element)]).strip()


def _read(node: Element) -> NodeSpec:
    fields = {field: _attribute(node, name) for name, field in _FIELDS.items()}
    spec = NodeSpec(**fields)  # type: ignore[arg-type]
    spec.mac_addresses = [mac for mac in map(_text, xml.children(node, "MacAddress")) if mac]
    tags = (_text(tag) or _attribute(tag, "Name") for tag in xml.children(node, "Tag"))
    spec.groups = [tag for tag in tags if tag]
    for template in xml.children(node, "Template"):
        spec.template = _attribute(template, "Name") or _text(template)
    for location in xml.children(node, "Location"):
        levels = zip(_LEVELS, _LEVELS_OF_2008, strict=True)
        parts = [_attribute(location, *names) for names in levels]
        spec.location = "/".join(filter(None, parts)) or _text(location)
    return spec
