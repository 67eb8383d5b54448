// Incremental aggregation (the idea of Rabbit Order, Arai et al. 2016): from the lowest degree up,
// each node joins, with all that joined it, the neighbouring group that gains most modularity.
// A depth-first walk of who joined whom gives the order. On a large graph nearly every access
// misses the cache, so a node's fields lie together, and are prefetched.
#include "cpu/ordering.h"

#include <numeric>
#include <utility>
#include <vector>

#include "cpu/memory.h"
#include "cpu/team.h"

namespace dfnets::cpu {
namespace {

struct Link {
  int32_t node;
  float weight;
};

struct Node {
  int32_t leader;
  float volume;
  float weight_to = 0;  // from the group that is being visited
  int32_t last_member = kNone;
};

struct Member {
  std::vector<Link> links;  // of its group, until its leader's visit
  int32_t previous = kNone;
};

class Groups {
 public:
  explicit Groups(const Csr& matrix)
      : matrix_(matrix), members_(matrix.rows), visited_(matrix.rows) {
    nodes_.reserve(matrix.rows);
    for (int32_t node = 0; node < matrix.rows; ++node) nodes_.push_back({node, length(node)});
  }

  float length(int64_t node) const {
    return static_cast<float>(matrix_.offsets[node + 1] - matrix_.offsets[node]);
  }

  // For the next three visits, each a step further along: its row's place, the row, its neighbours.
  void prepare(const int32_t* next) const {
    __builtin_prefetch(matrix_.offsets + next[2]);
    __builtin_prefetch(&nodes_[next[2]]);
    __builtin_prefetch(matrix_.columns + matrix_.offsets[next[1]]);
    if (const int32_t member = nodes_[next[1]].last_member; member != kNone) {
      __builtin_prefetch(&members_[member]);
    }
    const int64_t begin = matrix_.offsets[next[0]];
    for (int64_t entry = begin; entry < std::min(begin + kAhead, matrix_.offsets[next[0] + 1]);
         ++entry) {
      __builtin_prefetch(&nodes_[matrix_.columns[entry]]);
    }
  }

  // Each node is visited once, while it still leads its group.
  void visit(int32_t node) {
    visited_[node] = true;
    const int32_t* row = matrix_.columns + matrix_.offsets[node];
    count(node, matrix_.offsets[node + 1] - matrix_.offsets[node],
          [&](int64_t i) { return Link{row[i], 1}; });
    for (int32_t m = nodes_[node].last_member; m != kNone; m = members_[m].previous) {
      const std::vector<Link> links = std::move(members_[m].links);
      count(node, links.size(), [&](int64_t i) { return links[i]; });
    }
    int32_t best = kNone;
    float best_gain = 0;
    const float share = nodes_[node].volume / static_cast<float>(matrix_.entries);
    for (Link& link : touched_) {
      link.weight = std::exchange(nodes_[link.node].weight_to, 0.0f);
      const float gain = link.weight - share * nodes_[link.node].volume;
      if (gain > best_gain) best = link.node, best_gain = gain;
    }
    if (best != kNone) {
      nodes_[node].leader = best;
      nodes_[best].volume += nodes_[node].volume;
      members_[node].previous = std::exchange(nodes_[best].last_member, node);
      if (!visited_[best]) members_[node].links = touched_;
    }
    touched_.clear();
  }

  void walk(int32_t* order) const {
    std::vector<int32_t> pending;
    for (int32_t root = 0; root < matrix_.rows; ++root) {
      if (nodes_[root].leader == root) pending.push_back(root);
      while (!pending.empty()) {
        const int32_t node = *order++ = pending.back();
        pending.pop_back();
        for (int32_t m = nodes_[node].last_member; m != kNone; m = members_[m].previous) {
          pending.push_back(m);
        }
      }
    }
  }

 private:
  static constexpr int64_t kAhead = 16;

  template <typename LinkAt>
  void count(int32_t node, int64_t size, LinkAt link_at) {
    for (int64_t i = -kAhead; i < size; ++i) {
      if (i + kAhead < size) __builtin_prefetch(&nodes_[link_at(i + kAhead).node]);
      if (const int64_t soon = i + kAhead / 2; soon >= 0 && soon < size) {
        __builtin_prefetch(&nodes_[nodes_[link_at(soon).node].leader]);
      }
      if (i < 0) continue;
      const Link link = link_at(i);
      int32_t group = link.node;
      while (nodes_[group].leader != group) {
        group = nodes_[group].leader = nodes_[nodes_[group].leader].leader;
      }
      if (group == node) continue;
      if (nodes_[group].weight_to == 0) touched_.push_back({group, 0});
      nodes_[group].weight_to += link.weight;
    }
  }

  const Csr& matrix_;
  HugeVector<Node> nodes_;
  HugeVector<Member> members_;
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
  for (int64_t i = 0; i < matrix.rows; ++i) {
    if (i + 3 < matrix.rows) groups.prepare(order + i + 1);
    groups.visit(order[i]);
  }
  groups.walk(order);
}

}  // namespace dfnets::cpu
