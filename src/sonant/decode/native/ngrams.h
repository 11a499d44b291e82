// The n-grams of a back-off language model. `ngram_tables.py` has the same in Python.
#pragma once

#include <array>
#include <cmath>
#include <string>
#include <string_view>

#include "keyed.h"
#include "object.h"

namespace sonant {

constexpr int kMaxOrder = 8;
constexpr uint32_t kUnknown = 0, kStart = 1, kEnd = 2;

// Item n is the number of the n-gram that the last n + 1 words make, or kNone.
using History = std::array<uint32_t, kMaxOrder - 1>;

class Ngrams : public Object {
 public:
  explicit Ngrams(int order);

  // Takes one line of an ARPA section, unless it is not an n-gram of known words.
  bool Add(int order, std::string_view line);

  // log10 P(word | history), with no term below `floor`. The history then takes the word in.
  double Step(History& history, uint32_t word, float floor) const;

  // The history that is just `word`, or is empty for kNone.
  History After(uint32_t word) const;

  // In order of id, each followed by a line feed.
  const std::string& words() const { return words_; }

 private:
  struct Weights {
    float log_prob = NAN;  // So it stays for a context that is not listed itself.
    float backoff = 0;
  };

  uint32_t AddWord(std::string_view word);

  // A word is keyed by its hash, and a longer n-gram by its context's number and its last word's.
  std::vector<Keyed<Weights>> levels_;
  std::string words_;
};

}  // namespace sonant
