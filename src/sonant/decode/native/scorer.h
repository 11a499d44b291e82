// What a language model and hotwords add to the score of a text, as it is written symbol by symbol.
// `scorer.py` has the same in Python.
#pragma once

#include "ngrams.h"

namespace sonant {

// Symbols are the words of the spelling model, in which a word is a sentence.
constexpr uint32_t kSpace = kEnd;

inline double LogAdd(double a, double b) {
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// The start of a word. Its logarithms are to base 10.
struct Stem {
  History letters;
  uint32_t word;  // The word that it spells, or kUnknown.
  float spelled;  // Of an unknown word starting so.
  float ahead;    // Of any word starting so, out of context.
};

// A trie of the language model's words. See `lexicon.py`.
struct Lexicon : Object {
  const Ngrams* words;
  const Ngrams* spelling;
  double unknown_log_prob;  // Of <unk>, out of context.
  Keyed<Stem> stems;        // By parent and symbol. The root is 0.

  // `stem` and one more symbol, as the start of an unknown word.
  Stem Extended(Stem stem, uint32_t symbol) const;
};

// A state of the hotword automaton. See `hotwords.py`.
struct Match {
  uint32_t parent, symbol, fallback;
  float credit, reward;
};

struct Text {
  uint64_t hash;       // Of all of it, without a last space.
  uint64_t word_hash;  // Of the unfinished word, or 0 between words.
  double score;        // Of finished words and hotwords.
  double outlook;      // That, and an estimate for what is unfinished.
  History history;
  Stem stem;
  uint32_t stem_id;  // kNone once no known word starts so.
  uint32_t match;

  // Texts for which this is equal gain the same from whatever follows.
  uint64_t Future() const;
};

class Scorer : public Object {
 public:
  // `lexicon` may be null. Token n writes `symbols[offsets[n]]` up to `symbols[offsets[n + 1]]`.
  Scorer(const Lexicon* lexicon, double lm_weight, double word_bonus, const Match* matches,
         int64_t num_matches, const uint32_t* symbols, const int64_t* offsets, int64_t num_tokens);

  int num_tokens() const { return offsets_.size() - 1; }
  Text Empty() const;
  Text Extended(const Text& before, int token) const;
  double FinalScore(Text text) const;

 private:
  void Write(Text& text, uint32_t symbol) const;
  void MatchHotwords(Text& text, uint32_t symbol) const;
  void EndWord(Text& text) const;

  const Lexicon* lexicon_;
  double weight_, word_bonus_;
  Keyed<Match> matches_;
  std::vector<uint32_t> symbols_;
  std::vector<int64_t> offsets_;
};

}  // namespace sonant
