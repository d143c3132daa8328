"""Job templates."""

from dataclasses import dataclass

from packhorse.model.values import Strict


@dataclass(slots=True)
class JobTemplate(Strict):
    name: str
