"""The commands and Python examples of each page run, in order, in this process.

They are run as printed, with three changes: the models are tiny, training makes two steps, and a
server takes a free port and returns. test_reference.py runs the blocks that start with `>>>`.
The fast tier runs the README and the pages that neither train nor serve, and parses all commands.
"""

import dataclasses
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
import warnings
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer
from safetensors.numpy import load_file

import sonant
from sonant import cli
from sonant.runs.recipe import load_recipe
from sonant.serve import Settings
from sonant.serve.server import Server

pytestmark = pytest.mark.xdist_group("manual")

ROOT = Path(__file__).parents[2]
ADDRESS = "127.0.0.1:8000"
PROSE = {"", "text", "csv", "tsv"}

# Of these lines, only the names are checked: see `check_names`.
NOT_RUN = {
    r"(\S*/)?(pip|pipx|uv)\b|\S*python\S* -m (pip|venv|build)\b|git\b": "it installs or downloads",
    r"(source|\.|cd|export)\s": "it changes a shell",
    r"sonant --\w+-completion": "it needs the user's shell, and may change its settings",
    r"make\b|\.ci/run|(\S*/)?(pytest|ruff|mypy|lint-imports)\b": "it installs, or is this suite",
    r"\S*python\S* (benchmarks|examples|tests)/": "it takes minutes, or has a test of its own",
    r"srun\b|sonant .*--coordinator": "it waits for the other machines of a cluster",
}

LAYOUT = {"mesh", "accumulate", "pack", "checkpoint_every"}
# By the name of the function, or "init" for fine-tuning. Noise is off, to compile less.
QUICK = {"data.num_shapes": 1, "data.batch_seconds": 5, "optimizer.type": "adamw"}
QUICK |= {"length.validations": 1, "model.dropout": 0}
ONE_LAYER = {"model.num_layers": 1, "model.size": 16, "model.hidden_size": 16, "data.speeds": [1]}
TINY = {
    "train": ONE_LAYER
    | {"model.subsampling_channels": 2, "model.kernel_size": 3}
    | {"model.band_masks": 0, "model.time_masks": 0},
    "init": {"finetune.time_mask_rate": 0, "finetune.channel_mask_rate": 0}
    | {"model.head_dropout": 0, "data.speeds": [1]},
    "adapt": {"adapt.time_mask_rate": 0, "data.speeds": [1]},
    "pretrain": ONE_LAYER | {"model.depthwise_kernel": 3, "quantizer.entries": 16},
    "train_voice": {f"model.{part}_layers": 1 for part in ("text", "audio", "decoder")}
    | {"model.size": 8, "model.num_mels": 8, "model.vocoder_size": 8, "model.prenet_dropout": 0}
    | {f"student.{part}_layers": 1 for part in ("text", "prosody", "decoder")}
    | {"student.size": 8, "student.dropout": 0},
}


def commands(block):
    """The words of each line, without comments, and without the variables that are set for it."""
    for line in block.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(lexer)
        while words and re.match(r"[A-Z_]+=", words[0]):
            del words[0]
        if words:
            yield words


def check_names(words):
    """The command line takes its options, and the checkout has its targets, extras and files."""
    line = " ".join(words)
    if words[-2:-1] == [">"]:
        words = words[:-2]
    if "sonant" in words and words[0] in ("sonant", "srun", "arecord"):
        group, (name, *rest) = typer.main.get_command(cli.app), words[words.index("sonant") + 1 :]
        if not any(name in option.opts for option in group.params):
            group.commands[name].make_context(name, rest)
    if words[0] == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert {word for word in words[1:] if "=" not in word} <= set(targets), line
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    for names in re.findall(r"(?:sonant|\.|\.whl)\[([\w,-]+)\]", line):
        assert set(names.split(",")) <= set(extras), line
    for word in words:
        if word.startswith(("benchmarks/", "examples/", "tests/", ".ci/")):
            assert (ROOT / word).exists(), line


@pytest.fixture(scope="module")
def finished_runs():
    return {}


@pytest.fixture
def short_training(monkeypatch, finished_runs):
    """Two steps of a tiny model, and a report without charts.

    A step takes seconds to compile. So a run that another page has made, in any layout, is copied,
    and the call finds it finished: it reads and checks everything, and loads the checkpoint.
    """

    def shortened(name, train):
        def call(corpus, out, *, settings=None, mesh=None, steps=None, progress=None, **options):
            given = {key: value for key, value in options.items() if value is not None}
            if name == "train" and "init" not in given:
                # One network serves all the pages. tests/examples trains the default one.
                given.setdefault("recipe", "conformer-streaming")
            tiny = TINY["init" if "init" in given and name == "train" else name]
            tiny = TINY["adapt"] if given.get("init") == "parakeet" else tiny
            given |= {"settings": QUICK | tiny | (settings or {}), "mesh": mesh or (1, 1, 1)}
            fixed = sorted(item for item in given.items() if item[0] not in LAYOUT)
            key = repr((name, str(corpus), fixed))
            if key in finished_runs and not Path(out).exists():
                shutil.copytree(finished_runs[key], out)
            result = train(corpus, out, steps=2, **given)
            finished_runs[key] = Path(out).resolve()
            return result

        return call

    monkeypatch.setattr("sonant.reports.training.line_chart", lambda curves, **style: "")
    for name in ("train", "pretrain", "train_voice"):
        monkeypatch.setattr(sonant, name, shortened(name, getattr(sonant, name)))


