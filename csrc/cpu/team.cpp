// The threads are torch's own. A pool of ours would compete with them for the cores, since they
// spin after each of torch's operations, and a second OpenMP in the process can abort it.
#include "cpu/team.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <vector>

namespace dfnets::cpu {

// Members stay awake for about as long as OpenMP's do. Those with a core each do not yield it,
// since BLAS's spinning threads would take it and make a short call several times as long.
class Barrier {
 public:
  explicit Barrier(bool shares_cores) : shares_cores_(shares_cores) {}

  // Returns once the shares of those who wait add up to `whole`.
  void wait(int64_t share, int64_t whole) {
    const uint64_t round = round_;
    if ((arrived_ += share) == whole) return open();
    const auto is_open = [&] { return round_ != round; };
    const auto bedtime = std::chrono::steady_clock::now() + kLongestSpin;
    while (std::chrono::steady_clock::now() < bedtime) {
      if (is_open()) return;
      if (shares_cores_) std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    opened_.wait(lock, is_open);
  }

 private:
  static constexpr std::chrono::milliseconds kLongestSpin{8};

  void open() {
    arrived_ = 0;
    const std::lock_guard lock(mutex_);
    ++round_;
    opened_.notify_all();
  }

  const bool shares_cores_;
  std::atomic<int64_t> arrived_{0};
  std::atomic<uint64_t> round_{0};
  std::mutex mutex_;
  std::condition_variable opened_;
};

namespace {

std::atomic<ParallelFor> borrowed{nullptr};
std::atomic<int> own_cores{0};

// A forked child inherits OpenMP's record of the calling thread's team, but not the team's threads,
// and would wait for them for ever. It therefore works alone.
bool was_forked() {
  thread_local const auto process_of_team = getpid();
  return process_of_team != getpid();
}

// A team has a seat for each thread that it asks for. If fewer come, each takes several seats.
class Seats {
 public:
  Seats(int count, const Work& work) : work_(work), is_first_(count), barrier_(count > own_cores) {}

  static void take(int64_t begin, int64_t end, void* seats) {
    static_cast<Seats*>(seats)->join(begin, end);
  }

 private:
  void join(int64_t begin, int64_t end) {
    is_first_[begin] = 1;
    barrier_.wait(end - begin, is_first_.size());
    const int rank = std::count(is_first_.begin(), is_first_.begin() + begin, 1);
    const int size = std::count(is_first_.begin(), is_first_.end(), 1);
    work_(Team{rank, size, &barrier_});
  }

  const Work& work_;
  std::vector<char> is_first_;  // of a member's seats
  Barrier barrier_;
};

}  // namespace

void Team::wait() const {
  if (size > 1) barrier->wait(1, size);
}

void borrow_threads(ParallelFor parallel_for, int cores) {
  borrowed = parallel_for;
  own_cores = cores;
}

void run_team(int threads, const Work& work) {
  const ParallelFor parallel_for = borrowed;
  if (threads <= 1 || !parallel_for || was_forked()) return work(Team{});
  Seats seats(threads, work);
  if (parallel_for(0, threads, 1, Seats::take, &seats) != 0) {
    throw std::runtime_error("torch could not start its threads; call torch.set_num_threads(1)");
  }
}

void run_checked(const Kernels& kernels, const Csr& matrix, int64_t column_count,
                 const int32_t* order, int threads, const Work& work) {
  const auto limit = [](int64_t count) {
    return static_cast<uint32_t>(std::min<int64_t>(count, int64_t{1} << 31));
  };
  std::atomic<bool> valid = matrix.offsets[0] == 0 && matrix.offsets[matrix.rows] == matrix.entries;
  run_team(threads, [&](const Team team) {
    const Range rows = team.share(matrix.rows), entries = team.share(matrix.entries);
    if (!kernels.ascending(matrix.offsets + rows.begin, rows.size() + 1) ||
        !kernels.all_below(matrix.columns + entries.begin, entries.size(), limit(column_count)) ||
        (order && !kernels.all_below(order + rows.begin, rows.size(), limit(matrix.rows)))) {
      valid = false;
    }
    team.wait();
    if (valid) work(team);
  });
  if (!valid) {
    throw std::invalid_argument(
        "the sparse matrix has an index or a row offset out of range; build it again instead of "
        "editing its tensors");
  }
}

}  // namespace dfnets::cpu
