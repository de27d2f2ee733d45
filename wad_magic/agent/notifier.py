"""Sending the notifications of --notify, encoded so that each service shows plain text."""

import asyncio
import html
import json
import string
import urllib.request
from base64 import b64encode
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import tenacity
lazy from apprise import Apprise

from wad_magic.descriptions.run_status import format_run_summary
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.errors import UserError
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.redaction.redactor import Redactor
from wad_magic.util.text import replace_surrogates

_HTTP_SCHEMES = ("http", "https")
_REQUEST_TIMEOUT_SECONDS = 10
_MAX_TEXT_LENGTH = 1000  # Within Discord's 2,000 characters and ntfy's 4,096 bytes.


class Notifier:
    """Sends the run's summary. The URL is a secret, so it is held in memory only."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        environment: KernelEnvironment,
        redactor: Redactor,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._environment = environment
        self._redactor = redactor
        self.url = ""

    def set_url(self, url: str) -> None:
        self._redactor.add_secret(url)
        self.url = url

    async def send_notification(self, prefix: str = "") -> None:
        """Send `prefix` and the run's summary, if the run has `--notify`."""
        run = self._event_store.run
        if self.url and run.options.notify:
            with self._runtime_status.warn_on_failure("send the notification"):
                name = (self._environment.get_notebook_path() or Path(run.working_directory)).name
                summary = format_run_summary(run, self._event_store.clock.get_time())
                text = replace_surrogates(f"wad in {name}: {prefix}{summary}")
                await asyncio.to_thread(_deliver_text, self.url, text[:_MAX_TEXT_LENGTH])


def validate_notify_url(url: str) -> None:
    """Raise `UserError` if `url` is unusable. The message omits `url`, since it is a secret."""
    if not _is_absolute_url(url):
        raise UserError("--notify needs a whole URL, such as https://ntfy.sh/my-topic.")
    scheme = urlsplit(url).scheme
    if scheme in _HTTP_SCHEMES:
        return
    if not find_spec("apprise"):
        raise UserError(f"A {scheme}:// notification needs Apprise: pip install apprise")
    if not Apprise().add(url):
        raise UserError(
            f"Apprise cannot use that {scheme}:// URL. Either it is malformed, or this "
            "machine lacks what the service needs."
        )


def _is_absolute_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if parts.scheme in _HTTP_SCHEMES:
            _ = parts.port  # Raises `ValueError` for an invalid port.
            return bool(parts.netloc) and "://" in url
    except ValueError:
        return False
    return bool(parts.scheme) and "://" in url


@tenacity.retry(stop=tenacity.stop_after_attempt(3), wait=tenacity.wait_fixed(1), reraise=True)
def _deliver_text(url: str, text: str) -> None:
    if urlsplit(url).scheme in _HTTP_SCHEMES:
        _post_text(url, text)
    elif not Apprise(url).notify(text, title="wad"):
        raise OSError("Apprise could not deliver it")


def _post_text(url: str, text: str) -> None:
    """POST `text` to `url`, moving any credentials from the URL to a header."""
    parts = urlsplit(url)
    body, headers = _encode_payload(parts.hostname or "", text)
    credentials, _, host = parts.netloc.rpartition("@")
    if credentials:
        headers["Authorization"] = f"Basic {b64encode(unquote(credentials).encode()).decode()}"
    headers["User-Agent"] = "wad_magic"
    request_url = quote(parts._replace(netloc=host).geturl(), safe=string.punctuation)
    request = urllib.request.Request(request_url, body.encode(), headers)
    urllib.request.urlopen(request, timeout=_REQUEST_TIMEOUT_SECONDS).close()


def _encode_payload(host: str, text: str) -> tuple[str, dict[str, str]]:
    """Return the body and the headers that make the service at `host` show `text` literally."""
    headers = {"Content-Type": "application/json"}
    match host.split("."):
        case ["ntfy", *_]:
            return text, {"Content-Type": "text/plain; charset=utf-8"}
        case [*_, "slack", "com"]:
            return json.dumps({"text": html.escape(text, quote=False), "mrkdwn": False}), headers
        case [*_, "discord" | "discordapp", "com"]:
            return json.dumps({"content": text, "allowed_mentions": {"parse": []}}), headers
    # These headers make an ntfy server with another host name extract the text from the JSON.
    ntfy_headers = {"X-Template": "yes", "X-Message": "{{.text}}"}
    return json.dumps({"text": text, "content": text}), headers | ntfy_headers
