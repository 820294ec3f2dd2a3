import base64
import shutil
import ssl
import subprocess

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from stapes.client import Client, ServerError
from support import recordings
from support.server import PATIENCE, expected_finals, finals, read_messages

KEY, LISTED_KEY = "first/key=", "second-key"


@pytest.fixture(scope="module")
def guarded(start, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_bytes(f"# the call centre\r\n{LISTED_KEY}\r\n".encode("utf-8-sig"))
    flags = ["--api-key-file", keys, "--allow-origin=https://app.example", "--log-level=debug"]
    with start(*flags, "--log-transcripts", env={"STAPES_API_KEY": KEY}) as running:
        yield running
        assert KEY not in str(running.log) and LISTED_KEY not in str(running.log)


@pytest.fixture(scope="module")
def http(guarded):
    with httpx.Client(base_url=guarded.http, timeout=PATIENCE, trust_env=False) as client:
        yield client


def handshake(server, path="/v1/stream", **settings):
    try:
        with connect(server.ws + path, open_timeout=PATIENCE, proxy=None, **settings) as websocket:
            return read_messages(websocket, "ready")[0]["type"], websocket.subprotocol
    except InvalidStatus as refusal:
        return refusal.response.status_code


def test_every_route_but_health_and_the_page_needs_a_key(http):
    paths = http.get("/openapi.json", params={"api_key": KEY}).json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    assert len(routes) >= 7
    for method, path in [*routes, ("get", "/docs"), ("get", "/openapi.json"), ("put", "/")]:
        for headers in ({}, {"Authorization": f"Bearer {KEY}x"}):
            is_open = path in ("/healthz", "/readyz")
            assert http.request(method, path, headers=headers).status_code == (401, 200)[is_open]
    assert http.get("/").status_code == 200


@pytest.mark.parametrize("path", ["/v1/stream", "/", "/healthz", "/v1/listen"])
def test_every_websocket_needs_a_key(guarded, path):
    assert handshake(guarded, path) == 401
    assert handshake(guarded, path, subprotocols=["stapes", "stapes-key.d3Jvbmc"]) == 401


def test_ways_to_send_a_key(guarded):
    encoded = base64.urlsafe_b64encode(KEY.encode()).decode().rstrip("=")
    offer = ["stapes", f"stapes-key.{encoded}"]
    assert handshake(guarded, subprotocols=offer) == ("ready", "stapes")
    assert handshake(guarded, f"/v1/stream?api_key={LISTED_KEY}") == ("ready", None)
    headers = {"Authorization": f"bearer {KEY}"}
    assert handshake(guarded, additional_headers=headers) == ("ready", None)


def test_the_client_is_told_of_a_wrong_key_even_during_a_large_upload(guarded):
    client = Client(guarded.http, api_key="wrong")
    with pytest.raises(ServerError, match="key is wrong"):
        client.transcribe(bytes(20_000_000))
    with pytest.raises(ServerError, match="key is wrong"), client.stream():
        pass


def test_origins(guarded, http):
    path = f"/v1/stream?api_key={LISTED_KEY}"
    assert handshake(guarded, path, origin="https://other.example") == 403
    assert handshake(guarded, path, origin="null") == 403
    for origin in (guarded.http, "https://app.example"):
        assert handshake(guarded, path, origin=origin) == ("ready", None)
    asking = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    preflight = http.options("/v1/transcribe", headers=asking)
    assert preflight.headers["access-control-allow-origin"] == "https://app.example"


def test_logs_hold_tags_as_text_and_transcripts_on_request(guarded, sample_pcm):
    tag = 'a "call"\n{"event": "ready"}'
    reply = Client(guarded.http, api_key=KEY).transcribe(recordings.wav(sample_pcm), tag=tag)
    assert guarded.wait_for("final", tag=tag)["text"] == reply.utterances[0].text


def test_prometheus_reads_the_metrics(server, sample_pcm):
    def read():
        text = httpx.get(f"{server.http}/metrics", trust_env=False, timeout=PATIENCE).text
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }

    before = read()
    server.stream(sample_pcm[:64000])
    grown = {name: value - before[name] for name, value in read().items()}
    assert grown["stapes_audio_seconds_total",] == pytest.approx(2)
    assert grown["stapes_streams_total", "native"] == 1
    assert grown["stapes_model_audio_seconds_total", "letters"] == pytest.approx(2)
    assert [grown["stapes_model_streams_total", name] for name in ("letters", "second")] == [1, 0]
    assert (
        grown["stapes_final_delay_seconds_count", "letters"]
        == grown["stapes_finals_total", "off"]
        > 0
    )
    assert grown["stapes_lag_seconds_bucket", "+Inf"] == grown["stapes_batch_size_count",] >= 12


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("workers", [1, 2])
def test_tls(start, letters, sample_pcm, tmp_path, workers):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(f"{request} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    files = ["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
    with start(*files, "--workers", workers) as server:
        with pytest.raises(ServerError, match="certificate"):
            Client(server.http).transcribe(b"")
        client = Client(server.http, tls=ssl.create_default_context(cafile=tmp_path / "cert.pem"))
        with client.stream() as stream:
            stream.feed([sample_pcm])
            assert finals(stream) == expected_finals(letters, sample_pcm)
