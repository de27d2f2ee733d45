"""Requests through each kind of client: Bedrock, Vertex, Foundry and a local server."""

import base64
import binascii
import json
import struct

import anthropic
import pytest
from google.oauth2.credentials import Credentials
from IPython.core.error import UsageError

import wad_magic
from wad_magic.testing import Fault, python, say
from wad_magic.ui.wait import RunFailed

pytestmark = pytest.mark.slow


def encode_aws_frame(event):
    """Encode `event` as one message of the AWS event stream format."""
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
        for name, value in [(b":message-type", b"event"), (b":event-type", b"chunk")]
    )
    encoded_event = base64.b64encode(json.dumps(event).encode()).decode()
    payload = json.dumps({"bytes": encoded_event}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", binascii.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", binascii.crc32(frame))


def create_bedrock_client(server):
    """Return a Bedrock client, and make `server` stream in Bedrock's format."""
    server.frame = encode_aws_frame
    return anthropic.AsyncAnthropicBedrock(
        base_url=server.url, aws_region="us-east-1", aws_access_key="dummy", aws_secret_key="dummy"
    )


def create_vertex_client(server):
    return anthropic.AsyncAnthropicVertex(
        base_url=server.url, region="global", project_id="p", access_token="dummy"
    )


def create_foundry_client(server):
    return anthropic.AsyncAnthropicFoundry(base_url=server.url, api_key="dummy")


@pytest.mark.parametrize(
    ("create_client", "model", "expected_path", "expected_field"),
    [
        pytest.param(
            create_bedrock_client,
            "us.anthropic.claude-opus-4-6-v1",
            "/model/us.anthropic.claude-opus-4-6-v1/invoke-with-response-stream",
            "anthropic_version",
            id="bedrock",
        ),
        pytest.param(
            create_vertex_client,
            "claude-opus-4-5@20251101",
            "/projects/p/locations/global/publishers/anthropic/models/claude-opus-4-5@20251101:streamRawPredict",
            "anthropic_version",
            id="vertex",
        ),
        pytest.param(
            create_foundry_client, "claude-opus-5-6", "/v1/messages", "model", id="foundry"
        ),
    ],
)
def test_run_completes_through_a_cloud_client(
    wad, server, create_client, model, expected_path, expected_field
):
    wad.settings.client = create_client(server)
    server.script.append(python("x = 1").but(thinking="Hm"))
    status = wad.run_to_completion(f"1s --model {model} --budget 1 task")
    assert wad.shell.user_ns["x"] == 1
    assert status.cost_usd > 0
    assert {request.path for request in server.requests} == {expected_path}
    assert server.requests[-1].body.keys() & {"anthropic_version", "model"} == {expected_field}


def test_synchronous_client_is_rejected(wad):
    wad.settings.client = anthropic.Anthropic()
    with pytest.raises(UsageError, match="async clients"):
        wad("1 task")


def test_local_server_needs_no_api_key(wad, server, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    server.script.append(say("Hello"))
    wad.run_to_completion("1s --model local task")
    assert "authorization" not in server.requests[0].headers
    assert "thinking" not in server.requests[0].body


def test_missing_credentials_error_names_the_variable(wad, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    with pytest.raises(UsageError, match="Set ANTHROPIC_API_KEY"):
        wad("4")
    assert wad_magic.status().state == "idle"


def test_bedrock_request_has_the_api_version_of_its_model(wad, server):
    wad.settings.client = create_bedrock_client(server)
    for model in ("opus-4-5-20251101-v1:0", "opus-4-6-v1", "opus-5-6"):
        wad.run_to_completion(f"say --model us.anthropic.claude-{model} task")
    versions = [
        (request.body["anthropic_version"], request.body.get("anthropic_beta"))
        for request in server.requests
    ]
    assert versions == [
        ("bedrock-2023-05-31", ["interleaved-thinking-2025-05-14"]),
        ("bedrock-2023-05-31", None),
        ("2026-10-21", None),
    ]


def test_client_authentication_failure_pauses_immediately(wad, server):
    credentials = Credentials(
        None, refresh_token="dummy", token_uri=server.url, client_id="a", client_secret="b"
    )
    server.answer = lambda _: Fault(400, '{"error": "invalid_grant"}')
    clients_by_reason = {
        "AWS credentials": anthropic.AsyncAnthropicBedrock(base_url=server.url, aws_region="x"),
        "invalid_grant": anthropic.AsyncAnthropicVertex(
            base_url=server.url, region="global", project_id="p", credentials=credentials
        ),
    }
    for reason, client in clients_by_reason.items():
        wad.settings.client = client
        with pytest.raises(RunFailed, match=f"could not sign in.*{reason}"):
            wad.run_to_completion("8h task")
    assert wad_magic.status().worked_seconds == 0
