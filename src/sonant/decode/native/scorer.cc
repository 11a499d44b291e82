#include "scorer.h"

#include <memory>

namespace sonant {
namespace {

// Nothing is impossible, so that the beam never empties.
constexpr float kFloor = -99;
constexpr uint32_t kMatchedSpace = 1;

}  // namespace

Stem Lexicon::Extended(Stem stem, uint32_t symbol) const {
  stem.ahead = stem.spelled += spelling->Step(stem.letters, symbol, kFloor);
  stem.word = kUnknown;
  return stem;
}

uint64_t Text::Future() const {
  uint64_t future = Mix(word_hash, match);
  for (uint32_t id : history) future = future * 0x9E3779B97F4A7C15 + id;
  return future;
}

Scorer::Scorer(const Lexicon* lexicon, double lm_weight, double word_bonus, const Match* matches,
               int64_t num_matches, const uint32_t* symbols, const int64_t* offsets,
               int64_t num_tokens)
    : lexicon_(lexicon),
      weight_(lm_weight * std::log(10.0)),
      word_bonus_(word_bonus),
      symbols_(symbols, symbols + offsets[num_tokens]),
      offsets_(offsets, offsets + num_tokens + 1) {
  for (const Match* match = matches; match < matches + num_matches; ++match) {
    matches_.Add(Pair(match->parent, match->symbol), [&] { return *match; });
  }
}

Text Scorer::Empty() const {
  Text text{};
  text.match = kMatchedSpace;
  if (lexicon_) {
    text.history = lexicon_->words->After(kStart);
    text.stem = lexicon_->stems[0];
  }
  return text;
}

Text Scorer::Extended(const Text& before, int token) const {
  Text text = before;
  for (int64_t at = offsets_[token]; at < offsets_[token + 1]; ++at) Write(text, symbols_[at]);
  text.outlook = text.score + matches_[text.match].credit;
  if (lexicon_ && text.word_hash) text.outlook += weight_ * text.stem.ahead + word_bonus_;
  return text;
}

double Scorer::FinalScore(Text text) const {
  Write(text, kSpace);
  return text.score + (lexicon_ ? weight_ * lexicon_->words->Step(text.history, kEnd, kFloor) : 0);
}

void Scorer::Write(Text& text, uint32_t symbol) const {
  if (symbol == kSpace) {
    if (!text.word_hash) return;
    text.word_hash = 0;
    if (lexicon_) EndWord(text);
  } else {
    text.hash = Mix(text.hash, Pair(!text.word_hash, symbol));
    text.word_hash = Mix(text.word_hash, symbol) | 1;
    if (lexicon_) {
      if (text.stem_id != kNone) text.stem_id = lexicon_->stems.Find(Pair(text.stem_id, symbol));
      text.stem = text.stem_id != kNone ? lexicon_->stems[text.stem_id]
                                        : lexicon_->Extended(text.stem, symbol);
    }
  }
  if (matches_.size() > kMatchedSpace + 1) MatchHotwords(text, symbol);
}

void Scorer::MatchHotwords(Text& text, uint32_t symbol) const {
  uint32_t next;
  while ((next = matches_.Find(Pair(text.match, symbol))) == kNone && text.match) {
    text.match = matches_[text.match].fallback;
  }
  text.match = next == kNone ? 0 : next;
  text.score += matches_[text.match].reward;
}

void Scorer::EndWord(Text& text) const {
  const Ngrams& words = *lexicon_->words;
  const uint32_t word = text.stem.word;
  // Speech has no sentence markers, so a sentence ends wherever that makes the word likelier.
  History ended = text.history, afresh = words.After(kStart);
  const double with_break = words.Step(ended, kEnd, kFloor) + words.Step(afresh, word, kFloor);
  double log_prob = words.Step(text.history, word, kFloor);
  if (with_break > log_prob) {
    log_prob = with_break;
    text.history = afresh;
  }
  if (word == kUnknown) {
    log_prob += lexicon_->Extended(text.stem, kSpace).spelled - lexicon_->unknown_log_prob;
  }
  text.score += weight_ * log_prob + word_bonus_;
  text.stem = lexicon_->stems[text.stem_id = 0];
}

// `symbols` spells each of the words `ids` and then a space.
SONANT_EXPORT int64_t sonant_lexicon_new(const Ngrams* words, const Ngrams* spelling,
                                         double unknown_log_share, const uint32_t* symbols,
                                         const uint32_t* ids, const double* probs, int64_t count) {
  return Guarded([&] {
    auto lexicon = std::make_unique<Lexicon>();
    History empty = words->After(kNone);
    lexicon->words = words;
    lexicon->spelling = spelling;
    lexicon->unknown_log_prob = words->Step(empty, kUnknown, kFloor);
    Keyed<Stem>& stems = lexicon->stems;
    stems.Add(Pair(kNone, 0),
              [&] { return Stem{spelling->After(kStart), kUnknown, float(unknown_log_share), 0}; });
    std::vector<double> masses;
    for (int64_t n = 0; n < count; ++n, ++symbols) {
      uint32_t id = 0;
      for (; *symbols != kSpace; ++symbols) {
        const auto make = [&] { return lexicon->Extended(stems[id], *symbols); };
        id = stems.Add(Pair(id, *symbols), make).first;
        masses.resize(stems.size());
        masses[id] += probs[n];
      }
      stems[id].word = ids[n];
    }
    for (uint32_t id = 1; id < stems.size(); ++id) {
      stems[id].ahead = std::log10(masses[id] + std::pow(10.0, stems[id].spelled));
    }
    return lexicon.release();
  });
}

SONANT_EXPORT int64_t sonant_scorer_new(const Lexicon* lexicon, double lm_weight, double word_bonus,
                                        const Match* matches, int64_t num_matches,
                                        const uint32_t* symbols, const int64_t* offsets,
                                        int64_t num_tokens) {
  return Guarded([&] {
    return new Scorer(lexicon, lm_weight, word_bonus, matches, num_matches, symbols, offsets,
                      num_tokens);
  });
}

}  // namespace sonant