@pytest.fixture
def to_server(monkeypatch):
    """Points an example's address at the server that its page started last."""
    urls = []
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def serve(load, settings=None, *, load_voice=None, on_demand=False, report=None):
        settings = dataclasses.replace(settings or Settings(), host="127.0.0.1", port=0)
        server = servers.enter_context(Server(settings))
        server.open(load(), load_voice and load_voice())
        urls.append(server.url.removeprefix("http://"))

    def redirected(text):
        for address in re.findall(r"\b(?:https?|wss?)://([^/\s\"']+)", text):
            assert address == ADDRESS and urls, f"The page has started no server at {address}."
        return text.replace(ADDRESS, urls[-1]) if urls else text

    monkeypatch.setattr("sonant.serve.serve", serve)
    with ExitStack() as servers:
        yield redirected


@pytest.fixture
def shell(monkeypatch, capsys, to_server):
    """Runs the words of one line, which must succeed."""
    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setattr("sonant.cli.process.keep_freed_memory", lambda: None)
    monkeypatch.setattr("sonant.cli.process.collect_garbage_rarely", lambda: None)

    def run(words):
        line, output = " ".join(words), None
        if any(re.match(pattern, line) for pattern in NOT_RUN):
            check_names(words)
            return
        if words[0] == "curl":
            subprocess.run([*map(to_server, words), "--fail", "--silent"], check=True)
            return
        if words[0] == "arecord":  # There is no microphone, so a recording stands in.
            pcm = (sonant.read_audio("talk.wav", 16_000) * 32_767).astype("<i2").tobytes()
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(pcm)))
            words = words[words.index("|") + 1 :]
        if words[-2:-1] == [">"]:
            *words, _, output = words
        assert words[0] == "sonant", f"Run it here, or give NOT_RUN a reason not to: {line}"
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", words)
        with pytest.raises(SystemExit) as exit:
            cli.main()
        out, err = capsys.readouterr()
        assert exit.value.code == 0, f"{line}\n{out}{err}"
        if output:
            Path(output).write_text(out, "utf-8")

    return run


def run_examples(page, shell, to_server):
    variables = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sonant.SonantWarning)  # A random model earns many.
        for language, line, block in page.examples:
            if language == "sh":
                for words in commands(block):
                    shell(words)
            else:
                source = "\n" * (line - 1) + to_server(block)
                exec(compile(source, page.path, "exec"), variables)


@pytest.mark.usefixtures("scratch", "short_training")
def test_the_examples_run(page_with_examples, shell, to_server):
    for *_, block in page_with_examples.examples:
        for run in re.findall(r"--out (runs/\w+)", block):  # The page trains this one itself.
            shutil.rmtree(run, ignore_errors=True)
    run_examples(page_with_examples, shell, to_server)


@pytest.mark.usefixtures("scratch")
def test_the_readme_runs_with_stored_models_in_place_of_training(pages, shell, to_server):
    def without_training(words):
        if not re.match(r"sonant (train|pretrain|serve)", " ".join(words)):
            shell(words)

    run_examples(pages[ROOT / "README.md"], without_training, to_server)


@pytest.mark.usefixtures("scratch")
def test_the_commands_parse(pages):
    blocks = (block for page in pages.values() for block in page.examples)
    for language, _, block in blocks:
        if language == "sh":
            for words in commands(block):
                check_names(words)


def test_recipes_load_and_json_parses(page, tmp_path):
    for language, _, block in page.blocks:
        if language == "toml":
            (tmp_path / "printed.toml").write_text(block, "utf-8")
            load_recipe(str(tmp_path / "printed.toml"), {})
        elif language in ("json", "jsonl"):
            for record in re.split(r"\n(?=\{)", block):
                json.loads(record)
        else:
            assert language in {"sh", "python"} | PROSE, f"No test checks a block of {language}."


@pytest.mark.slow
@pytest.mark.usefixtures("scratch", "short_training")
def test_fine_tuning_starts_from_the_pretrained_weights():
    pretrained = sonant.pretrain("recordings", "runs/pretrained")
    tuned = sonant.train("few.jsonl", "after", init="runs/pretrained")
    before, after = (load_file(run.model / "model.safetensors") for run in (pretrained, tuned))
    assert 0 < abs(after["projection.weight"] - before["network.projection.weight"]).max() < 0.01


@pytest.mark.parametrize(
    "line",
    [
        "sonant transcribe a.wav --formt srt",
        "sonant transcribe missing.wav",
        "sonant transcript a.wav",
        "srun sonant train a.jsonl --out run --mseh 1,1,1",
        "pip install '.[server]'",
        "make tests",
        "python benchmarks/missing.py",
        "curl http://127.0.0.1:8000/health",
        "sonnet transcribe a.wav",
    ],
)
def test_a_wrong_line_fails(shell, named_files, monkeypatch, line):
    monkeypatch.chdir(named_files)
    [words] = commands(line)
    with warnings.catch_warnings(), pytest.raises(Exception, match=r"(?i)no such|assert|sonnet"):
        shell(words)
