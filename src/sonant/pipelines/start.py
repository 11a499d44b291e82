"""The model that a run starts from: new, or `--init` with its own vocabulary or another."""

from collections.abc import Sequence
from dataclasses import dataclass

import equinox as eqx
import jax
import msgspec
import numpy as np

from sonant import nn
from sonant.errors import CorpusError, warn
from sonant.models import Network, Wav2Vec2
from sonant.models.fine_tuning import FineTuningConfig, split_pretrained
from sonant.models.split import Split, split_whole
from sonant.nn.prepared import prepared
from sonant.pipelines.recipe import CtcRecipe
from sonant.pipelines.recognizer import Recognizer
from sonant.pipelines.transcribed import name_some
from sonant.pipelines.weights import continued_network, new_network
from sonant.records import Transcript, Utterance
from sonant.store import Pretrained, StoredModel
from sonant.text import Normalizer, Vocabulary, score
from sonant.text.subwords import learn_subwords

_SAMPLE_SECONDS = 40
_BLANK_BIAS = 3.0
_FEW_MISFITS = 0.1


@dataclass(frozen=True)
class Start:
    """A network that is ready to train, and what it writes.

    Attributes:
        summary: One line on what was kept, frozen and dropped.
        rate_share: Scales the learning rate of the whole run.
    """

    split: Split
    vocabulary: Vocabulary
    normalizer: Normalizer
    summary: str
    rate_share: float = 1.0

    def rate_factor(self, name: str, done: float) -> float:
        """What `fit` takes under that name."""
        if name.startswith("front_end.") and self.split.upper.config.filterbank:
            return 0.0
        by_weight = getattr(self.split.upper, "rate_factor", None)
        return by_weight(name, done) if by_weight else 1.0


def choose_start(config: CtcRecipe, init: Pretrained | None, corpus: Sequence[Utterance]) -> Start:
    """Keep the vocabulary and the head of `init` if they can spell the corpus."""
    kept = None if init is None or config.data.subwords else _that_spells(init, corpus, config.text)
    if kept is not None:
        vocabulary, normalizer, summary = kept.vocabulary, kept.normalizer, "Its vocabulary is kept"
    else:
        vocabulary, normalizer = _new_vocabulary(config, corpus), config.text
        summary = f"Its vocabulary of {len(vocabulary):,} tokens is new"
    if init is None:
        network = new_network(config.model, len(vocabulary), config.seed)
        split = split_whole(network, cache=config.data.cache)
        return Start(split, vocabulary, normalizer, "Trained from scratch")

    tuning, rate_share = config.finetune, 1.0
    num_frozen, num_layers = 0, config.model.num_layers
    if tuning is not None:
        num_frozen = min(round(tuning.frozen_share * num_layers), num_layers - 1)
        if kept is not None and _knows_the_language(kept, corpus, config, tuning):
            num_frozen = max(num_frozen, num_layers - tuning.trained_layers)
            rate_share = tuning.known_rate_share
        num_layers = min(num_layers, num_frozen + tuning.trained_layers)
    network = _continued(init.network, config, num_layers, None if kept else len(vocabulary))
    if tuning is not None and isinstance(network, Wav2Vec2):
        embedding, cache = init.mask_embedding, config.data.cache
        split = split_pretrained(network, num_frozen, tuning, mask_embedding=embedding, cache=cache)
        split = split._replace(lower=prepared(split.lower))
    else:
        split = split_whole(network, cache=config.data.cache)
    dropped = init.network.config.num_layers - num_layers
    layers = f"{num_frozen} layers are frozen, {num_layers - num_frozen} trained, {dropped} dropped"
    return Start(split, vocabulary, normalizer, f"Fine-tuned. {summary}; {layers}", rate_share)


def _that_spells(
    init: Pretrained, corpus: Sequence[Utterance], wanted: Normalizer
) -> StoredModel | None:
    model = init.recognizer
    if model is None or wanted not in (Normalizer(), model.normalizer):
        return None
    known = set(map(model.vocabulary.spell, range(len(model.vocabulary))))
    alphabet, misfits = set[str](), []
    for each in corpus:
        text = model.normalizer(each.text or "")
        alphabet.update(text)
        if not known.issuperset(text):
            misfits.append(each.id)
    if 0 < len(misfits) <= _FEW_MISFITS * len(corpus):
        warn(
            f"--init gets a new vocabulary and head only because it cannot spell {len(misfits)} of "
            f"{len(corpus)} transcripts, such as {name_some(misfits)}. To keep what it knows, "
            f"respell them without {name_some([repr(c) for c in sorted(alphabet - known)])}."
        )
    return model if alphabet and not misfits else None


def _new_vocabulary(config: CtcRecipe, corpus: Sequence[Utterance]) -> Vocabulary:
    characters = Vocabulary.from_texts(config.text(each.text or "") for each in corpus)
    if len(characters) == 1:
        raise CorpusError("Every transcript of the corpus is empty, so there is nothing to learn.")
    if not config.data.subwords:
        return characters
    texts = [config.text(each.text or "") for each in corpus]
    return learn_subwords([text for text in texts if text], characters, config.data.subwords)


def _knows_the_language(
    model: StoredModel, corpus: Sequence[Utterance], config: CtcRecipe, tuning: FineTuningConfig
) -> bool:
    """A shared alphabet does not show it, and the top layers are of use in their language only."""
    if tuning.trained_layers >= config.model.num_layers and tuning.known_rate_share == 1:
        return False  # The answer would change nothing.
    recognizer, said, heard, seconds = Recognizer(model), [], [], 0.0
    spread = np.random.default_rng(0).permutation(len(corpus))[:100]
    for each in (corpus[index] for index in spread):
        [result] = recognizer.transcribe_all([each])
        if isinstance(result, Transcript) and (text := model.normalizer(each.text or "")):
            said.append(text)
            heard.append(model.normalizer(result.text))
            if (seconds := seconds + result.duration) >= _SAMPLE_SECONDS:
                break
    return bool(said) and score(said, heard).cer <= tuning.known_cer


def _new_head(size: int, num_tokens: int, key: jax.Array) -> nn.Linear:
    """It starts out writing blanks, the first token, so no pretrained layer has to learn to."""
    head = nn.Linear(size, num_tokens, key=key)
    return eqx.tree_at(lambda each: each.bias, head, _BLANK_BIAS * jax.nn.one_hot(0, num_tokens))


def _continued(old: Network, config: CtcRecipe, num_layers: int, num_tokens: int | None) -> Network:
    """The recipe's model with the weights of `old`, and a new head if `num_tokens` is given."""
    if num_tokens is not None:
        head = _new_head(old.config.size, num_tokens, jax.random.key(config.seed))
        old = eqx.tree_at(lambda each: each.head, old, head)
    return continued_network(old, msgspec.structs.replace(config.model, num_layers=num_layers))
