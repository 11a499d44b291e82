"""Times a training step beside PyTorch's: wav2vec2-base fine-tuned whole, and `conformer-small`.

    python benchmarks/step.py wav2vec2 conformer conformer-adamw [--steps N]

Both get the same batches of `librispeech`, in float32, and take turns. PyTorch pads a batch only to
its longest clip, is handed it loaded, and uses its fused AdamW, where `conformer-small` has the
costlier Muon. A step in which Sonant compiles is left out. The exit status is 1 if a target is
missed.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from setting import CORES, DATA, describe_machine

from sonant.cli import process
from sonant.core.compiler import keep_compiled_programs
from sonant.pipelines.defaults import DEFAULT_MODEL
from sonant.pipelines.preparation import Sources, prepare
from sonant.pipelines.recordings import no_progress
from sonant.pipelines.run_folder import RunFolder
from sonant.pipelines.training import default_mesh
from sonant.training import fit

CLIPS = 96
# The recipe `finetune` as it suits a CPU. LayerDrop would spare Transformers work, and not Sonant.
FINE_TUNING = {
    "data.batch_seconds": 30,
    "finetune.precision": "float32",
    "finetune.remat": False,
    "finetune.layer_drop": 0.0,
    "finetune.head_only_share": 0.0,
}


def wav2vec2(job):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    ours, tuning = job.config.model, job.config.finetune
    model = transformers.Wav2Vec2ForCTC.from_pretrained(
        DEFAULT_MODEL,
        layerdrop=tuning.layer_drop,
        mask_time_prob=tuning.time_mask_rate,
        mask_feature_prob=tuning.channel_mask_rate,
        mask_feature_length=tuning.channel_mask_span,
        feat_proj_dropout=ours.projection_dropout,
        attention_dropout=ours.attention_dropout,
        activation_dropout=ours.activation_dropout,
        hidden_dropout=ours.dropout,
        final_dropout=ours.head_dropout,
    )
    model.freeze_feature_encoder()
    model.wav2vec2.masked_spec_embed.data.zero_()  # The checkpoint has none.

    def forward(waves, lengths):
        waves = torch.nn.functional.layer_norm(waves, waves.shape[1:])
        return model(waves).logits, model._get_feat_extract_output_lengths(lengths)

    return model, forward


def conformer(job):
    import jax
    from torch_conformer import Conformer

    from sonant.nn import Seq

    network = job.start.split.upper
    model = Conformer(network).eval()
    mels, lengths = np.random.default_rng(0).normal(size=(1, 90, 40)).astype("f"), np.array([90])
    ours = jax.jit(type(network).classify)(network, Seq.from_lengths(mels, lengths)).values
    theirs = model(torch.tensor(mels), torch.tensor(lengths))[0].detach()
    np.testing.assert_allclose(theirs, ours, atol=1e-4, err_msg="It is not the same network.")
    return model, model


# The peer, the target, the number of steps, `--init`, the recipe and its settings.
JOBS = {
    "wav2vec2": (wav2vec2, 1.3, 10, DEFAULT_MODEL, "finetune", FINE_TUNING),
    "conformer": (conformer, 1.2, 60, None, "conformer-small", {}),
    "conformer-adamw": (conformer, 1.2, 60, None, "conformer-small", {"optimizer.type": "adamw"}),
}


def their_step(model, forward):
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)

    def step(inputs, labels):
        used = np.flatnonzero(inputs.segments.any(axis=1))
        lengths, label_lengths = (torch.tensor(x.segments[used].sum(1)) for x in (inputs, labels))
        logits, frames = forward(torch.tensor(inputs.values[used, : lengths.max()]), lengths)
        log_probs, targets = (
            logits.log_softmax(-1).transpose(0, 1),
            torch.tensor(labels.values[used]),
        )
        optimizer.zero_grad()
        torch.nn.functional.ctc_loss(log_probs, targets, frames, label_lengths).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()

    return step


def write_corpus(path):
    folder = DATA / "librispeech"
    rows = [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]
    chosen = (row | {"audio": str(folder / row["audio"])} for row in rows[:: len(rows) // CLIPS])
    path.write_text("\n".join(map(json.dumps, chosen)))
    return path


def measure(name, steps, scratch):
    """Print one line of the table, and return whether it meets the target."""
    build_peer, target, default_steps, init, recipe, settings = JOBS[name]
    steps, corpus = steps or default_steps, write_corpus(scratch / "train.jsonl")
    with RunFolder(scratch / name) as run:
        job = prepare(Sources(corpus, None, init, recipe, settings), run, no_progress)
        # Loading them first fills the cache of log-mels, as the first epoch of a run does.
        plan = zip(range(steps), job.task.batches(), strict=False)
        batches = [batch.load(range(batch.num_rows)) for _, batch in plan]
        theirs, start = their_step(*build_peer(job)), job.start
        options = {"steps": steps + 1, "mesh": default_mesh(job), "rate_factor": start.rate_factor}
        ours = fit(start.split.upper, job.task, job.config.optimizer, **options)
        theirs(*batches[0])
        totals, compiled = np.zeros(3), set()
        for inputs, labels in batches:
            began = time.perf_counter()
            audio_seconds = next(ours).metrics["audio_seconds"]
            between = time.perf_counter()
            if inputs.values.shape in compiled:
                theirs(inputs, labels)
                totals += audio_seconds, between - began, time.perf_counter() - between
            compiled.add(inputs.values.shape)
    audio, own, peer = totals
    if not audio:
        sys.exit("Sonant compiled in every step. Give more --steps.")
    figures = " | ".join(f"{each:.2f}" for each in (audio / own, audio / peer, peer / own))
    print(f"| {name} | {audio:.0f} s | {figures} | {target} |", flush=True)
    return peer / own >= target


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", choices=list(JOBS))
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    torch.set_num_threads(CORES)
    process.keep_freed_memory()
    process.collect_garbage_rarely()
    print(f"{describe_machine()}. Speeds are seconds of audio in a second.\n")
    print(f"| Model | Audio | Sonant | PyTorch | Ratio | Target |\n{'|---' * 6}|")
    with process.training_devices(None, None, None), tempfile.TemporaryDirectory() as scratch:
        keep_compiled_programs()
        met = [measure(name, options.steps, Path(scratch)) for name in options.models]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
