"""The manual's pages, and a folder that holds the files which their examples name."""

import json
import re
import shutil
import string
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
import soundfile
from markdown_it import MarkdownIt

import sonant
from sonant.catalog import DEFAULT_VOICE, PIPER_PREFIX, SHORT_NAMES, piper_path

ROOT = Path(__file__).parents[2]
DEMO, STORED = ROOT / "examples" / "demo-corpus", ROOT / "tests" / "store"
PATHS = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
TRAINS_OR_SERVES = re.compile(r"\bsonant[ .](train|pretrain|serve)|\bserve\(")


class Page:
    """One Markdown file, parsed as GitHub does."""

    def __init__(self, path):
        self.path, self.text = path, path.read_text("utf-8")
        self._tokens = MarkdownIt().enable("table").parse(self.text)

    def inline(self, *kinds):
        return [c for token in self._tokens for c in token.children or () if c.type in kinds]

    @cached_property
    def blocks(self):
        """The language, first line number and content of each fenced block."""
        fences = (token for token in self._tokens if token.type == "fence")
        return [(each.info.strip(), each.map[0] + 2, each.content) for each in fences]

    @cached_property
    def spans(self):
        return [each.content for each in self.inline("code_inline")]

    @cached_property
    def anchors(self):
        pairs = zip(self._tokens, self._tokens[1:], strict=False)
        titles = (title.content for token, title in pairs if token.type == "heading_open")
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    @cached_property
    def prose(self):
        """The text of headings, paragraphs and table cells, without code."""
        return " ".join(each.content for each in self.inline("text"))

    @cached_property
    def examples(self):
        """The blocks of shell and Python, other than doctests."""
        blocks = (block for block in self.blocks if block[0] in ("sh", "python"))
        return [block for block in blocks if not block[2].startswith(">>>")]


PAGES = {path: Page(path) for path in PATHS}


def _with_tier(page):
    is_slow = any(TRAINS_OR_SERVES.search(content) for *_, content in page.examples)
    return pytest.param(page, id=page.path.name, marks=[pytest.mark.slow] if is_slow else [])


@pytest.fixture(scope="session")
def pages():
    return PAGES


@pytest.fixture(params=PAGES.values(), ids=lambda page: page.path.name)
def page(request):
    return request.param


@pytest.fixture(params=[_with_tier(page) for page in PAGES.values() if page.examples])
def page_with_examples(request):
    """A page whose examples train or start a server is in the slow tier."""
    return request.param


@pytest.fixture(scope="session")
def named_files(tmp_path_factory, save_wav2vec2):
    """Recordings, texts and corpora of synthetic speech, and tiny models under the usual names."""
    folder = tmp_path_factory.mktemp("named")
    rows = [json.loads(line) for line in (DEMO / "train.jsonl").read_text().splitlines()[:4]]
    for name in ("recordings", "lectures"):
        (folder / name).mkdir()
        for row in rows:
            shutil.copy(DEMO / row["audio"], folder / name)
    lines = [row | {"audio": f"recordings/{Path(row['audio']).name}"} for row in rows]
    for name, part in {"train": lines, "few": lines, "dev": lines[:1], "test": lines[:1]}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
    samples = sonant.read_audio(DEMO / rows[0]["audio"], 16_000)
    for name in ("talk.mp3", "talk.wav", "book.mp3", "a.wav", "b.wav"):
        soundfile.write(folder / name, np.clip(samples, -1, 1), 16_000)
    for name in ("talk.txt", "book.txt"):
        (folder / name).write_text(rows[0]["text"])
    (folder / "late.srt").write_text(f"1\n00:00:09,000 --> 00:00:11,000\n{rows[0]['text']}\n")
    sonant.build_lm(DEMO / "train.jsonl", folder / "words.arpa")

    # In Sonant and in Transformers, a folder wins over a hub id of the same name.
    hub, _ = save_wav2vec2(letters=string.ascii_uppercase + "'", num_hidden_layers=1)
    known = {"wav2vec2": hub, "parakeet": STORED / "parakeet-tdt"}
    known["parakeet-ctc"] = STORED / "parakeet-ctc"
    known |= {name: STORED / "whisper" for name in SHORT_NAMES if name.startswith("whisper")}
    models = known | {SHORT_NAMES[name].hub_id: model for name, model in known.items()}
    models |= {"runs/tuned": hub, "runs/voice": STORED / "format-3"}
    models["runs/adapted"] = STORED / "parakeet-tdt"
    models |= dict.fromkeys(("runs/mine", "runs/live"), STORED / "format-1")
    for name, model in models.items():
        shutil.copytree(model, folder / name)
    return folder


@pytest.fixture
def scratch(named_files, tmp_path, monkeypatch, offline, save_piper):
    """Work in a copy of those files. The hub's cache has a stand-in for the default voice."""
    snapshot = tmp_path / "hub" / "models--rhasspy--piper-voices" / "snapshots" / "main"
    save_piper(snapshot / piper_path(DEFAULT_VOICE.removeprefix(PIPER_PREFIX)))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    shutil.copytree(named_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
