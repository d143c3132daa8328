"""Packs the files beside this one as an extension for VS Code."""

import io
import json
import zipfile
from importlib import resources
from typing import Any

from packhorse import __version__
from packhorse.debug import launch_config
from packhorse.debug.soa.config import SoaConfig
from packhorse.debug.workspace import CURRENT_PROGRAM
from packhorse.protocol.commands import python

_FILES = resources.files(__name__)

_CONTENT_TYPES = """<?xml version="1.0" encoding="utf-8"?>
<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">
  <Default Extension=".js" ContentType="application/javascript"/>
  <Default Extension=".json" ContentType="application/json"/>
  <Default Extension=".vsixmanifest" ContentType="text/xml"/>
</Types>
"""
_VSIX_MANIFEST = """<?xml version="1.0" encoding="utf-8"?>
<PackageManifest Version="2.0.0" xmlns="http://schemas.microsoft.com/developer/vsx-schema/2011">
  <Metadata>
    <Identity Language="en-US" Id="{name}" Version="{version}" Publisher="{publisher}"/>
    <DisplayName>{displayName}</DisplayName>
    <Description>{description}</Description>
  </Metadata>
  <Installation><InstallationTarget Id="Microsoft.VisualStudio.Code"/></Installation>
  <Dependencies/>
  <Assets>
    <Asset Type="Microsoft.VisualStudio.Code.Manifest" Path="extension/package.json"/>
  </Assets>
</PackageManifest>
"""


def _manifest() -> dict[str, Any]:
    """package.json, with what Python declares filled in."""
    manifest: dict[str, Any] = json.loads(_FILES.joinpath("package.json").read_bytes())
    manifest["version"] = __version__
    first = {"name": "MPI: current file", "type": launch_config.DEBUG_TYPE, "request": "launch"}
    first["program"] = CURRENT_PROGRAM
    schema = launch_config.json_schema()
    for_clients = launch_config.json_schema(SoaConfig)["properties"]
    schema["properties"] |= {key: for_clients[key] for key in ("soa", "services")}
    manifest["contributes"]["debuggers"][0] |= {
        "type": launch_config.DEBUG_TYPE,
        "configurationAttributes": {"launch": schema},
        "initialConfigurations": [first],
    }
    return manifest


def package() -> bytes:
    """A .vsix file. It remembers this installation, which an editor's PATH seldom has."""
    manifest = _manifest()
    files = {
        "[Content_Types].xml": _CONTENT_TYPES,
        "extension.vsixmanifest": _VSIX_MANIFEST.format_map(manifest),
        "extension/package.json": json.dumps(manifest, indent=2),
        "extension/origin.json": json.dumps(python("packhorse")),
    }
    for script in (file for file in _FILES.iterdir() if file.name.endswith(".js")):
        files[f"extension/{script.name}"] = script.read_text("utf-8")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in sorted(files.items()):
            archive.writestr(name, text)
    return packed.getvalue()
