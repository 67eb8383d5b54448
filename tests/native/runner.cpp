// Runs calls from standard input on a backend that Python cannot load, and sends their arrays back.
// tests/native/runner.py is the other end.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#ifdef RUN_CUDA
#include "cuda/api.h"
#else
#include "cpu/dispatch.h"
#include "cpu/feedback_filter.h"
#include "cpu/spmm.h"
#include "cpu/team.h"
#endif

using namespace dfnets;

namespace {

class Request {
 public:
  template <typename T = int64_t>
  T number() {
    double value;
    if (std::fread(&value, sizeof value, 1, stdin) != 1) std::exit(0);
    return static_cast<T>(value);
  }

  // Each array is an allocation of its own, so that the sanitizers see any step past its end.
  template <typename T = void>
  T* array() {
    const int64_t size = number(), misalignment = number();
    if (size == 0) return nullptr;
    char* data = static_cast<char*>(allocate(size + misalignment)) + misalignment;
    if (std::fread(data, size, 1, stdin) != 1) std::abort();
    arrays_.emplace_back(data, size);
    return reinterpret_cast<T*>(data);
  }

  void* allocate(size_t bytes) { return owned_.emplace_back(bytes, '\xff').data(); }
  Csr csr() { return {array<int64_t>(), array<int32_t>(), array(), number(), number()}; }
  Coefficients coefficients() { return {array(), number<int>(), number<bool>()}; }
  Signal signal() { return {array(), number<int>(), number(), number(), number()}; }

  void reply() const {
    for (const auto& [data, size] : arrays_) std::fwrite(data, size, 1, stdout);
    std::fflush(stdout);
  }

 private:
  std::vector<std::vector<char>> owned_;
  std::vector<std::pair<char*, int64_t>> arrays_;
};

#ifndef RUN_CUDA
int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value ? std::atoi(value) : otherwise;
}

// Stands in for torch's, with threads that the sanitizer can follow.
int32_t parallel_for(int64_t begin, int64_t end, int64_t, void (*piece)(int64_t, int64_t, void*),
                     void* context) {
  const int lent = setting("THREADS_LENT", 1);
  const int64_t length = (end - begin + lent - 1) / lent;
  std::vector<std::thread> others;
  for (int64_t at = begin + length; at < end; at += length) {
    others.emplace_back(piece, at, std::min(at + length, end), context);
  }
  piece(begin, begin + length, context);
  for (std::thread& other : others) other.join();
  return 0;
}
#endif

template <typename Call>
void run(const Call& call, [[maybe_unused]] Request& request) {
#ifdef RUN_CUDA
  const cuda::Context context{0, nullptr, [&](size_t n) { return request.allocate(n); }, true};
  if constexpr (std::is_same_v<Call, FilterCall>) {
    request.number<double>();  // the CPU's shortcuts
    if (request.array() || request.number() || request.array() || request.number()) std::abort();
    cuda::feedback_filter(call, context);
  } else {
    cuda::spmm(call, context);
  }
#else
  cpu::borrow_threads(parallel_for, 2);  // larger teams yield as they wait
  const int threads = setting("THREADS_ASKED", 2);
  if constexpr (std::is_same_v<Call, FilterCall>) {
    const cpu::Shortcuts shortcuts{request.number<double>(), request.array<int64_t>(),
                                   request.number(), request.array(), request.number() != 0};
    cpu::feedback_filter(call, shortcuts, cpu::kernels_for(RUN_SET), threads);
  } else {
    cpu::spmm(call, cpu::kernels_for(RUN_SET), threads);
  }
#endif
}

}  // namespace

int main() {
  for (;;) {
    Request r;
    if (r.number<bool>()) {
      run(FilterCall{r.csr(),
                     r.array<int32_t>(),
                     r.number<int>(),
                     r.number(),
                     r.number(),
                     r.number(),
                     r.number<double>(),
                     r.coefficients(),
                     r.coefficients(),
                     {r.signal(), r.signal(), r.signal()},
                     {r.signal(), r.signal()},
                     r.array()},
          r);
    } else {
      run(SpmmCall{r.csr(), r.number<int>(), r.array(), r.number(), r.number(), r.array(),
                   r.array<int64_t>(), r.number<double>(), r.number<bool>()},
          r);
    }
    r.reply();
  }
}
