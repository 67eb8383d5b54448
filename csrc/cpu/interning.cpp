// A lookup misses the cache twice, in the table and at the stored text. Texts are therefore taken
// in batches, and both places are prefetched for a whole batch before any is compared. All threads
// look a block up; then one adds what was new, which fixes the order of the codes.
#include "cpu/interning.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "cpu/team.h"

namespace dfnets::cpu {
namespace {

constexpr int64_t kBatch = 256, kBlock = 1 << 14, kAhead = 32;
constexpr int32_t kUnknown = -1;

uint64_t mix(uint64_t value) {
  value *= 0x9e3779b97f4a7c15u;
  return value ^ (value >> 32);
}

template <typename Word>
uint64_t load(const char* bytes) {
  Word word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

uint32_t hash_of(std::string_view text, uint64_t seed) {
  const char* bytes = text.data();
  const size_t size = text.size();
  uint64_t hash = mix(seed ^ size);
  if (size >= 8) {
    for (size_t at = 0; at + 8 < size; at += 8) hash = mix(hash ^ load<uint64_t>(bytes + at));
    hash ^= load<uint64_t>(bytes + size - 8);
  } else if (size >= 4) {
    hash ^= load<uint32_t>(bytes) << 32 | load<uint32_t>(bytes + size - 4);
  } else {
    for (size_t at = 0; at < size; ++at) hash ^= load<uint8_t>(bytes + at) << 8 * at;
  }
  return static_cast<uint32_t>(mix(mix(hash)));
}

bool same(const char* a, const char* b, size_t size) {
  if (size < 8 || size > 16) return std::equal(a, a + size, b);
  const auto differ = [&](size_t at) { return load<uint64_t>(a + at) ^ load<uint64_t>(b + at); };
  return (differ(0) | differ(size - 8)) == 0;
}

std::string_view text_at(const Texts& texts, int64_t i) {
  return {texts.bytes + texts.offsets[i],
          static_cast<size_t>(texts.offsets[i + 1] - texts.offsets[i])};
}

Texts slice(const Texts& texts, int64_t begin, int64_t most) {
  return {texts.offsets + begin, texts.bytes, std::min(most, texts.count - begin)};
}

// Touching fresh memory costs more than the lookups, so a table grows fast while it is small.
size_t growth(size_t size) { return size < (size_t{1} << 22) ? 4 : 2; }

size_t record_words(size_t text_size) { return 2 + (text_size + 3) / 4; }

}  // namespace

// The first slot from `at` on that is empty or has this hash.
inline size_t Dictionary::probe(uint32_t hash, size_t at) const {
  while (slots_[at].hash != hash && slots_[at].record) at = (at + 1) & mask();
  return at;
}

inline int32_t Dictionary::code_if_equal(uint32_t record, std::string_view text) const {
  const uint32_t* fields = records_.data() + record;
  const bool equal = record && fields[1] == text.size() &&
                     same(text.data(), reinterpret_cast<const char*>(fields + 2), text.size());
  return equal ? static_cast<int32_t>(fields[0]) : kUnknown;
}

// Tries only the first text of the same hash, and leaves the others to find_or_add.
void Dictionary::look_up(const Texts& batch, uint32_t* hashes, int32_t* codes) const {
  uint32_t records[kBatch];
  for (int64_t i = 0; i < batch.count; ++i) {
    hashes[i] = hash_of(text_at(batch, i), seed_);
    __builtin_prefetch(&slots_[hashes[i] & mask()]);
  }
  for (int64_t i = 0; i < batch.count; ++i) {
    records[i] = slots_[probe(hashes[i], hashes[i] & mask())].record;
    __builtin_prefetch(records_.data() + records[i]);
    __builtin_prefetch(records_.data() + std::min(records[i] + size_t{5}, records_.size()));
  }
  for (int64_t i = 0; i < batch.count; ++i) codes[i] = code_if_equal(records[i], text_at(batch, i));
}

int32_t Dictionary::find_or_add(std::string_view text, uint32_t hash) {
  size_t at = probe(hash, hash & mask());
  for (; slots_[at].record; at = probe(hash, (at + 1) & mask())) {
    if (const int32_t code = code_if_equal(slots_[at].record, text); code != kUnknown) return code;
  }
  const size_t start = records_.size(), end = start + record_words(text.size());
  if (end > UINT32_MAX || text.size() > UINT32_MAX) {
    throw std::length_error("the distinct ids take more than 16 GiB; number the nodes instead");
  }
  if (end > records_.capacity()) records_.reserve(growth(end) * end);
  records_.resize(end);
  records_[start] = static_cast<uint32_t>(size_);
  records_[start + 1] = static_cast<uint32_t>(text.size());
  std::copy(text.begin(), text.end(), reinterpret_cast<char*>(records_.data() + start + 2));
  slots_[at] = {hash, static_cast<uint32_t>(start)};
  text_bytes_ += text.size();
  if (3 * static_cast<size_t>(size_) > slots_.size()) grow();
  return static_cast<int32_t>(size_++);
}

void Dictionary::grow() {
  HugeVector<Slot> old(growth(slots_.size()) * slots_.size());
  old.swap(slots_);
  for (const Slot& slot : old) {
    if (!slot.record) continue;
    size_t at = slot.hash & mask();
    while (slots_[at].record) at = (at + 1) & mask();
    slots_[at] = slot;
  }
}

void Dictionary::add(const Texts& texts, int32_t* codes, int threads) {
  std::vector<uint32_t> hashes(std::min(kBlock, texts.count));
  for (int64_t begin = 0; begin < texts.count; begin += kBlock) {
    const Texts block = slice(texts, begin, kBlock);
    int32_t* found = codes + begin;
    run_team(block.count > 2 * kBatch ? threads : 1, [&](const Team team) {
      const Range own = team.share(block.count);
      for (int64_t i = own.begin; i < own.end; i += kBatch) {
        look_up(slice(block, i, std::min(kBatch, own.end - i)), hashes.data() + i, found + i);
      }
    });
    for (int64_t i = 0; i < block.count; ++i) {
      if (found[i] != kUnknown) continue;
      __builtin_prefetch(&slots_[hashes[std::min(i + kAhead, block.count - 1)] & mask()]);
      found[i] = find_or_add(text_at(block, i), hashes[i]);
    }
  }
}

void Dictionary::write_texts(int64_t* offsets, char* bytes) const {
  *offsets = 0;
  for (size_t at = 1; at < records_.size(); at += record_words(records_[at + 1]), ++offsets) {
    const char* text = reinterpret_cast<const char*>(records_.data() + at + 2);
    offsets[1] = std::copy_n(text, records_[at + 1], bytes + *offsets) - bytes;
  }
}

}  // namespace dfnets::cpu
