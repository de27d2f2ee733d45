"""Notifications that --notify sends, received by a webhook on loopback."""

import json
import threading
import urllib.request
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from IPython.core.error import UsageError

from tests.support.waiting import wait_until
from wad_magic.testing import bash, error, say
from wad_magic.ui.wait import RunFailed

pytestmark = pytest.mark.slow


@dataclass
class Webhook:
    """A URL without its scheme, and the bodies posted to it. JSON bodies are parsed."""

    address: str
    notifications: list


@pytest.fixture
def webhook():
    notifications = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"])).decode()
            is_json = "json" in self.headers["content-type"]
            notifications.append(json.loads(body) if is_json else body)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.02,), daemon=True).start()
        yield Webhook(f"127.0.0.1:{http_server.server_port}/topic", notifications)
        http_server.shutdown()


@pytest.mark.parametrize(("scheme", "field"), [("http", "text"), ("json", "message")])
def test_only_an_automatic_end_or_pause_sends_a_notification(wad, server, webhook, scheme, field):
    url = f"{scheme}://{webhook.address}"
    wad.run_to_completion(f"1m --notify {url} task")
    server.script += [say("x" * 9000), bash("sleep 600")]
    wad.run_to_completion(f"1m --notify {url} --budget 0.01 task")
    for command in ("resume --budget 5", "pause", "off", "wait"):
        wad(command)
    end_notification, pause_notification = webhook.notifications
    assert "Reached its deadline" in end_notification[field]
    assert "budget is spent" in pause_notification[field]


def test_each_service_gets_a_payload_that_it_renders_as_plain_text(
    wad, server, webhook, monkeypatch
):
    # The webhook acts as the proxy, so that no request leaves loopback.
    proxy = urllib.request.ProxyHandler({"http": f"http://{webhook.address}"})
    monkeypatch.setattr(urllib.request, "_opener", urllib.request.build_opener(proxy))
    server.default = error(402, "<!channel> & @everyone")
    for host in ("ntfy.sh", "hooks.slack.com", "discord.com"):
        with pytest.raises(RunFailed):
            wad.run_to_completion(f"1m --notify http://{host}/topic task")
    ntfy_body, slack_body, discord_body = webhook.notifications
    assert ntfy_body.startswith("wad in work: Paused")
    assert "<!channel> & @everyone" in ntfy_body
    assert "&lt;!channel&gt; &amp;" in slack_body["text"]
    assert discord_body == {"content": ntfy_body, "allowed_mentions": {"parse": []}}


def test_url_of_a_local_service_needs_no_host(wad):
    assert "notify: yes" in wad("1h --notify syslog://") + wad("off")
    with pytest.raises(UsageError, match="Apprise cannot use"):
        wad("1h --notify nonsense://")


def test_deadline_overrun_is_notified_during_a_tool_call(wad, server, webhook):
    server.script.append(bash("sleep 600"))
    wad(f"1h --notify http://{webhook.address} task")
    wait_until(lambda: "Running bash" in wad("status"))
    wad.clock.time += 3600 + 900
    wait_until(lambda: webhook.notifications)
    assert "still going 15 minutes after the deadline" in webhook.notifications[0]["text"]


def test_long_outage_is_notified_before_the_deadline(wad, server, webhook):
    server.script += [bash("true"), error(401)]
    wad.clock.holds = lambda: True
    wad(f"8h --notify http://me:pw@{webhook.address}/é task")
    wait_until(lambda: "401" in wad("status"))
    server.default = error(401)
    wad.clock.time += 900
    wait_until(lambda: webhook.notifications)
    assert "failed for 15 minutes (HTTP 401" in webhook.notifications[0]["text"]
