"""A vocabulary of subwords, learned with SentencePiece (Kudo and Richardson, 2018)."""

import io
from collections.abc import Sequence

from sonant.errors import UsageError
from sonant.text.vocabulary import Vocabulary

_MAX_TEXTS = 200_000


def learn_subwords(texts: Sequence[str], characters: Vocabulary, size: int) -> Vocabulary:
    """`characters`, and byte-pair merges of normalised `texts`, up to `size` tokens in all.

    A subword that starts a word holds the space before it, so decoding needs no SentencePiece.
    """
    import sentencepiece

    if size <= len(characters) + 1:
        raise UsageError(
            f"data.subwords is {size}, and the characters alone take {len(characters)} tokens. "
            "Raise it, or set it to 0 for characters."
        )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts[:: -(-len(texts) // _MAX_TEXTS)]),
        model_writer=model,
        model_type="bpe",
        vocab_size=size + 3,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        max_sentence_length=1 << 20,
        num_threads=1,
        minloglevel=2,
    )
    learned = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = [n for n in range(len(learned)) if not (learned.is_control(n) or learned.is_unknown(n))]
    subwords = [learned.id_to_piece(n).replace("\N{LOWER ONE EIGHTH BLOCK}", " ") for n in ids]
    tokens = dict.fromkeys([*characters.tokens, " ", *subwords])
    return Vocabulary(tuple(tokens)[:size], delimiter=" ")
