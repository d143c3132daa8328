"""What a call raises when it is not the service's own exception."""

from packhorse.model.errors import PackhorseError


class ServiceError(PackhorseError):
    """The service raised an exception. `cause` is its traceback on the host.

    It is the `__cause__` of that exception, or stands in for one that cannot be carried over.
    """


class RequestFailed(PackhorseError):
    """The request has no result: `code` is host-lost or session-ended."""
