"""Installs Sonant outside the checkout in several ways, and runs every command in each.

    python benchmarks/installs.py [wheel] [git] [no-compiler] [oldest] [--keep FOLDER]

wheel:       the wheel of `make dist`, on Python 3.11 with JAX 0.10.
git:         the last commit, from a git URL, on Python 3.12 with JAX 0.11.
no-compiler: the sdist, on Python 3.11, with no compiler to be found.
oldest:      the wheel, with the oldest release of each dependency that pyproject.toml allows.

It needs uv, and python3.11 and python3.12 where uv finds them. It stops at the first fault.
"""

import argparse
import json
import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
import wave
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WAYS = {  # Python, JAX, and what is installed.
    "wheel": ("3.11", "0.10", "*.whl"),
    "git": ("3.12", "0.11", None),
    "no-compiler": ("3.11", "0.10", "*.tar.gz"),
    "oldest": ("3.11", "0.10", "*.whl"),
}
CLIP, WARNING = "audio/train-000.opus", "warning: Recognition and training are slower"
QUICK = "--steps=3 --batch-seconds=8 --set=data.num_shapes=1 --set=length.validations=1"
QUICK += " --set=optimizer.type=adamw"
TRAININGS = {
    "train": "--set=model.num_layers=1 --set=model.size=24 --set=data.subwords=40",
    "pretrain": "--set=model.num_layers=1 --set=model.size=16 --set=quantizer.entries=16",
    "train-voice": "--set=model.size=8 --set=model.text_layers=1 --set=model.audio_layers=1"
    " --set=model.decoder_layers=1 --set=model.vocoder_size=8 --set=student.size=8 --letters",
}
COMPLETE = """
sonant --install-completion >/dev/null && . ~/.bashrc
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
_sonant_completion sonant && echo "${COMPREPLY[@]}"
"""


def require(condition, fault):
    if not condition:
        sys.exit(f"FAILED: {fault}")


