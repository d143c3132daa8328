"""The two kinds of run, which the terminal and the editor's adapter treat alike."""

from collections.abc import Callable

from packhorse.debug.launch import Launch
from packhorse.debug.launch_config import LaunchConfig
from packhorse.debug.session import Event
from packhorse.debug.soa.config import SoaConfig
from packhorse.debug.soa.launch import SoaLaunch

AnyConfig = LaunchConfig | SoaConfig
AnyLaunch = Launch | SoaLaunch


def launch_of(config: AnyConfig, tell: Callable[[Event], None]) -> AnyLaunch:
    return SoaLaunch(config, tell) if isinstance(config, SoaConfig) else Launch(config, tell)
