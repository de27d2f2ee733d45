"""The SDK's client, and the only path by which requests go through it."""

import asyncio
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import anthropic
import msgspec

from wad_magic.descriptions.run_status import API_KEY_HINT
from wad_magic.errors import UserError
from wad_magic.model.catalog import ModelInfo
from wad_magic.model.stream_errors import SignInError, StallError, TransportError
from wad_magic.settings import Wad
from wad_magic.util import gil
from wad_magic.util.loggers import get_logger

# These clients move the model into the URL, so they need the body as a dict.
_BODY_REWRITING_CLIENTS = (anthropic.AsyncAnthropicBedrock, anthropic.AsyncAnthropicVertex)
_SUPPORTED_CLIENTS = (
    anthropic.AsyncAnthropic,
    anthropic.AsyncAnthropicBedrockMantle,
    *_BODY_REWRITING_CLIENTS,
)
_LOOKUP_TIMEOUT_SECONDS = 3
_CONNECT_TIMEOUT_SECONDS = 15
_logger = get_logger(__name__)


class EncodedRequest:
    """The body of a request, its JSON encoding, and the beta feature that it enables."""

    def __init__(self, body: dict[str, Any], beta: str = "") -> None:
        self.body = body
        self.beta = beta
        self.encoded_body = msgspec.json.encode(body)


class Connection:
    """Wraps `Wad.client`, or else a default client created with the current credentials."""

    def __init__(self, settings: Wad) -> None:
        self._configuration = _read_configuration(settings)
        self._settings = settings
        user_client = settings.client
        self._owns_client = user_client is None
        self._headers: dict[str, str | anthropic.Omit] = {}
        if user_client is not None and not isinstance(user_client, _SUPPORTED_CLIENTS):
            raise UserError(
                "Wad.client must be one of the SDK's async clients, such as "
                f"anthropic.AsyncAnthropicBedrock(); it is a {type(user_client).__name__}."
            )
        self._client: Any = user_client or self._create_default_client()

    @property
    def is_outdated(self) -> bool:
        """Whether `Wad.client` or an ANTHROPIC_ variable has changed since construction."""
        return self._configuration != _read_configuration(self._settings)

    def build_parameters(self, model: ModelInfo) -> dict[str, str]:
        """Return the fields that this back end needs in the body of a request to `model`."""
        if isinstance(self._client, anthropic.AsyncAnthropicBedrock) and model.version < (4, 7):
            return {"anthropic_version": "bedrock-2023-05-31"}
        return {}

    def has_regional_premium(self, model: ModelInfo) -> bool:
        """Return whether Vertex charges its regional premium for `model`.

        For Bedrock, the price list derives the region from the model's id.
        """
        is_vertex = isinstance(self._client, anthropic.AsyncAnthropicVertex)
        return is_vertex and self._client.region != "global" and model.version >= (4, 5)

    async def fetch_model_description(self, model: str) -> object:
        """Return the raw response of `models.retrieve`, or None: many servers do not support it."""
        if not getattr(self._client, "models", None):
            return None
        try:
            async with asyncio.timeout(_LOOKUP_TIMEOUT_SECONDS):
                path = f"/v1/models/{quote(model, safe='')}"
                return await self._client.get(path, cast_to=object, options=self._build_options())
        except Exception:
            _logger.debug("The server did not describe the model %s", model, exc_info=True)
            return None

    async def stream_events(
        self,
        request: EncodedRequest,
        get_stall_seconds: Callable[[], float],
        handle_event: Callable[[object], None],
    ) -> None:
        """Send `request` and pass each event to `handle_event` as parsed JSON.

        The SDK's event models would cost far more than plain dicts. A failure of the SDK or its
        transport raises a `StreamError`. An exception from a callback propagates unchanged.
        """
        get_loop_time = asyncio.get_running_loop().time
        stall_timeout = asyncio.timeout(get_stall_seconds())
        try:
            async with stall_timeout:
                stream = await self._open_stream(request)
                try:
                    while True:
                        try:
                            event = await anext(stream)
                        except StopAsyncIteration:
                            break
                        except Exception as error:
                            raise _wrap_transport_error(error) from error
                        handle_event(event)
                        await gil.yield_to_cells()
                        stall_timeout.reschedule(get_loop_time() + get_stall_seconds())
                finally:
                    await _close_stream(stream)
        except TimeoutError as error:
            if stall_timeout.expired():
                raise StallError from error
            raise

    async def close(self) -> None:
        if self._owns_client:
            await self._client.close()

    def _create_default_client(self) -> anthropic.AsyncAnthropic:
        try:
            client = anthropic.AsyncAnthropic()
        except anthropic.AnthropicError as error:
            raise UserError(f"The credentials cannot be used: {error}\n{API_KEY_HINT}") from None
        if client.base_url.scheme not in ("http", "https"):
            raise UserError("ANTHROPIC_BASE_URL must start with http:// or https://.")
        if not (client.api_key or client.auth_token or client.credentials):
            if client.base_url.host == "api.anthropic.com":
                raise UserError(f"No API key was found. {API_KEY_HINT}")
            self._headers["Authorization"] = anthropic.omit
        return client

    async def _open_stream(self, request: EncodedRequest) -> anthropic.AsyncStream[object]:
        payload: dict[str, object]
        if isinstance(self._client, _BODY_REWRITING_CLIENTS):
            payload = {"body": request.body}
        else:
            payload = {"content": request.encoded_body}
        options = self._build_options(request.beta)
        client: Any = self._client
        try:
            stream: anthropic.AsyncStream[object] = await client.post(
                "/v1/messages",
                cast_to=object,
                options=options,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
                **payload,
            )
        except anthropic.APIError as error:
            raise TransportError from error
        except Exception as error:  # Each cloud's library has its own exception classes.
            raise SignInError(str(error) or type(error).__name__) from error
        return stream

    def _build_options(self, beta: str = "") -> anthropic.RequestOptions:
        headers = dict(self._headers)
        if beta:
            defaults = {name.lower(): value for name, value in self._client.default_headers.items()}
            betas = filter(None, (defaults.get("anthropic-beta"), beta))
            headers["anthropic-beta"] = ",".join(betas)
        timeout = anthropic.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS)
        return {"max_retries": 0, "timeout": timeout, "headers": headers}


async def _close_stream(stream: anthropic.AsyncStream[object]) -> None:
    try:
        await stream.close()
    except Exception as error:
        raise _wrap_transport_error(error) from error


def _wrap_transport_error(error: Exception) -> StallError | TransportError:
    return StallError() if isinstance(error, TimeoutError) else TransportError()


def _read_configuration(settings: Wad) -> object:
    variables = {name: value for name, value in os.environ.copy().items() if "ANTHROPIC_" in name}
    return settings.client, variables
