"""Reads adapters from a sysfs tree. A value that a driver does not give is empty, or 0."""

import re
from collections.abc import Iterable
from pathlib import Path

from packhorse.tools.checks.netreport.facts import Adapter, Hca, Port

_IFF_UP, _IFF_NOARP = 0x1, 0x80
_ARPHRD_INFINIBAND = 32
_UNKNOWN_SPEEDS = (-1, 2**16 - 1, 2**32 - 1)
_ADAPTER_ERRORS = (
    "rx_errors",
    "rx_crc_errors",
    "rx_frame_errors",
    "rx_length_errors",
    "rx_fifo_errors",
    "rx_missed_errors",
    "tx_errors",
    "tx_carrier_errors",
    "collisions",
)
_PORT_ERRORS = (
    "symbol_error",
    "port_rcv_errors",
    "link_error_recovery",
    "link_downed",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_rcv_remote_physical_errors",
    "port_xmit_discards",
)


def text_of(file: Path) -> str:
    """Many files exist and yet refuse a read, as `speed` does while there is no link."""
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


def _number(file: Path) -> int:
    try:
        return int(text_of(file), 0)
    except ValueError:  # Empty, or the likes of "N/A (no PMA)".
        return 0


def _linked(link: Path) -> str:
    return link.resolve().name if link.is_symlink() else ""


def _above_zero(folder: Path, names: Iterable[str]) -> dict[str, int]:
    return {name: count for name in names if (count := _number(folder / name))}


def adapter(folder: Path, addresses: list[str]) -> Adapter:
    def both_ways(what: str) -> int:
        return sum(_number(folder / "statistics" / f"{way}_{what}") for way in ("rx", "tx"))

    flags, speed = _number(folder / "flags"), _number(folder / "speed")
    kind = re.search(r"^DEVTYPE=(.*)", text_of(folder / "uevent"), re.MULTILINE)
    return Adapter(
        folder.name,
        kind=kind[1] if kind else "",
        is_hardware=(folder / "device").exists(),
        is_infiniband=_number(folder / "type") == _ARPHRD_INFINIBAND,
        uses_arp=not flags & _IFF_NOARP,
        is_enabled=bool(flags & _IFF_UP),
        has_link=_number(folder / "carrier") == 1,
        driver=_linked(folder / "device/driver"),
        driver_version=text_of(folder / "device/driver/module/version"),
        mac=text_of(folder / "address"),
        addresses=addresses,
        mtu=_number(folder / "mtu"),
        speed_mbps=0 if speed in _UNKNOWN_SPEEDS else speed,
        is_half_duplex=text_of(folder / "duplex") == "half",
        master=_linked(folder / "master"),
        lower=sorted(link.name.removeprefix("lower_") for link in folder.glob("lower_*")),
        packets=both_ways("packets"),
        drops=both_ways("dropped"),
        link_losses=_number(folder / "carrier_down_count"),
        errors=both_ways("errors"),
        error_counters=_above_zero(folder / "statistics", _ADAPTER_ERRORS),
    )


def hca(folder: Path) -> Hca:
    return Hca(
        folder.name,
        model=text_of(folder / "hca_type"),
        board=text_of(folder / "board_id"),
        firmware=text_of(folder / "fw_ver"),
        driver=_linked(folder / "device/driver"),
        guid=text_of(folder / "node_guid"),
        pcie_lanes=_number(folder / "device/current_link_width"),
        ports=[_port(each) for each in sorted(folder.glob("ports/*"))],
    )


def _port(folder: Path) -> Port:
    return Port(
        folder.name,
        link_layer=text_of(folder / "link_layer"),
        state=text_of(folder / "state").rpartition(": ")[2],  # "4: ACTIVE"
        physical_state=text_of(folder / "phys_state").rpartition(": ")[2],
        rate=text_of(folder / "rate"),
        capabilities=_number(folder / "cap_mask"),
        lid=_number(folder / "lid"),
        manager_lid=_number(folder / "sm_lid"),
        error_counters=_above_zero(folder / "counters", _PORT_ERRORS),
    )
