"""The properties that differ between models: prices, limits, thinking and effort."""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import genai_prices
import msgspec
from anthropic.resources import messages as sdk_messages
from genai_prices.types import PriceCalculation, TieredPrices

from wad_magic.errors import UserError
from wad_magic.journal.events import Usage
from wad_magic.settings import EFFORTS

_VERSION_REGEX = r"(?P<major>\d\d?)(?!\d)(?:[-._](?P<minor>\d\d?)(?![a-z\d]))?"
_NAME_PATTERNS = [
    re.compile(rf"claude[-_](?P<family>[a-z]+)[-_]{_VERSION_REGEX}"),
    re.compile(rf"claude[-_]{_VERSION_REGEX}[-_](?P<family>[a-z]+)"),
]
_THINKING_BUDGET_TOKENS = 8000
_TYPICAL_STEP_USAGE = Usage(output=500, cache_read=100_000, cache_write=1500)
_MIN_STEPS_PER_HOUR = 40
_MAX_STEPS_PER_HOUR = 400


@dataclass(frozen=True)
class ModelInfo:
    """The known properties of one model."""

    id: str
    family: str = ""
    version: tuple[int, int] = (0, 0)  # The default is for a model that is not Claude.
    thinking_type: str = ""  # The type of thinking to request.
    price_list_key: tuple[str, str] | None = None  # The name and provider in the price list.
    context_window: int | None = None  # The context size in tokens.
    max_output_tokens: int | None = None
    price_tier_threshold: int | None = None  # A request with more tokens is in a higher price tier.
    retirement_date: str = ""

    @property
    def supported_efforts(self) -> tuple[str, ...]:
        if self.version == (4, 6):
            return tuple(effort for effort in EFFORTS if effort != "xhigh")
        if (self.family, self.version) == ("opus", (4, 5)):
            return EFFORTS[:3]
        if (0, 0) < self.version < (4, 6):
            return ()
        return EFFORTS

    @property
    def max_image_side(self) -> int:
        # Newer models accept 2,576 pixels, but not once the conversation has over 20 images.
        return 2000 if self.version >= (4, 7) else 1568

    @property
    def needs_interleaved_thinking_beta(self) -> bool:
        return self.thinking_type == "enabled" and self.family in ("opus", "sonnet")

    @property
    def retirement_warning(self) -> str:
        if not self.retirement_date:
            return ""
        return f"{self.id} is to retire on {self.retirement_date}. Move to a newer model."

    def check_effort(self, effort: str | None) -> None:
        """Raise `UserError` if the model does not support `effort`."""
        efforts = self.supported_efforts
        if effort and effort not in efforts:
            supported = f"only {', '.join(efforts)}" if efforts else "none"
            raise UserError(f"{self.id} does not take the effort {effort}; it takes {supported}.")

    def choose_max_tokens(self, reported_window: int | None) -> int:
        """Return the `max_tokens` of a request. `reported_window` overrides `window`.

        Some servers count it against the context, of which compaction keeps a fifth free.
        """
        limit = 64_000 if (self.context_window or 0) > 200_000 else 32_000
        if self.max_output_tokens:
            limit = min(limit, self.max_output_tokens)
        if window := reported_window or self.context_window:
            limit = min(limit, window // 5)
        return limit

    def build_parameters(self, effort: str | None, max_tokens: int) -> dict[str, Any]:
        """Return the fields of a request body that depend on the model."""
        parameters: dict[str, Any] = {"model": self.id, "max_tokens": max_tokens}
        if self.thinking_type == "adaptive":
            # Without a summary, the model's text between tool calls would be blank.
            parameters["thinking"] = {"type": "adaptive", "display": "summarized"}
        elif self.thinking_type and max_tokens > _THINKING_BUDGET_TOKENS:
            parameters["thinking"] = {"type": "enabled", "budget_tokens": _THINKING_BUDGET_TOKENS}
        if effort:
            parameters["output_config"] = {"effort": effort}
        return parameters

    def calculate_cost(self, usage: Usage) -> float | None:
        """Return the cost of `usage` in dollars, or None if the model has no known price."""
        if not self.price_list_key:
            return None
        return float(_calculate_price(*self.price_list_key, usage).total_price)

    def estimate_hourly_cost(self) -> tuple[float, float] | None:
        """Return a low and a high estimate in dollars, or None if the model has no known price."""
        cached_tokens = _TYPICAL_STEP_USAGE.cache_read
        if self.price_tier_threshold:
            cached_tokens = min(cached_tokens, self.price_tier_threshold // 2)
        usage = msgspec.structs.replace(_TYPICAL_STEP_USAGE, cache_read=cached_tokens)
        step_cost = self.calculate_cost(usage)
        if step_cost is None:
            return None
        return step_cost * _MIN_STEPS_PER_HOUR, step_cost * _MAX_STEPS_PER_HOUR

    def merge_description(self, description: object) -> ModelInfo:
        """Return a copy updated from `description`, the response of `models.retrieve`.

        A gateway may omit any field, so each is matched separately.
        """
        info = self
        match description:
            case {"id": str(real_name)} if not self.family:
                info = replace(get_model_info(real_name), id=self.id)
                info = replace(info, price_list_key=self.price_list_key or info.price_list_key)
        match description:
            case {"max_input_tokens": int(window)} if window >= 1000:
                info = replace(info, context_window=window)
        match description:
            case {"max_tokens": int(max_tokens)} if max_tokens > 0:
                info = replace(info, max_output_tokens=max_tokens)
        match description:
            case {"capabilities": {"thinking": {"types": dict(thinking_types)}}}:
                info = replace(info, thinking_type=_select_thinking_type(thinking_types))
        match description:
            case {"retires_at": str(timestamp)}:
                info = replace(info, retirement_date=info.retirement_date or timestamp[:10])
        return info


@cache
def get_model_info(model: str) -> ModelInfo:
    """Return the properties that follow from the name `model`."""
    provider = _infer_provider(model)
    info = ModelInfo(model)
    price_list_keys = [(model, provider)]
    if name_match := _match_claude_name(model):
        version = (int(name_match["major"]), int(name_match["minor"] or 0))
        info = ModelInfo(model, name_match["family"], version, _infer_thinking_type(version))
        name_parts = ("claude", *name_match.group("family", "major", "minor"))
        canonical_name = "-".join(filter(None, name_parts))
        price_list_keys.append((canonical_name, "anthropic"))
        if provider == "anthropic":  # Cloud providers have their own retirement dates.
            info = replace(info, retirement_date=_get_retirement_date(canonical_name))
    for key in price_list_keys:
        try:
            calculation = _calculate_price(*key, Usage())
        except LookupError:
            continue
        prices = calculation.model_price.input_mtok
        tiers = prices.tiers if isinstance(prices, TieredPrices) else []
        return replace(
            info,
            price_list_key=key,
            context_window=calculation.model.context_window,
            price_tier_threshold=tiers[0].start if tiers else None,
        )
    return info


def _match_claude_name(model: str) -> re.Match[str] | None:
    for pattern in _NAME_PATTERNS:
        if name_match := pattern.search(model.lower()):
            return name_match
    return None


def _infer_provider(model: str) -> str:
    if "anthropic." in model:
        return "aws"
    return "google" if "@" in model else "anthropic"


def _infer_thinking_type(version: tuple[int, int]) -> str:
    if version >= (4, 6):
        return "adaptive"
    return "enabled" if version >= (4, 0) else ""


def _select_thinking_type(thinking_types: dict[str, object]) -> str:
    for thinking_type in ("adaptive", "enabled"):
        if thinking_types.get(thinking_type) == {"supported": True}:
            return thinking_type
    return ""


def _get_retirement_date(model: str) -> str:
    # The SDK exports this table but does not document it. Without it, only the warning is lost.
    dates: dict[str, str] = getattr(sdk_messages, "DEPRECATED_MODELS", {})
    return dates.get(model, "")


def _calculate_price(model: str, provider: str, usage: Usage) -> PriceCalculation:
    tokens = genai_prices.Usage(
        input_tokens=usage.prompt,  # The library counts cached tokens as input.
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_1h,
    )
    return genai_prices.calc_price(tokens, model, provider_id=provider)
