"""What Linux tells of a node's processor, as far as its peak depends on it."""

import re
from collections.abc import Iterable
from pathlib import Path

from packhorse.tools.lizard.orders import Processor

_CPUS = Path("/sys/devices/system/cpu")
_ZEN, _ZEN_2_FIRST_MODEL, _ZEN_5 = 23, 0x30, 26


def physical_cores(cpus: Iterable[int], root: Path = _CPUS) -> list[int]:
    """The hardware threads of one core share its arithmetic units, so they count once."""
    siblings = ((root / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in cpus)
    return sorted({int(re.split("[,-]", text)[0]) for text in siblings})


def describe(cpuinfo: str, root: Path = _CPUS) -> Processor:
    first = dict(re.findall(r"^(.*?)\s*: *(.*)$", cpuinfo.partition("\n\n")[0], re.M))
    flags = first.get("flags", "").split()
    return Processor(
        first.get("model name", "Unnamed processor"),
        *_clock(first, root / "cpu0"),
        *_flops_per_cycle(first, flags),
        is_virtual="hypervisor" in flags,
    )


def _clock(facts: dict[str, str], cpu: Path) -> tuple[float | None, str]:
    """A peak is quoted at the base clock, which no one place gives for every processor."""
    if named := re.search(r"@ *([\d.]+) *GHz", facts.get("model name", "")):
        return float(named[1]), "the base clock in the processor's name"
    for name, per_ghz, source in (
        ("cpufreq/base_frequency", 1e6, "the base clock"),
        ("acpi_cppc/nominal_freq", 1e3, "the firmware's nominal clock"),
        ("cpufreq/cpuinfo_max_freq", 1e6, "the highest clock, which may be a boost"),
    ):
        if (cpu / name).exists() and (value := int((cpu / name).read_text())):
            return value / per_ghz, source
    if "cpu MHz" in facts:
        return round(float(facts["cpu MHz"]) / 1e3, 2), "the clock when it was read"
    return None, ""


def _flops_per_cycle(facts: dict[str, str], flags: list[str]) -> tuple[int | None, str]:
    if facts.get("vendor_id") in ("AuthenticAMD", "HygonGenuine"):
        family, model = int(facts["cpu family"]), int(facts["model"])
        if family < _ZEN_5 and "avx512f" in flags:
            return 16, "AVX-512 on two 256-bit FMA units"
        if (family, model) < (_ZEN, _ZEN_2_FIRST_MODEL) and "fma" in flags:
            return 8, "two 128-bit FMA units"
    for flag, flops, source in (
        ("avx512f", 32, "AVX-512 on two FMA units; some models have one, and do 16"),
        ("fma", 16, "AVX2 on two FMA units"),
        ("avx", 8, "AVX without FMA"),
        ("sse2", 4, "SSE2"),
    ):
        if flag in flags:
            return flops, source
    return None, ""
