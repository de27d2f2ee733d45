"""Request parameters that depend on the model."""

import base64
import io
import typing

import anthropic
import pytest
from PIL import Image

from wad_magic.testing import python

pytestmark = pytest.mark.slow

SDK_MODELS = [
    model for member in typing.get_args(anthropic.types.Model) for model in typing.get_args(member)
]
THINKING_BUDGET_MODELS = ("claude-haiku-4-5", "claude-opus-4-5", "claude-sonnet-4-5")


def test_every_sdk_model_gets_parameters_that_it_supports(wad, server):
    assert len(SDK_MODELS) > 10
    for model in SDK_MODELS:
        wad.run_to_completion(f"say --model {model} task")
        body = server.requests[-1].body
        assert body["model"] == model
        assert body["max_tokens"] <= 64_000, model
        assert not body.keys() & {"temperature", "tool_choice", "cache_control", "output_config"}
        expected_type = "enabled" if model.startswith(THINKING_BUDGET_MODELS) else "adaptive"
        assert body["thinking"]["type"] == expected_type, model
        assert body["thinking"].get("budget_tokens", 0) < body["max_tokens"], model
        wad("new")


@pytest.mark.parametrize(
    "alias", ["anthropic/claude-opus-4.8", "claude-4.8-opus", "Claude-Opus-4_8", "company-default"]
)
def test_model_is_recognized_by_an_alias(wad, server, alias):
    server.models["company-default"] = {"id": "claude-opus-4-8"}
    status = wad.run_to_completion(f"say --model {alias} --effort xhigh task")
    assert status.cost_usd > 0
    assert server.requests[0].body["thinking"]["type"] == "adaptive"


def test_model_metadata_from_the_server_overrides_the_catalog(wad, server):
    thinking = {"types": {"adaptive": {"supported": False}, "enabled": {"supported": True}}}
    server.models["claude-opus-5-6"] = {
        "max_tokens": 9000,
        "capabilities": {"thinking": thinking},
        "retires_at": "2031-02-03T00:00:00Z",
    }
    wad.run_to_completion("say task")
    body = server.requests[0].body
    assert body["max_tokens"] == 9000
    assert body["thinking"]["type"] == "enabled"
    assert "to retire on 2031-02-03" in wad("status")


def test_opus_4_5_gets_interleaved_thinking_and_a_retirement_warning(wad, server):
    assert "is to retire on January" in wad("1s --model claude-opus-4-5 task")
    wad("wait")
    assert server.requests[0].headers["anthropic-beta"] == "interleaved-thinking-2025-05-14"


@pytest.mark.parametrize(
    ("model", "expected_width"), [("claude-opus-4-6", 1568), ("claude-opus-5-6", 2000)]
)
def test_image_is_scaled_to_the_model_limit(wad, server, model, expected_width):
    server.script.append(python("from PIL import Image; Image.new('RGB', (3000, 30))"))
    wad.run_to_completion(f"say --model {model} task")
    encoded_image = server.requests[1].last_blocks[0]["content"][-1]["source"]["data"]
    assert Image.open(io.BytesIO(base64.b64decode(encoded_image))).width == expected_width
