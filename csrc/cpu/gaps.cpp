// Divided by the weights, the system is (I - B) y = b. A rough solution of (I - B) v = 1 gives the
// proof: if v and m = (I - B) v are positive, the inverse of I - B has no negative entry, so a
// residual r means an error of at most v * max(|r| / m) in each gap.
#include "cpu/gaps.h"

#include <cmath>
#include <functional>
#include <limits>
#include <stdexcept>
#include <vector>

#include "cpu/memory.h"
#include "cpu/team.h"

// clang keeps a loop scalar if it finds a maximum of doubles, and would warn of that.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

namespace dfnets::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr double kAimedShare = 0.7;  // of the tolerance; the rest is left for rounding
constexpr double kLeastM = 0.5;
constexpr int kParts = 4;

// What a pass over the gaps finds.
struct Totals {
  double product = 0;  // an inner product under the weights, in which I - B is symmetric
  double squares = 0;  // of the solution
  double largest = 0;  // of the residual
};

// Infinite if the error could be the whole solution, or its squares have left float64's range.
double relative_error(double error, double squares) {
  const double least_size = std::sqrt(squares) - error;
  return least_size > 1e-100 && least_size < 1e100 ? error / least_size : kInfinity;
}

// An entry of B. Most rows have so few that a loop over each would be mispredicted.
struct Tie {
  double value;
  int32_t row, column;
};

// All but the last two have a value for each gap.
struct Arrays {
  double *v, *solution, *forcing, *residual, *direction;
  double* image;   // (I - B) direction
  Tie* ties;       // each thread's begin where its first gap's entries do in the matrix
  int32_t* place;  // of each node among the gaps, or kNone
};

// One thread's part.
class Solver {
 public:
  Solver(const Csr& matrix, const Gaps& gaps, const Arrays& arrays, Totals* shared, Team team)
      : matrix_(matrix),
        values_(static_cast<const double*>(matrix.values)),
        gaps_(gaps),
        arrays_(arrays),
        shared_(shared),
        team_(team),
        own_(team.share(gaps.count)) {}

  Filling solve(double* y, double tolerance, int64_t most_steps) {
    set_up(y);
    const Totals of_v = iterate(arrays_.v, most_steps,
                                [](const Totals& found) { return found.largest <= 1 - kLeastM; });
    const double size_of_v = std::sqrt(of_v.squares), reach = size_of_v / (1 - of_v.largest);
    std::copy_n(arrays_.forcing + own_.begin, own_.size(), arrays_.residual + own_.begin);
    iterate(arrays_.solution, most_steps, [&](const Totals& found) {
      return relative_error(reach * found.largest, found.squares) <= kAimedShare * tolerance;
    });
    for (int64_t i = own_.begin; i < own_.end; ++i) y[gaps_.nodes[i]] = arrays_.solution[i];
    team_.wait();
    const Totals proven = check(y);
    return {steps_, relative_error(size_of_v * proven.largest, proven.squares)};
  }

 private:
  Range entries_of(int64_t gap) const {
    return {matrix_.offsets[gaps_.nodes[gap]], matrix_.offsets[gaps_.nodes[gap] + 1]};
  }

  // Lists B. `forcing` receives y's first residual, and `residual` that of v = 0.
  void set_up(const double* y) {
    const Arrays a = arrays_;
    for (int32_t i = own_.begin; i < own_.end; ++i) a.place[gaps_.nodes[i]] = i;
    team_.wait();
    int64_t next = ties_.begin = own_.size() ? entries_of(own_.begin).begin : 0;
    for (int32_t i = own_.begin; i < own_.end; ++i) {
      const double scale = 1 / gaps_.weights[i];
      double pulled = gaps_.sources[i];
      for (auto [at, end] = entries_of(i); at < end; ++at) {
        const int32_t place = a.place[matrix_.columns[at]];
        pulled += values_[at] * y[matrix_.columns[at]];
        a.ties[next] = {scale * values_[at], i, place};
        next += place != kNone;
      }
      a.solution[i] = y[gaps_.nodes[i]];
      a.forcing[i] = scale * pulled - a.solution[i];
      a.v[i] = a.direction[i] = a.image[i] = 0;
      a.residual[i] = 1;
    }
    ties_.end = next;
  }

  // Conjugate gradients, from a solution whose residual is in place.
  template <typename IsClose>
  Totals iterate(double* solution, int64_t most_steps, IsClose is_close) {
    Totals now = advance(solution, 0);
    double before = kInfinity;
    const auto can_go_on = [&] { return now.product > 0 && now.product < kInfinity; };
    for (; steps_ < most_steps && can_go_on() && !is_close(now); ++steps_) {
      const double curvature = turn(now.product / before);
      before = now.product;
      now = advance(solution, before / curvature);
    }
    return now;
  }

