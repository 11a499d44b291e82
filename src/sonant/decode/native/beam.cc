// CTC prefix beam search, a frame at a time. `beam_python.py` has the same in Python.

#include <deque>

#include "scorer.h"

namespace sonant {
namespace {

// See `Pruning` in `beam_python.py`.
struct Pruning {
  int64_t beam;
  double margin;
  int64_t max_tokens, settle_frames;
  double reach;
};

struct TimedToken {
  int32_t token, start, end;
  float peak;
};

// The likeliest single path to a prefix, which gives its times.
struct Path {
  double log_prob;
  TimedToken last;      // The run of frames that it is in, which may be of blanks.
  int64_t before;  // The link of the token before that, or -1.
  int32_t origin;  // Its place in the beam when that last settled.
};

// All paths that write one text and are now on one token.
struct Prefix {
  Text text;
  double log_prob;
  Path path;

  double Rank() const { return log_prob + text.outlook; }

  void Merge(double more, const Path& other) {
    log_prob = LogAdd(log_prob, more);
    if (other.log_prob > path.log_prob) path = other;
  }
};

// Sorts best first, and equals in order of id.
struct Ranked {
  double score;
  uint32_t id;

  bool operator<(const Ranked& other) const {
    return score != other.score ? score > other.score : id < other.id;
  }
};

class Search : public Object {
 public:
  Search(const Scorer* scorer, int blank, Pruning pruning)
      : scorer_(*scorer), blank_(blank), pruning_(pruning) {
    beam_.push_back({scorer->Empty(), 0, {0, {blank, 0, 0, 0}, -1, 0}});
  }

  void Push(const float* log_probs, int64_t num_frames) {
    for (int64_t n = 0; n < num_frames; ++n) {
      ChooseTokens(log_probs + n * scorer_.num_tokens());
      Extend();
      Prune();
      if (++frame_ % pruning_.settle_frames == 0) Settle();
    }
  }

  // Ranks the distinct texts as if the audio ended here, and returns how many there are.
  int64_t Finish() {
    candidates_.Clear();
    for (Prefix prefix : beam_) {
      prefix.text.outlook = scorer_.FinalScore(prefix.text);
      const auto [id, is_new] = candidates_.Add(prefix.text.hash, [&] { return prefix; });
      if (!is_new) candidates_[id].Merge(prefix.log_prob, prefix.path);
    }
    RankCandidates(INFINITY);
    return ranked_.size();
  }

  // The tokens of the text in that `place`, valid until the next call.
  const std::vector<TimedToken>& Result(int64_t place, double* score) {
    const Path& path = candidates_[ranked_[place].id].path;
    *score = ranked_[place].score;
    result_ = settled_;
    Trace(path.before, NextLink(), result_);
    if (path.last.token != blank_) result_.push_back(path.last);
    return result_;
  }

 private:
  struct Link {
    TimedToken token;
    int64_t before;
  };

  void ChooseTokens(const float* row) {
    const double floor = *std::max_element(row, row + scorer_.num_tokens()) - pruning_.margin;
    tokens_.clear();
    for (int token = 0; token < scorer_.num_tokens(); ++token) {
      if (row[token] >= floor) tokens_.push_back({row[token], uint32_t(token)});
    }
    const size_t count = std::min<size_t>(tokens_.size(), pruning_.max_tokens);
    std::partial_sort(tokens_.begin(), tokens_.begin() + count, tokens_.end());
    tokens_.resize(count);
  }

  void Extend() {
    double floor = beam_.front().Rank() - pruning_.margin;
    if (int64_t(beam_.size()) == pruning_.beam) {
      floor = std::min(beam_.back().Rank(), beam_.front().Rank() - pruning_.reach);
    }
    candidates_.Clear();
    for (const Prefix& prefix : beam_) {
      const TimedToken& last = prefix.path.last;
      int64_t closed = last.token == blank_ ? prefix.path.before : NextLink();
      for (const auto& [log_prob, id] : tokens_) {
        if (prefix.Rank() + (log_prob - tokens_[0].score) < floor) break;
        const int token = id;
        Path path = prefix.path;
        path.log_prob += log_prob;
        if (token == last.token) {
          path.last = {token, last.start, frame_ + 1, std::max<float>(last.peak, log_prob)};
        } else {
          if (closed == NextLink()) links_.push_back({last, prefix.path.before});
          path.last = {token, frame_, frame_ + 1, float(log_prob)};
          path.before = closed;
        }
        if (token == last.token || token == blank_) {
          Offer(prefix.text, prefix.log_prob + log_prob, path);
        } else {
          Offer(scorer_.Extended(prefix.text, token), prefix.log_prob + log_prob, path);
        }
      }
    }
  }

