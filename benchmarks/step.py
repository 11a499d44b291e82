"""Times a training step beside PyTorch's: in fine-tuning, from scratch, and in pretraining.

    python benchmarks/step.py wav2vec2 conformer conformer-adamw [--steps N]
    python benchmarks/step.py pretrain-small pretrain-base
    python benchmarks/step.py adapter adapter-bfloat16 conformer-bfloat16
    python benchmarks/step.py pretrain-base-bfloat16 wav2vec2-bfloat16

Both get the same batches of `librispeech`, and take turns. They compute in float32, but for the
frozen weights of an adapter's run, which Sonant has in int8, and where a name says so. PyTorch pads
a batch only to its longest clip, is handed it loaded, and uses its fused AdamW, where the small
recipes have the costlier Muon. A step in which Sonant compiles is left out. The exit status is 1 if
a target is missed.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch
import transformers
from setting import CORES, DATA, describe_machine, write_subset

from sonant.catalog import SHORT_NAMES
from sonant.cli import process
from sonant.core.compiler import enable_compile_cache
from sonant.models.family import with_empty_head
from sonant.records import no_progress
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import Sources
from sonant.runs.pretrain import prepare as prepare_pretraining
from sonant.runs.run import default_mesh
from sonant.runs.train import prepare as prepare_ctc
from sonant.store import Pretrained
from sonant.store.transformers import save_transformers
from sonant.training import fit
from sonant.weights.tensors import named_weights

# The recipe `finetune` as it suits a CPU. LayerDrop would spare Transformers work, and not Sonant.
FINE_TUNING = {
    "data.batch_seconds": 30,
    "finetune.precision": "float32",
    "finetune.remat": False,
    "finetune.layer_drop": 0.0,
    "finetune.head_only_share": 0.0,
}
ADAPTING = {
    "data.speeds": [1.0],
    "data.num_shapes": 1,
    "data.max_seconds": 15,
    "adapt.restyle": False,
}
BFLOAT16 = {"optimizer.type": "adamw", "matmul_precision": "bfloat16"}  # PyTorch stays in float32.
PRETRAINING = {
    "data.batch_seconds": 32,
    "layout.accumulate": 1,
    "objective.remat": False,
    "objective.layer_drop": 0.0,
}


def wav2vec2(job):
    ours, tuning = job.config.model, job.config.finetune
    model = transformers.Wav2Vec2ForCTC.from_pretrained(
        SHORT_NAMES["wav2vec2"].hub_id,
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

    return model, partial(ctc_loss, forward)


def conformer(job):
    from torch_conformer import Conformer

    from sonant.nn import Seq

    network = job.model
    model = Conformer(network).eval()
    mels, lengths = np.random.default_rng(0).normal(size=(1, 90, 40)).astype("f"), np.array([90])
    ours = jax.jit(type(network).classify)(network, Seq.from_lengths(mels, lengths)).values
    theirs = model(torch.tensor(mels), torch.tensor(lengths))[0].detach()
    np.testing.assert_allclose(theirs, ours, atol=1e-4, err_msg="It is not the same network.")
    return model, partial(ctc_loss, model)


def adapter(job, dtype=torch.float32):
    """PEFT's adapters on the same layers. It is handed the cached features too."""
    import peft

    model = transformers.AutoModelForTDT.from_pretrained(
        SHORT_NAMES["parakeet"].hub_id, dtype=dtype
    )
    model.encoder.layerdrop, blank = 0.0, model.config.blank_token_id
    model.encoder.subsampling.forward = lambda features, mask: features.to(dtype)
    layers = r"encoder.layers.*(linear[12]|[qkvo]_proj|pointwise_conv[12])(?<!relative_k_proj)"
    wanted = f"{layers}|decoder.decoder_projector|joint.head"
    peft.get_peft_model(model, peft.LoraConfig(r=job.config.adapt.rank, target_modules=wanted))
    ours = sum(x.size for name, x in named_weights(job.model).items() if job.trainable(name))
    assert ours == model.num_parameters(only_trainable=True), "The adapters are not the same."

    def loss(batch):
        (features, lengths), (labels, label_lengths) = map(trimmed, batch)
        labels = labels.long().where(
            torch.arange(labels.shape[1]) < label_lengths[:, None], model.config.pad_token_id
        )
        mask = torch.arange(8 * features.shape[1]) < 8 * lengths[:, None]
        previous = torch.nn.functional.pad(labels, (1, 0), value=blank)
        return model(features, mask.long(), decoder_input_ids=previous, labels=labels).loss

    return model, loss


