// Reads the tuples that dfnets/ops/_kernel.py builds.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>

#include "common/arguments.h"

namespace dfnets::python {

namespace py = pybind11;

template <typename T = void>
T* address(py::handle value) {
  return reinterpret_cast<T*>(value.cast<uintptr_t>());
}

inline int64_t size(py::handle value) {
  const auto result = value.cast<int64_t>();
  if (result < 0) throw std::invalid_argument("a size is negative");
  return result;
}

inline Csr csr(const py::tuple& t) {
  return {address<int64_t>(t[0]), address<int32_t>(t[1]), address(t[2]), size(t[3]), size(t[4])};
}

inline Signal signal(py::handle value, int64_t batches, int64_t nodes, int64_t channels) {
  if (value.is_none()) return {};
  const auto t = value.cast<py::tuple>();
  const py::tuple strides = t[2];
  const size_t node = strides.size() - 2;
  const Signal s{address(t[0]), t[1].cast<int>(), node ? size(strides[0]) : 0, size(strides[node]),
                 size(strides[node + 1])};
  const int64_t span = 1 + (batches - 1) * s.batch_stride + (nodes - 1) * s.node_stride +
                       (channels - 1) * s.channel_stride;
  if (!s.data || t[0].cast<uintptr_t>() + span * byte_size(s.dtype) > t[3].cast<uintptr_t>()) {
    throw std::invalid_argument("a signal's storage was freed or is smaller than its shape");
  }
  return s;
}

inline Coefficients coefficients(const py::tuple& t) {
  return {address(t[0]), t[1].cast<int>(), t[2].cast<bool>()};
}

inline FilterCall filter_call(const py::tuple& t) {
  const Csr matrix = csr(t[0]);
  const int64_t batches = size(t[3]), channels = size(t[4]);
  const auto at = [&](int i) { return signal(t[i], batches, matrix.rows, channels); };
  const FilterCall call{matrix,
                        address<int32_t>(t[1]),
                        t[2].cast<int>(),
                        batches,
                        channels,
                        size(t[5]),
                        t[6].cast<double>(),
                        coefficients(t[7]),
                        coefficients(t[8]),
                        {at(9), at(10), at(11)},
                        {at(12), at(13)},
                        address(t[14])};
  if (call.steps < 1 || call.feedback.count < 0 || call.feedforward.count < 1) {
    throw std::invalid_argument("a filter needs a step and a feedforward coefficient");
  }
  if (call.steps > INT64_MAX / 16 / (int64_t{call.feedback.count} + call.feedforward.count)) {
    throw std::invalid_argument("steps is too large to ever finish");
  }
  return call;
}

inline SpmmCall spmm_call(const py::tuple& t) {
  const SpmmCall call{
      csr(t[0]),     t[1].cast<int>(),       address(t[2]),       size(t[3]),       size(t[4]),
      address(t[5]), address<int64_t>(t[6]), t[7].cast<double>(), t[8].cast<bool>()};
  if (!(call.dropout >= 0 && call.dropout < 1)) {
    throw std::invalid_argument("dropout must be at least 0 and below 1");
  }
  return call;
}

}  // namespace dfnets::python
