"""The namespaces on the wire, and a maker of elements for each."""

from packhorse.formats import jsdl, xml

_WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss"

PREFIXES = {
    "soap": "http://schemas.xmlsoap.org/soap/envelope/",
    "wsa": "http://www.w3.org/2005/08/addressing",
    "wsse": f"{_WSS}-wssecurity-secext-1.0.xsd",
    "wsu": f"{_WSS}-wssecurity-utility-1.0.xsd",
    "xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "bes": "http://schemas.ggf.org/bes/2006/08/bes-factory",
    "jsdl": jsdl.JSDL,
    "ph": "urn:packhorse:basic-profile",
}
PASSWORD_TEXT = f"{_WSS}-username-token-profile-1.0#PasswordText"


def _maker(prefix: str) -> xml.Maker:
    return xml.maker(PREFIXES[prefix], **{prefix: PREFIXES[prefix]})


WSA, WSSE, WSU, BES, JSDL, PH = map(_maker, ("wsa", "wsse", "wsu", "bes", "jsdl", "ph"))
SOAP = xml.maker(PREFIXES["soap"], **PREFIXES)  # Fault codes and xsi:type rely on these prefixes.
PLAIN = xml.maker(None)


def tag(name: str) -> str:
    """lxml's spelling of `prefix:Name`."""
    prefix, _, local = name.partition(":")
    return f"{{{PREFIXES[prefix]}}}{local}"
