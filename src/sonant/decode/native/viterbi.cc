// The Viterbi recursion of forced alignment, within a band. `viterbi.py` describes the graph.

#include <algorithm>
#include <cstdint>
#include <limits>

#include "object.h"

namespace {
constexpr int kArcs = 4;
constexpr double kNever = std::numeric_limits<double>::infinity();
}  // namespace

// Takes `totals`, the least cost of each state, through some frames. Frame t may use the states
// from `lows[t + 1]` up to `highs[t + 1]`, and neither bound ever falls. `totals` is infinite
// outside the band of the frame before. `sources[t][s - lows[t + 1]]` gets the state that s is
// reached from.
SONANT_EXPORT void sonant_viterbi(int64_t num_frames, int64_t num_columns, int64_t width,
                                  const float* costs, const int32_t* lows, const int32_t* highs,
                                  const int32_t* columns, const float* arcs, const double* leave,
                                  const double* enter, double* totals, int32_t* sources) {
  for (int64_t t = 0; t < num_frames; ++t, costs += num_columns, sources += width) {
    const int32_t low = lows[t + 1];
    double earlier[kArcs] = {kNever, kNever, kNever, kNever}, leap = kNever;
    int32_t leap_source = 0;
    for (int32_t s = lows[t]; s < highs[t + 1]; ++s) {
      std::copy_backward(earlier, earlier + kArcs - 1, earlier + kArcs);
      earlier[0] = totals[s];
      double best = kNever;
      int32_t source = s;
      for (int back = 0; back < kArcs; ++back) {
        const double total = earlier[back] + arcs[int64_t{s} * kArcs + back];
        source = total < best ? s - back : source;
        best = std::min(best, total);
      }
      if (leap + enter[s] < best) best = leap + enter[s], source = leap_source;
      if (earlier[0] + leave[s] < leap) leap = earlier[0] + leave[s], leap_source = s;
      totals[s] = s < low ? kNever : best + costs[columns[s]];
      if (s >= low) sources[s - low] = source;
    }
  }
}