  // Finds the next direction and its image, and returns their product.
  double turn(double kept) const {
    const Arrays a = arrays_;
    const int64_t begin = own_.begin, end = own_.end;
    for (int64_t i = begin; i < end; ++i) {
      a.image[i] = a.direction[i] = a.residual[i] + kept * a.direction[i];
    }
    team_.wait();
    // A tie waits for the one before it in its row, so several parts of the list take turns.
    const auto subtract = [&](Tie tie) { a.image[tie.row] -= tie.value * a.direction[tie.column]; };
    const int64_t part = ties_.size() / kParts;
    for (int64_t at = ties_.begin; at < ties_.begin + part; ++at) {
      for (int p = 0; p < kParts; ++p) subtract(a.ties[at + p * part]);
    }
    std::for_each(a.ties + ties_.begin + kParts * part, a.ties + ties_.end, subtract);
    const double* weights = gaps_.weights;
    double product = 0;
#pragma omp simd reduction(+ : product)
    for (int64_t i = begin; i < end; ++i) product += weights[i] * a.direction[i] * a.image[i];
    return combined({product}).product;
  }

  Totals advance(double* solution, double length) const {
    const double *weights = gaps_.weights, *direction = arrays_.direction, *image = arrays_.image;
    double* residual = arrays_.residual;
    const int64_t begin = own_.begin, end = own_.end;
    double product = 0, squares = 0, largest = 0;
#pragma omp simd reduction(+ : product, squares) reduction(max : largest)
    for (int64_t i = begin; i < end; ++i) {
      const double value = solution[i] += length * direction[i];
      const double left = std::abs(residual[i] -= length * image[i]);
      product += weights[i] * left * left;
      squares += value * value;
      largest = left > largest ? left : largest;
    }
    return combined({product, squares, largest});
  }

  // Finds max(|r| / m) anew from the matrix. Each is in doubt by a share of the terms that make it.
  Totals check(const double* y) const {
    const Arrays a = arrays_;
    Totals found;
    for (int64_t i = own_.begin; i < own_.end; ++i) {
      const Range entries = entries_of(i);
      double pulled = gaps_.sources[i], terms = std::abs(pulled), pulled_v = 0;
      for (int64_t at = entries.begin; at < entries.end; ++at) {
        const int32_t column = matrix_.columns[at];
        pulled += values_[at] * y[column];
        terms += values_[at] * std::abs(y[column]);
        pulled_v += values_[at] * a.v[a.place[column]];
      }
      const double scale = 1 / gaps_.weights[i], own = a.solution[i];
      const double doubt =
          (entries.size() + 8) * kEpsilon + gaps_.relative_error + scale * gaps_.weight_error;
      const double r = std::abs(scale * pulled - own) + doubt * (scale * terms + std::abs(own));
      const double m = (1 - doubt) * a.v[i] - (1 + doubt) * scale * pulled_v;
      const bool proves = a.v[i] > 0 && m > 0 && r < kInfinity;
      found.largest = std::max(found.largest, proves ? r / m : kInfinity);
      found.squares += own * own;
    }
    return combined(found);
  }

  // Every thread adds in the same order, so all take the same decisions.
  Totals combined(const Totals own) const {
    shared_[team_.rank] = own;
    team_.wait();
    Totals all;
    for (int rank = 0; rank < team_.size; ++rank) {
      all.product += shared_[rank].product;
      all.squares += shared_[rank].squares;
      all.largest = std::max(all.largest, shared_[rank].largest);
    }
    team_.wait();
    return all;
  }

  const Csr matrix_;
  const double* const values_;
  const Gaps gaps_;
  const Arrays arrays_;
  Totals* const shared_;
  const Team team_;
  const Range own_;
  Range ties_{};
  int64_t steps_ = 0;
};

}  // namespace

Filling fill_gaps(const Csr& matrix, const Gaps& gaps, double tolerance, int64_t most_steps,
                  double* y, const Kernels& kernels, int threads) {
  const int64_t count = gaps.count, *last = gaps.nodes + count;
  if (count == 0) return {};
  if (gaps.nodes[0] < 0 || last[-1] >= matrix.rows ||
      std::adjacent_find(gaps.nodes, last, std::greater_equal<>()) != last) {
    throw std::out_of_range("the gaps must be nodes of the matrix, in ascending order");
  }
  // While the vectors fit a core's own cache, passing them between cores costs more than it saves.
  threads = useful_threads(threads, 4.0 * count);
  const Scratch scratch((1 + 6 * count) * sizeof(double) + matrix.entries * sizeof(Tie) +
                        matrix.rows * sizeof(int32_t));
  Arrays a;
  double* next = scratch.as<double>() + 1;
  for (double** array : {&a.v, &a.solution, &a.forcing, &a.residual, &a.direction, &a.image}) {
    *array = next;
    next += count;
  }
  a.v[kNone] = 0;  // for the nodes that are no gaps
  a.ties = reinterpret_cast<Tie*>(next);
  a.place = reinterpret_cast<int32_t*>(a.ties + matrix.entries);
  std::fill_n(a.place, matrix.rows, kNone);
  std::vector<Totals> shared(threads);
  Filling found{};
  run_checked(kernels, matrix, matrix.rows, nullptr, threads, [&](const Team team) {
    Solver solver(matrix, gaps, a, shared.data(), team);
    const Filling own = solver.solve(y, tolerance, most_steps);
    if (team.rank == 0) found = own;
  });
  return found;
}

}  // namespace dfnets::cpu