def pretraining(job):
    """The same weights, under Transformers' own masks and negatives."""
    from transformers.models.wav2vec2 import modeling_wav2vec2 as theirs

    network, objective = with_empty_head(job.model.network), job.config.objective
    with tempfile.TemporaryDirectory() as folder:
        save_transformers(Pretrained(network, None, None, job.model.pretext), Path(folder))
        model = transformers.AutoModelForPreTraining.from_pretrained(
            folder, layerdrop=0.0, feat_quantizer_dropout=objective.quantizer_dropout
        )
    if network.config.filterbank:
        model.freeze_feature_encoder()

    def loss(inputs):
        waves, lengths = trimmed(inputs)
        frames = model._get_feat_extract_output_lengths(lengths)
        valid = torch.arange(frames.max()) < frames[:, None]
        spans = objective.mask_rate, objective.mask_span, valid, objective.min_spans
        masked = theirs._compute_mask_indices(valid.shape, *spans)
        negatives = theirs._sample_negative_indices(valid.shape, objective.negatives, masked)
        found = model(
            torch.nn.functional.layer_norm(waves, waves.shape[1:]),
            attention_mask=torch.arange(waves.shape[1]) < lengths[:, None],
            mask_time_indices=torch.tensor(masked),
            sampled_negative_indices=torch.tensor(negatives),
        )
        return found.loss / masked.sum()

    return model, loss


# The peer, the target, the number of steps, `--init`, the recipe and its settings.
JOBS = {
    "wav2vec2": (wav2vec2, 1.3, 10, "wav2vec2", "finetune", FINE_TUNING),
    "conformer": (conformer, 1.2, 60, None, "conformer-small", {}),
    "conformer-adamw": (conformer, 1.2, 60, None, "conformer-small", {"optimizer.type": "adamw"}),
    "conformer-bfloat16": (conformer, 1.2, 60, None, "conformer-small", BFLOAT16),
    "adapter": (adapter, 2, 6, "parakeet", "adapt", ADAPTING),
    "adapter-bfloat16": (
        partial(adapter, dtype=torch.bfloat16),
        1,
        6,
        "parakeet",
        "adapt",
        ADAPTING,
    ),
    "pretrain-small": (pretraining, 1.3, 60, None, "pretrain-small", {"data.cache": False}),
    "pretrain-base": (pretraining, 1.3, 10, None, "pretrain-base", PRETRAINING),
    "pretrain-base-bfloat16": (pretraining, 2, 10, None, "pretrain-base", PRETRAINING | BFLOAT16),
    "wav2vec2-bfloat16": (wav2vec2, 2, 10, "wav2vec2", "finetune", FINE_TUNING | BFLOAT16),
}


def trimmed(x):
    """The rows that are in use, as long as the longest, and their lengths."""
    used = x.segments.any(axis=1)
    lengths = torch.tensor(x.segments[used].sum(1))
    return torch.tensor(x.values[used, : lengths.max()]), lengths


def ctc_loss(forward, batch):
    (inputs, lengths), (labels, label_lengths) = map(trimmed, batch)
    logits, frames = forward(inputs, lengths)
    log_probs = logits.log_softmax(-1).transpose(0, 1)
    return torch.nn.functional.ctc_loss(log_probs, labels, frames, label_lengths)


def their_step(model, loss):
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)

    def step(batch):
        optimizer.zero_grad()
        loss(batch).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()

    return step


def measure(name, steps, scratch):
    """Print one line of the table, and return whether it meets the target."""
    build_peer, target, default_steps, init, recipe, settings = JOBS[name]
    corpus = write_subset(DATA / "librispeech" / "train.jsonl", scratch / "train.jsonl", every=15)
    steps, prepare = steps or default_steps, prepare_ctc
    if build_peer is pretraining:
        prepare = prepare_pretraining
    with RunFolder(scratch / name) as run:
        job = prepare(Sources(corpus, None, init, recipe, settings), run, no_progress)
        # Loading them first fills the cache of log-mels, as the first epoch of a run does.
        plan = zip(range(steps), job.task.batches(), strict=False)
        batches = [batch.load(range(batch.num_rows)) for _, batch in plan]
        theirs = their_step(*build_peer(job))
        options = {"steps": steps + 1, "mesh": default_mesh(job), "rate_factor": job.rate_factor}
        options["matmul_precision"] = job.config.matmul_precision
        ours = fit(job.model, job.task, job.config.optimizer, trainable=job.trainable, **options)
        theirs(batches[0])
        totals, compiled = np.zeros(3), set()
        for batch in batches:
            began, shape = time.perf_counter(), jax.tree.leaves(batch)[0].shape
            audio_seconds = next(ours).metrics["audio_seconds"]
            between = time.perf_counter()
            if shape in compiled:
                theirs(batch)
                totals += audio_seconds, between - began, time.perf_counter() - between
            compiled.add(shape)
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
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    process.keep_freed_memory()
    process.collect_garbage_rarely()
    print(f"{describe_machine()}. Speeds are seconds of audio in a second.\n")
    print(f"| Model | Audio | Sonant | PyTorch | Ratio | Target |\n{'|---' * 6}|")
    with process.training_devices(None, None, None), tempfile.TemporaryDirectory() as scratch:
        enable_compile_cache()
        met = [measure(name, options.steps, Path(scratch)) for name in options.models]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
