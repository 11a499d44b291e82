#include "ngrams.h"

#include <cstring>

namespace sonant {
namespace {

constexpr double kLargest = 1e30;

bool IsSpace(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

// Takes the first field off `line`. It is empty at the end.
std::string_view TakeField(std::string_view& line) {
  const auto start = std::find_if_not(line.begin(), line.end(), IsSpace);
  const auto end = std::find_if(start, line.end(), IsSpace);
  const std::string_view field = line.substr(start - line.begin(), end - start);
  line.remove_prefix(end - line.begin());
  return field;
}

// NaN unless `text` is a decimal number or minus infinity. strtod would follow the locale, and not
// every standard library has from_chars for floats.
double ToNumber(std::string_view text) {
  if (text == "-inf" || text == "-Inf" || text == "-Infinity") return -INFINITY;
  size_t at = 0;
  const auto take = [&](char c) { return at < text.size() && text[at] == c && ++at; };
  const auto sign = [&] { return take('+') || !take('-') ? 1 : -1; };
  const auto digits = [&](double& value) {
    const size_t start = at;
    for (; at < text.size() && text[at] >= '0' && text[at] <= '9'; ++at) {
      value = 10 * value + (text[at] - '0');
    }
    return double(at - start);
  };
  double value = 0, exponent = 0;
  const int value_sign = sign();
  const double whole = digits(value), decimals = take('.') ? digits(value) : 0;
  if (take('e') || take('E')) {
    const int exponent_sign = sign();
    if (!digits(exponent)) return NAN;
    exponent *= exponent_sign;
  }
  if (value) value /= std::pow(10.0, decimals - exponent);
  return whole + decimals && at == text.size() && value < kLargest ? value_sign * value : NAN;
}

uint64_t Hash(std::string_view word) {
  uint64_t hash = word.size();
  for (size_t at = 0; at < word.size(); at += 4) {
    uint32_t bytes = 0;
    std::memcpy(&bytes, word.data() + at, std::min<size_t>(4, word.size() - at));
    hash = Mix(Mix(hash, 0), bytes);
  }
  return hash;
}

}  // namespace

Ngrams::Ngrams(int order) : levels_(order) {
  for (const char* marker : {"<unk>", "<s>", "</s>"}) AddWord(marker);
}

uint32_t Ngrams::AddWord(std::string_view word) {
  const auto [id, is_new] = levels_[0].Add(Hash(word), [] { return Weights{}; });
  if (is_new) words_.append(word).push_back('\n');
  return id;
}

bool Ngrams::Add(int order, std::string_view line) {
  const double log_prob = ToNumber(TakeField(line));
  std::array<std::string_view, kMaxOrder> words;
  for (int n = 0; n < order; ++n) words[n] = TakeField(line);
  const std::string_view last = TakeField(line);
  const double backoff = last.empty() ? 0 : ToNumber(last);
  if (!(log_prob <= 0) || std::isnan(backoff)) return false;
  if (words[order - 1].empty() || !TakeField(line).empty()) return false;

  uint32_t id = kNone;
  for (int n = 0; n < order; ++n) {
    const uint32_t word = order == 1 ? AddWord(words[n]) : levels_[0].Find(Hash(words[n]));
    if (word == kNone) return false;
    id = n == 0 ? word : levels_[n].Add(Pair(id, word), [] { return Weights{}; }).first;
  }
  // Of a repeated n-gram the first counts, as in KenLM.
  Weights& weights = levels_[order - 1][id];
  if (std::isnan(weights.log_prob)) weights = {float(log_prob), float(backoff)};
  return true;
}

double Ngrams::Step(History& history, uint32_t word, float floor) const {
  const History before = std::exchange(history, After(word));
  double log_prob = std::max(levels_[0][word].log_prob, floor);
  for (size_t n = 1; n < levels_.size(); ++n) {
    if (before[n - 1] == kNone) continue;
    const uint32_t id = levels_[n].Find(Pair(before[n - 1], word));
    if (id != kNone && !std::isnan(levels_[n][id].log_prob)) {
      log_prob = std::max(levels_[n][id].log_prob, floor);
    } else {
      log_prob += std::max(levels_[n - 1][before[n - 1]].backoff, floor);
    }
    if (n + 1 < levels_.size()) history[n] = id;
  }
  return log_prob;
}

History Ngrams::After(uint32_t word) const {
  History history;
  history.fill(kNone);
  if (levels_.size() > 1) history[0] = word;
  return history;
}

SONANT_EXPORT int64_t sonant_free(Object* object) {
  delete object;
  return 0;
}

SONANT_EXPORT int64_t sonant_ngrams_new(int64_t order) {
  return Guarded([&] { return new Ngrams(order); });
}

// Adds lines from `*at` on, and leaves it at the first that is neither blank nor an n-gram.
// Returns how many were n-grams.
SONANT_EXPORT int64_t sonant_ngrams_add(Ngrams* ngrams, int64_t order, const char* text,
                                        int64_t size, int64_t* at) {
  return Guarded([&] {
    int64_t count = 0;
    while (*at < size) {
      std::string_view line(text + *at, size - *at);
      line = line.substr(0, line.find('\n'));
      if (!std::all_of(line.begin(), line.end(), IsSpace)) {
        if (!ngrams->Add(order, line)) break;
        ++count;
      }
      *at = std::min<int64_t>(*at + line.size() + 1, size);
    }
    return count;
  });
}

SONANT_EXPORT int64_t sonant_ngrams_words(const Ngrams* ngrams, const char** words) {
  *words = ngrams->words().data();
  return ngrams->words().size();
}

// Scores `words` as a sentence that has begun or, unless `in_context`, each on its own.
SONANT_EXPORT int64_t sonant_ngrams_score(const Ngrams* ngrams, const uint32_t* words,
                                          int64_t count, int64_t in_context, double* log_probs) {
  History history = ngrams->After(kStart);
  for (int64_t n = 0; n < count; ++n) {
    if (!in_context) history = ngrams->After(kNone);
    log_probs[n] = ngrams->Step(history, words[n], -INFINITY);
  }
  return 0;
}

}  // namespace sonant
