"""`/metrics`, as Prometheus's own parser reads it, and the log."""

import logging

import pytest
from prometheus_client.parser import text_string_to_metric_families

pytestmark = pytest.mark.xdist_group("serve")


def test_requests_are_counted_and_logged_without_what_clients_wrote(running, wav, pcm, caplog):
    caplog.set_level(logging.INFO, "sonant.serve.monitoring")
    with running() as client:
        client.upload(wav, "secret.wav", prompt="secret")
        client.stream([pcm.tobytes()], "hotwords=ab")
        with client.connect(path="/v1/realtime") as session:
            session.recv(60)
        client.http.get("/secret%0Aline?secret")
        client.wait_for(streams=0, uploads=0)
        with client.connect() as live:
            live.recv(60)
            text = client.http.get("/metrics").text
    families = text_string_to_metric_families(text)
    found = {(x.name, *x.labels.values()): x.value for each in families for x in each.samples}
    routes = [("/v1/audio/transcriptions", "200"), ("/v1/stream", "1000"), ("other", "404")]
    routes.append(("/v1/realtime", "1000"))
    assert [found["sonant_requests_total", *each] for each in routes] == [1] * 4
    for kind, active in (("uploads", 0), ("streams", 1)):
        assert found["sonant_audio_seconds_total", kind] == pytest.approx(len(pcm) / 16_000, 0.01)
        assert found["sonant_active", kind] == active
    lines = [each.message for each in caplog.records if each.name == "sonant.serve.monitoring"]
    assert {tuple(line.split()[2:4]) for line in lines} >= set(routes) and len(lines) == 5
    assert "secret" not in text + "".join(lines)


def test_metrics_need_the_key(start):
    get = start(api_key="k").http.get
    statuses = [get("/metrics", headers={"Authorization": f"Bearer {k}"}).status_code for k in "jk"]
    assert statuses == [401, 200]
