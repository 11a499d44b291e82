"""Access control: the API key, cross-site requests and DNS rebinding."""

import base64
import logging

import openai
import pytest
from websockets.exceptions import InvalidStatus

from sonant.errors import SonantWarning
from sonant.serve import Settings, server

pytestmark = pytest.mark.xdist_group("serve")

KEY = "s3cret/+?>"


def handshake(client, **options):
    try:
        with client.connect(**options):
            return 101
    except InvalidStatus as refused:
        return refused.response.status_code


def test_the_key_is_needed_under_v1_and_never_logged(start, wav, caplog):
    caplog.set_level(logging.INFO)
    client = start(api_key=KEY)
    with openai.OpenAI(base_url=f"{client.url}/v1", api_key=KEY) as official:
        assert official.audio.transcriptions.create(file=wav, model="any").text
        with pytest.raises(openai.AuthenticationError) as caught:
            official.with_options(api_key=KEY[:-1]).models.list()
    assert caught.value.code == "invalid_api_key"
    assert client.upload(wav, headers={b"Authorization": b"Bearer \xff"}).status_code == 401
    with client.dial() as unsent:  # The answer does not wait for the body.
        unsent.sendall(client.upload_request(wav).partition(b"\r\n\r\n")[0] + b"\r\n\r\n")
        assert unsent.recv(12) == b"HTTP/1.1 401"
    assert [client.http.get(path).status_code for path in ("/", "/health")] == [200, 200]

    protocol = "bearer." + base64.urlsafe_b64encode(KEY.encode()).decode().rstrip("=")
    assert handshake(client, additional_headers={"Authorization": f"Bearer {KEY}"}) == 101
    assert handshake(client, subprotocols=["sonant", protocol]) == 101
    assert handshake(client, subprotocols=["sonant", protocol[:-1]]) == handshake(client) == 401
    assert "s3cret" not in caplog.text + repr(Settings(api_key=KEY)) and protocol not in caplog.text


@pytest.mark.parametrize("origin", ["https://other.example", "http://127.0.0.1:1", "null"])
def test_other_sites_are_refused(client, wav, origin):
    assert client.upload(wav, headers={"Origin": origin}).status_code == 403
    assert handshake(client, origin=origin) == 403


def test_its_own_page_and_allowed_sites_are_let_in(start, wav):
    client, site = start(api_key=KEY, allow_origins=("https://App.example:443/",)), "app.example"
    asking = {"Origin": f"https://{site}", "Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = "authorization"
    assert client.http.options("/v1/audio/transcriptions", headers=asking).status_code == 200
    refused = client.upload(wav, headers={"Origin": f"https://{site}"})
    assert refused.status_code == 401  # The page may read even this.
    assert refused.headers["access-control-allow-origin"] == f"https://{site}"
    key = {"Authorization": f"Bearer {KEY}"}
    for origin, status in [(client.url, 101), (f"https://{site}", 101), (f"http://{site}", 403)]:
        assert handshake(client, origin=origin, additional_headers=key) == status
    assert client.http.get("/health", headers={"Host": site}).status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:80", 200), ("[::1]:80", 200), ("localhost.other.example", 403), ("[", 403)],
)
def test_a_foreign_name_for_the_loopback_address_is_refused(client, host, status):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert client.http.get("/v1/models", headers=headers).status_code == status


def test_an_open_server_on_a_network_gets_a_warning(monkeypatch):
    class Unopened:
        def getsockname(self):
            return "0.0.0.0", 8000

    monkeypatch.setattr(server, "_listen", lambda settings: Unopened())
    server.Server(Settings(host="0.0.0.0", api_key=KEY))
    with pytest.warns(SonantWarning, match="SONANT_API_KEY"):
        server.Server(Settings(host="0.0.0.0"))
