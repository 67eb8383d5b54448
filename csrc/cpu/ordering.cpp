// Incremental aggregation (the idea of Rabbit Order, Arai et al. 2016): from the lowest degree up,
// each node joins, with all that joined it, the neighbouring group that gains most modularity.
// A depth-first walk of who joined whom gives the order.
#include "cpu/ordering.h"

#include <numeric>
#include <utility>
#include <vector>

#include "cpu/team.h"

namespace dfnets::cpu {
namespace {

struct Link {
  int32_t node;
  float weight;
};

class Groups {
 public:
  explicit Groups(const Csr& matrix)
      : matrix_(matrix),
        leader_(matrix.rows),
        last_member_(matrix.rows, kNone),
        previous_member_(matrix.rows, kNone),
        volume_(matrix.rows),
        weight_to_(matrix.rows),
        links_(matrix.rows),
        visited_(matrix.rows) {
    std::iota(leader_.begin(), leader_.end(), 0);
    for (int64_t node = 0; node < matrix.rows; ++node) volume_[node] = length(node);
  }

  float length(int64_t node) const {
    return static_cast<float>(matrix_.offsets[node + 1] - matrix_.offsets[node]);
  }

  // Each node is visited once, while it still leads its group.
  void visit(int32_t node) {
    visited_[node] = true;
    for (int64_t entry = matrix_.offsets[node]; entry < matrix_.offsets[node + 1]; ++entry) {
      count(node, {matrix_.columns[entry], 1});
    }
    for (int32_t member = last_member_[node]; member != kNone; member = previous_member_[member]) {
      for (const Link& link : links_[member]) count(node, link);
      links_[member] = std::vector<Link>();
    }
    int32_t best = kNone;
    float best_gain = 0;
    const float share = volume_[node] / static_cast<float>(matrix_.entries);
    for (Link& link : touched_) {
      link.weight = std::exchange(weight_to_[link.node], 0.0f);
      const float gain = link.weight - share * volume_[link.node];
      if (gain > best_gain) best = link.node, best_gain = gain;
    }
    if (best != kNone) {
      leader_[node] = best;
      volume_[best] += volume_[node];
      previous_member_[node] = std::exchange(last_member_[best], node);
      if (!visited_[best]) links_[node] = touched_;
    }
    touched_.clear();
  }

  void walk(int32_t* order) const {
    std::vector<int32_t> pending;
    for (int32_t root = 0; root < matrix_.rows; ++root) {
      if (leader_[root] == root) pending.push_back(root);
      while (!pending.empty()) {
        const int32_t node = *order++ = pending.back();
        pending.pop_back();
        for (int32_t m = last_member_[node]; m != kNone; m = previous_member_[m]) {
          pending.push_back(m);
        }
      }
    }
  }

 private:
  void count(int32_t node, Link link) {
    int32_t group = link.node;
    while (leader_[group] != group) group = leader_[group] = leader_[leader_[group]];
    if (group == node) return;
    if (weight_to_[group] == 0) touched_.push_back({group, 0});
    weight_to_[group] += link.weight;
  }

  const Csr& matrix_;
  std::vector<int32_t> leader_, last_member_, previous_member_;
  std::vector<float> volume_, weight_to_;
  std::vector<std::vector<Link>> links_;  // of a group, until its leader's visit
  std::vector<bool> visited_;
  std::vector<Link> touched_;
};

}  // namespace

void community_order(const Csr& matrix, const Kernels& kernels, int32_t* order) {
  run_checked(kernels, matrix, matrix.rows, nullptr, 1, [](Team) {});
  Groups groups(matrix);
  std::iota(order, order + matrix.rows, 0);
  std::stable_sort(order, order + matrix.rows,
                   [&](int32_t a, int32_t b) { return groups.length(a) < groups.length(b); });
  for (int64_t i = 0; i < matrix.rows; ++i) groups.visit(order[i]);
  groups.walk(order);
}

}  // namespace dfnets::cpu
