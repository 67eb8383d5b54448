// Numbers equal texts alike, in the order of their first appearance.
#pragma once

#include <cstdint>
#include <string_view>

#include "cpu/memory.h"

namespace dfnets::cpu {

// Arrow's layout: text i is bytes[offsets[i], offsets[i + 1]).
struct Texts {
  const int64_t* offsets;
  const char* bytes;
  int64_t count;
};

class Dictionary {
 public:
  explicit Dictionary(uint64_t seed) : seed_(seed) {}

  // Writes a code for each text. New texts get the next free codes.
  void add(const Texts& texts, int32_t* codes, int threads);

  int64_t size() const { return size_; }
  int64_t text_bytes() const { return text_bytes_; }

  // The text of each code, into size() + 1 offsets and text_bytes() bytes.
  void write_texts(int64_t* offsets, char* bytes) const;

 private:
  struct Slot {
    uint32_t hash;
    uint32_t record;  // 0 in an empty slot
  };

  size_t mask() const { return slots_.size() - 1; }
  size_t probe(uint32_t hash, size_t at) const;
  int32_t code_if_equal(uint32_t record, std::string_view text) const;
  void look_up(const Texts& batch, uint32_t* hashes, int32_t* codes) const;
  int32_t find_or_add(std::string_view text, uint32_t hash);
  void grow();

  const uint64_t seed_;
  HugeVector<Slot> slots_ = HugeVector<Slot>(64);
  HugeVector<uint32_t> records_ = {0};  // each is a code, a length and the padded text
  int64_t size_ = 0, text_bytes_ = 0;
};

}  // namespace dfnets::cpu