class Install:
    """An environment, with a home and a working folder of its own."""

    def __init__(self, way, folder):
        self.way, self.folder, self.bin = way, folder, folder / "venv" / "bin"
        shutil.copytree(ROOT / "examples" / "demo-corpus", folder)
        for number in (1, 3):
            shutil.copytree(ROOT / "tests/store" / f"format-{number}", folder / f"format-{number}")
        rows = (folder / "train.jsonl").read_text().splitlines(keepends=True)
        (folder / "few.jsonl").write_text("".join(rows[:30]))
        (folder / "clip.txt").write_text(json.loads(rows[0])["text"])
        self.variables = {"HOME": str(folder), "PATH": f"{self.bin}:{os.defpath}"}
        self.warnings = int(way == "no-compiler")

    def install(self, extras=""):
        python, jax, pattern = WAYS[self.way]
        uv, variables = shutil.which("uv"), dict(os.environ)
        if not self.bin.exists():
            subprocess.run([uv, "venv", "-q", "--python", python, self.bin.parent], check=True)
        source = f"git+{ROOT.as_uri()}"
        if pattern:  # A copy, so that uv reuses no wheel that it built with another compiler.
            [built] = (ROOT / "dist").glob(pattern)
            source = Path(shutil.copy2(built, self.folder)).as_uri()
        wanted = [f"sonant{extras} @ {source}", f"jax=={jax}.*"]
        if self.way == "oldest":
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            wanted += [
                "--resolution=lowest-direct",
                "--only-binary=:all:",
                *project["dependencies"],
            ]
            wanted += project["optional-dependencies"]["serve"] if extras else []
        if self.way == "no-compiler":
            variables = {k: v for k, v in variables.items() if k not in ("CC", "CXX")}
            variables["PATH"] = str(self.bin)
        command = [uv, "pip", "install", "-q", "--python", self.bin / "python", *wanted]
        subprocess.run(command, env=variables, check=True)

    def start(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.variables, **pipes)

    def sonant(self, line, status=0, warns=True):
        """What a command prints: its results or, where it should fail, its error."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        process = self.start(self.bin / "sonant", *line.split())
        out, err = process.communicate()
        require(process.returncode == status and "Traceback" not in err, f"sonant {line}\n{err}")
        require(err.count(WARNING) == self.warnings * warns, f"warnings of sonant {line}\n{err}")
        seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        print(f"{self.way}: {seconds:5.1f} s of CPU: sonant {line}", flush=True)
        for other in err.splitlines():
            if "warning" in other.lower() and WARNING not in other:
                print(f"    {other}")
        return err if status else out


def check_basics(install):
    version = install.sonant("--version", warns=False)
    require(("pure JAX" in version) == bool(install.warnings), version)
    install.sonant("transcribe --help", warns=False)
    for words, expected in (("transc", "transcribe"), ("transcribe --prec", "--precision")):
        out, err = install.start(
            "bash", "-c", COMPLETE, "bash", "sonant", *words.split()
        ).communicate()
        require((out.strip(), err) == (expected, ""), f"completion of {words}: {out}{err}")
    require("sonant[serve]" in install.sonant("serve", status=2), "the missing extra is not named")


def check_running(install):
    """Run the stored models, and return the texts that every install should agree on."""
    model = "--model format-1"
    install.sonant("lm few.jsonl --output few.arpa")
    texts = [
        install.sonant(f"transcribe {CLIP} {options}")
        for options in (model, f"{model} --lm few.arpa --beam 4", f"{model} --precision int8")
    ]
    require(all(text.strip() for text in texts), f"a transcript is empty: {texts}")
    install.sonant(f"transcribe {CLIP} {model} --precision bfloat16")
    words = json.loads(install.sonant(f"align {CLIP} clip.txt {model} --format json"))["words"]
    require(len(words) == len((install.folder / "clip.txt").read_text().split()), words)
    require('"final"' in install.sonant(f"stream {CLIP} {model}"), "the stream has no final")
    install.sonant("speak one --model format-3 --output one.wav")
    with wave.open(str(install.folder / "one.wav")) as spoken:
        require(spoken.getnframes(), "nothing was spoken")
    return texts[:2]


def check_server(install, text):
    options = ["serve", "--port", "0", "--model", "format-1", "--voice", "format-3"]
    server, log = install.start(install.bin / "sonant", *options), ""
    try:
        while "Ready at" not in log:
            log += (line := server.stderr.readline())
            require(line, f"sonant serve\n{log}")
        form = b'--cut\r\nContent-Disposition: form-data; name="file"; filename="a.opus"\r\n\r\n'
        form += (install.folder / CLIP).read_bytes() + b"\r\n--cut--\r\n"
        headers = {"Content-Type": "multipart/form-data; boundary=cut"}
        url = log.split()[-1].rstrip("/")
        request = urllib.request.Request(f"{url}/v1/audio/transcriptions", form, headers)
        with urllib.request.urlopen(request) as answer, urllib.request.urlopen(url) as page:
            require(json.load(answer)["text"] == text.strip(), "the server gives other words")
            require(b"<html" in page.read(), "the server has no page")
    finally:
        server.terminate()
    log += server.communicate()[1]
    require(not server.returncode and log.count(WARNING) == install.warnings, log)
    print(f"{install.way}: sonant serve", flush=True)


def check_training(install):
    for command, settings in TRAININGS.items():
        install.sonant(f"{command} few.jsonl --out {command} {QUICK} {settings}")
        rows = map(
            json.loads, (install.folder / command / "metrics.jsonl").read_text().splitlines()
        )
        losses = [row["loss"] for row in rows if "loss" in row]
        require(len(losses) == 3 and all(map(math.isfinite, losses)), f"{command}: {losses}")
        print(f"    losses: {' '.join(f'{loss:.4f}' for loss in losses)}")
        # Compiling is most of the time, so only the first training is compiled as a user's is.
        install.variables["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        if WAYS[install.way][1] == "0.10":
            install.variables["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"
    scores = json.loads(install.sonant("evaluate few.jsonl --model train --json --report r.html"))
    require(scores["utterances"] == 30, scores)
    install.sonant("export pretrain --output exported")
    require((install.folder / "exported" / "model.safetensors").is_file(), "nothing was exported")
    checked = json.loads(install.sonant("check few.jsonl --model train --json"))
    require(isinstance(checked["problems"], list), checked)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ways", nargs="*", default=list(WAYS), metavar="WAY")
    parser.add_argument("--keep", type=Path, help="Make the environments here, and leave them.")
    options, hypotheses = parser.parse_args(), {}
    require(set(options.ways) <= set(WAYS), f"the ways are {', '.join(WAYS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for way in options.ways:
            install = Install(way, Path(options.keep or scratch).resolve() / way)
            install.install()
            check_basics(install)
            install.install("[serve]")
            hypotheses[way] = check_running(install)
            require(
                hypotheses[way] == hypotheses[options.ways[0]], f"the installs differ: {hypotheses}"
            )
            check_server(install, hypotheses[way][0])
            check_training(install)
    print(f"Every command works in: {', '.join(hypotheses)}")


if __name__ == "__main__":
    main()