  void Offer(const Text& text, double log_prob, const Path& path) {
    const uint64_t key = Mix(text.hash, Pair(!text.word_hash, path.last.token));
    const auto [id, is_new] = candidates_.Add(key, [&] { return Prefix{text, log_prob, path}; });
    if (!is_new) candidates_[id].Merge(log_prob, path);
  }

  void RankCandidates(double margin) {
    ranked_.resize(candidates_.size());
    for (uint32_t id = 0; id < ranked_.size(); ++id) ranked_[id] = {candidates_[id].Rank(), id};
    const double floor = std::min_element(ranked_.begin(), ranked_.end())->score - margin;
    const auto too_low = [&](const Ranked& each) { return each.score < floor; };
    ranked_.erase(std::remove_if(ranked_.begin(), ranked_.end(), too_low), ranked_.end());
    std::sort(ranked_.begin(), ranked_.end());
  }

  // A prefix with the same future as a better one is of use only as a runner-up. Left alone, such
  // variants of old words would fill the beam, so they get half of it.
  void Prune() {
    RankCandidates(pruning_.margin);
    beam_.clear();
    futures_.Clear();
    int64_t spare = pruning_.beam / 2;
    for (const Ranked& each : ranked_) {
      if (int64_t(beam_.size()) == pruning_.beam) break;
      const Prefix& prefix = candidates_[each.id];
      const uint64_t future = Mix(prefix.text.Future(), prefix.path.last.token);
      if (futures_.Add(future, [] { return true; }).second || spare-- > 0) beam_.push_back(prefix);
    }
  }

  // Keeps the prefixes that agreed with the best one at the last call. All links older than that
  // are then either on their one path or dead.
  void Settle() {
    const Path best = beam_[0].path;
    const auto disagrees = [&](const Prefix& prefix) { return prefix.path.origin != best.origin; };
    beam_.erase(std::remove_if(beam_.begin(), beam_.end(), disagrees), beam_.end());
    for (size_t place = 0; place < beam_.size(); ++place) beam_[place].path.origin = place;
    Trace(best.before, recent_link_, settled_);
    links_.erase(links_.begin(), links_.begin() + (recent_link_ - first_link_));
    first_link_ = recent_link_;
    recent_link_ = NextLink();
  }

  // Appends, in order of time, the unsettled tokens that lead to `link` and come before link `end`.
  void Trace(int64_t link, int64_t end, std::vector<TimedToken>& tokens) const {
    const size_t start = tokens.size();
    for (; link >= first_link_; link = links_[link - first_link_].before) {
      if (link < end) tokens.push_back(links_[link - first_link_].token);
    }
    std::reverse(tokens.begin() + start, tokens.end());
  }

  int64_t NextLink() const { return first_link_ + links_.size(); }

  const Scorer& scorer_;
  const int blank_;
  const Pruning pruning_;
  int32_t frame_ = 0;
  std::vector<Prefix> beam_;  // Best first.
  std::vector<TimedToken> settled_;
  std::deque<Link> links_;  // Numbered from `first_link_`.
  int64_t first_link_ = 0, recent_link_ = 0;

  // Scratch space.
  std::vector<Ranked> tokens_, ranked_;
  Keyed<Prefix> candidates_;
  Keyed<bool> futures_;
  std::vector<TimedToken> result_;
};

}  // namespace

SONANT_EXPORT int64_t sonant_search_new(const Scorer* scorer, int64_t blank, int64_t beam,
                                        double margin, int64_t max_tokens, int64_t settle_frames,
                                        double reach) {
  const Pruning pruning{beam, margin, max_tokens, settle_frames, reach};
  return Guarded([&] { return new Search(scorer, blank, pruning); });
}

// Each row needs a finite maximum, and no NaN.
SONANT_EXPORT int64_t sonant_search_push(Object* search, const float* log_probs,
                                         int64_t num_frames) {
  return Guarded([&] {
    static_cast<Search*>(search)->Push(log_probs, num_frames);
    return 0;
  });
}

SONANT_EXPORT int64_t sonant_search_finish(Object* search) {
  return Guarded([&] { return static_cast<Search*>(search)->Finish(); });
}

// Returns the size of `*tokens` in bytes.
SONANT_EXPORT int64_t sonant_search_result(Object* search, int64_t place, double* score,
                                           const void** tokens) {
  return Guarded([&] {
    const auto& result = static_cast<Search*>(search)->Result(place, score);
    *tokens = result.data();
    return result.size() * sizeof(TimedToken);
  });
}

}  // namespace sonant
