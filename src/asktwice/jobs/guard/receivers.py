"""Send a message through Apprise. A receiver's URL is a secret, so it is never printed, logged or stored."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from asktwice.model.errors import ArgumentError, InputError

# These log the URLs that they are given.
_LOGGERS = ("apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib")


class Receiver:
    def __init__(self, url: str, which: str) -> None:
        """`which` tells the user which URL this is, without quoting it."""
        try:
            import apprise
        except ImportError:
            raise InputError(
                "`notify=` needs the 'notify' extra. In asktwice's folder, run: pip install '.[notify]'"
            ) from None
        self._url, self._service = url, None
        with _unlogged(), suppress(Exception):  # its errors quote the URL
            self._service = apprise.Apprise.instantiate(url) if len(url.split()) == 1 else None
        if self._service is None:
            raise ArgumentError(
                "notify",
                f"Apprise does not understand {which}, which is not shown since it may hold a secret. Give one such as "
                "slack://A/B/C, or jsons://HOST/PATH for a webhook. Mail starts mailtos://.",
            )
        self.name = f"{which} ({self._service.service_name})"

    def key(self, salt: str) -> str:
        """What the state file knows it by. A slow hash, since a mail password may be short enough to guess."""
        return hashlib.scrypt(self._url.encode(errors="replace"), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()

    def send(self, title: str, body: str, kind: str) -> bool:
        """Whether it was delivered. `kind` is success, warning or failure."""
        import apprise

        services: Any = [self._service]
        with _unlogged(), suppress(Exception):
            return bool(apprise.Apprise(services).notify(body, title, kind, body_format="text"))
        return False


@contextmanager
def _unlogged() -> Iterator[None]:
    before = [(logger, logger.handlers, logger.propagate) for logger in map(logging.getLogger, _LOGGERS)]
    for logger, _, _ in before:
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        for logger, handlers, propagates in before:
            logger.handlers, logger.propagate = handlers, propagates
