"""`sonant.embed` and its command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sonant
from sonant.audio import read_utterance
from sonant.errors import UsageError

CORPUS = Path(__file__).parents[1] / "examples" / "demo-corpus" / "test.jsonl"
MODEL = Path(__file__).parent / "store" / "format-2"


def arrays(index):
    rows = map(json.loads, index.read_text().splitlines())
    return [np.load(index.parent / row["array"]) for row in rows]


def test_the_command_writes_several_layers_and_goes_on_past_a_bad_file(tmp_path):
    options = ["--model", MODEL, "--output", tmp_path / "out", "--layer=0", "--layer=-1"]
    command = [sys.executable, "-m", "sonant", "embed", tmp_path / "bad.wav", CORPUS, *options]
    (tmp_path / "bad.wav").write_text("no sound")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "Leaving out bad.wav" in done.stderr
    index, model = tmp_path / "out" / "index.jsonl", sonant.load(MODEL)
    listed = sonant.read_corpus(index)
    assert [x.id for x in listed] == [x.id for x in sonant.read_corpus(CORPUS)]
    for utterance, found in list(zip(listed, arrays(index), strict=True))[::5]:
        samples = read_utterance(utterance, 16_000)
        alone = [model.embed(samples, layer=n, sample_rate=16_000) for n in (0, -1)]
        np.testing.assert_allclose(found, alone, atol=1e-3)


def test_codes_are_written_and_nothing_is_overwritten(tmp_path):
    clip = sonant.read_corpus(CORPUS)[0].audio
    result = sonant.embed(clip, tmp_path, model=MODEL, codes=True)
    np.testing.assert_array_equal(arrays(result.index), [sonant.load(MODEL).codes(clip)])
    with pytest.raises(UsageError, match="already exists"):
        sonant.embed(clip, tmp_path, model=MODEL)
    with pytest.raises(UsageError, match="layer must be from 0"):
        sonant.embed(clip, tmp_path / "more", model=MODEL, layer=[0, 99])
    assert not (tmp_path / "more").exists()
