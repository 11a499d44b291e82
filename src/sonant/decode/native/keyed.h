// A hash map whose entries are numbered in order of arrival, so that a number can stand for a key.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

namespace sonant {

constexpr uint32_t kNone = UINT32_MAX;

inline uint64_t Pair(uint32_t first, uint32_t second) { return uint64_t{first} << 32 | second; }

// Folds `value` into a running hash.
inline uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ hash >> 29 ^ value) * 0x9E3779B97F4A7C15 + 1;
  return (hash ^ hash >> 32) * 0xD6E8FEB86659FD93;
}

template <typename Value>
class Keyed {
 public:
  uint32_t size() const { return entries_.size(); }
  Value& operator[](uint32_t id) { return entries_[id].value; }
  const Value& operator[](uint32_t id) const { return entries_[id].value; }

  // The number of `key`, or kNone.
  uint32_t Find(uint64_t key) const { return slots_[SlotOf(key)]; }

  // The number of `key`, and whether it is new. If so, its value is `make()`.
  template <typename Make>
  std::pair<uint32_t, bool> Add(uint64_t key, Make make) {
    uint32_t& slot = slots_[SlotOf(key)];
    if (slot != kNone) return {slot, false};
    if (size() == kNone) throw std::length_error("too many entries");
    entries_.emplace_back(key, make);
    slot = size() - 1;
    if (2 * entries_.size() > slots_.size()) Grow();
    return {size() - 1, true};
  }

  void Clear() {
    entries_.clear();
    std::fill(slots_.begin(), slots_.end(), kNone);
  }

 private:
  struct Entry {
    template <typename Make>
    Entry(uint64_t key, Make& make) : key(key), value(make()) {}

    uint64_t key;
    Value value;
  };

  size_t SlotOf(uint64_t key) const {
    size_t slot = (key ^ key >> 29) * 0x9E3779B97F4A7C15 >> shift_;
    while (slots_[slot] != kNone && entries_[slots_[slot]].key != key) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  void Grow() {
    slots_.assign(2 * slots_.size(), kNone);
    --shift_;
    for (uint32_t id = 0; id < size(); ++id) slots_[SlotOf(entries_[id].key)] = id;
  }

  std::vector<Entry> entries_;
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(16, kNone);
  int shift_ = 60;
};

}  // namespace sonant
