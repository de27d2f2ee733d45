"""Cost accounting, including missing or malformed usage, and the prompt cache's lifetime."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wad_magic.journal import events as ev
from wad_magic.testing import bash, python, say

pytestmark = pytest.mark.slow

CACHE_WRITE_USD_PER_MILLION = {"5m": 5, "1h": 8}


def compute_list_price(server, cache_ttl):
    """Return the price in USD of all requests to `server`, at the default model's rates."""
    usd_per_million = {
        "input_tokens": 4,
        "output_tokens": 20,
        "cache_read_input_tokens": 0.2,
        "cache_creation_input_tokens": CACHE_WRITE_USD_PER_MILLION[cache_ttl],
    }
    return sum(
        request.usage[field] * price / 1e6
        for request in server.requests
        for field, price in usd_per_million.items()
    )


def zero_input_counts(usage):
    return {field: 0 for field in usage if field.endswith("input_tokens")}


def convert_counts_to_floats(usage):
    return {field: float(count) for field, count in usage.items() if field != "cache_creation"}


def run_through_gateway(wad, server, rewrite_usage):
    """Run one turn and return its cost in USD.

    `rewrite_usage` maps the true usage to the usage at the start and at the end of the stream.
    """
    wad.settings.cache_ttl = "1h"
    server.script.append((say("x" * 900) + bash("seq 900")).but(garble_usage=rewrite_usage))
    server.default = say("Done.").but(garble_usage=rewrite_usage)
    return wad.run_to_completion("say task").cost_usd


@pytest.mark.parametrize("cache_ttl", CACHE_WRITE_USD_PER_MILLION)
def test_cost_equals_the_list_price(wad, server, cache_ttl):
    wad.settings.cache_ttl = cache_ttl
    server.script += [python("1"), python("2")]
    status = wad.run_to_completion("say task")
    assert status.cost_usd == pytest.approx(compute_list_price(server, cache_ttl))


def test_status_shows_tokens_for_a_model_without_a_price(wad):
    status = wad.run_to_completion("1s --model mystery task")
    assert status.cost_usd == 0
    assert f"{status.tokens:,} tokens" in wad("status")


def test_long_tool_calls_switch_to_the_one_hour_cache(wad, server):
    wad.shell.user_ns["clock"] = wad.clock
    server.script += [python(f"clock.time += 600; {index}") for index in range(6)]
    wad.run_to_completion("say task")
    cache_hits = [bool(request.usage["cache_read_input_tokens"]) for request in server.requests]
    assert cache_hits == [False, False, True, True, True, True, True]


@pytest.mark.parametrize(
    ("rewrite_usage", "price_factor"),
    [
        pytest.param(
            lambda usage: (usage, usage | zero_input_counts(usage)), 1, id="zeros at the end"
        ),
        pytest.param(
            lambda usage: (usage, usage | {"cache_creation_input_tokens": 0}), 1, id="some zeros"
        ),
        pytest.param(lambda usage: (zero_input_counts(usage), usage), 1, id="zeros at the start"),
        pytest.param(lambda usage: (None, convert_counts_to_floats(usage)), 1, id="floats"),
        pytest.param(lambda usage: (usage | {"inference_geo": "us"}, usage), 1.1, id="US only"),
    ],
)
def test_usage_rewritten_by_a_gateway_is_counted_exactly(wad, server, rewrite_usage, price_factor):
    cost_usd = run_through_gateway(wad, server, rewrite_usage)
    assert cost_usd == pytest.approx(compute_list_price(server, "1h") * price_factor)
    wad.reload_extension()
    assert "partly estimated" not in wad("status")


@pytest.mark.parametrize(
    "rewrite_usage",
    [
        pytest.param(lambda usage: (None, None), id="absent"),
        pytest.param(lambda usage: (zero_input_counts(usage), {"output_tokens": 0}), id="zeros"),
    ],
)
def test_usage_removed_by_a_gateway_is_estimated(wad, server, rewrite_usage):
    cost_usd = run_through_gateway(wad, server, rewrite_usage)
    list_price = compute_list_price(server, "1h")
    assert list_price <= cost_usd < 4 * list_price
    wad.reload_extension()
    assert "partly estimated" in wad("status")


USAGE_FIELDS = ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation"]
JSON_VALUES = st.none() | st.integers() | st.floats() | st.text("1e-", max_size=3) | st.just([{}])
USAGES = st.dictionaries(st.sampled_from(USAGE_FIELDS), JSON_VALUES) | JSON_VALUES


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(initial_usage=USAGES, final_usage=USAGES)
def test_any_usage_is_charged_and_leaves_the_journal_readable(
    wad, server, initial_usage, final_usage
):
    server.default = say("Done.").but(garble_usage=lambda _: (initial_usage, final_usage))
    assert wad.run_to_completion("say task").reason == "Answered."
    journal = wad.extension.console.session.event_store.journal
    [charge] = journal.read_recent_events(ev.RequestCharged, only=(ev.RequestCharged,))
    assert charge.usd > 0


def test_stalled_reply_is_charged_for_its_duration(wad, server):
    def stall_for_five_minutes(_):
        wad.clock.time += 300
        return python("1").but(breakage="silence")

    wad.settings.stall_seconds = 0.3
    server.script.append(stall_for_five_minutes)
    assert wad.run_to_completion("say task").cost_usd > 0.6
    assert "partly estimated" in wad("status")
