"""What `packhorse.soa` exports."""

from packhorse.soa.batch import Batch, BatchInfo, Response
from packhorse.soa.common_data import Common, common
from packhorse.soa.errors import RequestFailed, ServiceError
from packhorse.soa.session import Session

__all__ = [
    "Batch",
    "BatchInfo",
    "Common",
    "RequestFailed",
    "Response",
    "ServiceError",
    "Session",
    "common",
]
