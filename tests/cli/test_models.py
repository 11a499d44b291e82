"""`sonant models`, and the model that a command takes when none is named."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "store"


def test_the_list_shows_what_is_downloaded_without_jax_or_the_network(sonant, save_piper, tmp_path):
    voices = tmp_path / "models--rhasspy--piper-voices" / "snapshots" / "main"
    save_piper(voices / "en/en_US/john/medium/en_US-john-medium.onnx")
    repository = tmp_path / "models--nvidia--parakeet-tdt-0.6b-v3"
    shutil.copytree(STORED / "parakeet-tdt", repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sonant", "models", "--json"],
        env=os.environ | {"HF_HUB_CACHE": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sonant.catalog" in imported and not imported & {"jax", "sonant.weights.hub_client"}
    listed = json.loads(done.stdout)
    assert [(each["name"], each["downloaded"], len(each["languages"])) for each in listed] == [
        ("parakeet", True, 25),
        ("parakeet-ctc", False, 1),
        ("whisper", False, 100),
        *((f"whisper-{size}", False, 99) for size in ("small", "base", "tiny")),
        ("wav2vec2", False, 1),
        ("piper:en_US-ljspeech-medium", False, 1),
        ("piper:en_US-john-medium", True, 1),
        ("piper:en_GB-cori-high", False, 1),
    ]
    assert {each["licence"] for each in listed if each["kind"] == "voice"} == {
        "MIT; public-domain recordings"
    }
    status, out, _ = sonant("models")
    expected = "wav2vec2 facebook/wav2vec2-base-960h 0.4 GB Apache 2.0 no en"
    assert (status, " ".join(out[-4].split())) == (0, expected)


def test_the_variable_chooses_the_model(sonant, hypothesis, monkeypatch):
    monkeypatch.setenv("SONANT_MODEL", str(STORED / "format-1"))
    assert sonant("transcribe", "a.opus") == (0, [hypothesis], [])


@pytest.mark.usefixtures("hypothesis")
def test_align_has_its_own_default_for_each_language(sonant):
    Path("a.txt").write_text("go left")
    status, _, [message] = sonant("align", "a.opus", "a.txt")
    assert status == 1 and "facebook/wav2vec2-base-960h" in message and "offline" in message
    for language, model in {"German": "parakeet-tdt-0.6b-v3", "ja": "whisper-large"}.items():
        assert model in sonant("align", "a.opus", "a.txt", "--language", language)[2][0]
