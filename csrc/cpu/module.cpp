// dfnets._cpu. Python checks dtypes and shapes; the contents of index arrays are checked here.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstring>

#include "common/from_python.h"
#include "cpu/adjacency.h"
#include "cpu/dispatch.h"
#include "cpu/feedback_filter.h"
#include "cpu/gaps.h"
#include "cpu/interning.h"
#include "cpu/layers/run.h"
#include "cpu/ordering.h"
#include "cpu/spmm.h"
#include "cpu/submatrix.h"
#include "cpu/team.h"
#include "cpu/tiling.h"

namespace py = pybind11;
using namespace dfnets;

namespace {

// Python passes an address for a pointer.
template <typename T>
using Passed = std::conditional_t<std::is_pointer_v<T>, uintptr_t, T>;

template <typename... Argument>
void define_layer(py::module_& module, const char* name,
                  void (*cpu::LayerKernels::*member)(cpu::Share, Argument...)) {
  module.def(name, [member](const std::string& set, int threads, const py::tuple& t,
                            Passed<Argument>... arguments) {
    const cpu::LayerCall call{python::csr(t[0]),   python::size(t[1]),
                              t[2].cast<double>(), python::address<float>(t[3]),
                              python::size(t[4]),  python::size(t[5])};
    const cpu::Kernels& kernels = cpu::kernels_for(set);
    const py::gil_scoped_release unlocked;
    cpu::run_layer(call, kernels, threads, [&](cpu::Share share) {
      (kernels.layers->*member)(share, Argument(arguments)...);
    });
  });
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  module.def("borrow_threads", [](uintptr_t parallel_for, int cores) {
    cpu::borrow_threads(reinterpret_cast<cpu::ParallelFor>(parallel_for), cores);
  });
  module.def("team_size", [](int threads) {
    int size = 0;
    cpu::run_team(threads, [&](const cpu::Team team) {
      if (team.rank == 0) size = team.size;
    });
    return size;
  });
  module.def("instruction_sets", cpu::instruction_sets);
  module.def("assume_cache_bytes", cpu::assume_cache_bytes);
  module.def("feedback_filter", [](const py::tuple& arguments, const std::string& set, int threads,
                                   const py::tuple& known) {
    const FilterCall call = python::filter_call(arguments);
    const cpu::Shortcuts shortcuts{known[0].cast<double>(), python::address<int64_t>(known[1]),
                                   python::size(known[2]), python::address<void>(known[3]),
                                   known[4].cast<bool>()};
    const py::gil_scoped_release unlocked;
    cpu::feedback_filter(call, shortcuts, cpu::kernels_for(set), threads);
  });
  module.def("pattern_scale", [](const py::tuple& arguments) {
    const Csr matrix = python::csr(arguments);
    const py::gil_scoped_release unlocked;
    return cpu::pattern_scale(matrix, cpu::kernels_portable);
  });
  module.def("community_order", [](const py::tuple& pattern, py::handle order) {
    const Csr matrix = python::csr(pattern);
    int32_t* result = python::address<int32_t>(order);
    const py::gil_scoped_release unlocked;
    cpu::community_order(matrix, cpu::kernels_portable, result);
  });
  module.def("sort_edges", [](const py::tuple& t, int64_t entries, int64_t rows, int64_t columns) {
    const int64_t* row_of = python::address<int64_t>(t[0]);
    const int64_t* column_of = python::address<int64_t>(t[1]);
    const cpu::SortedEdges out{python::address<int64_t>(t[2]), python::address<int32_t>(t[3]),
                               python::address<int64_t>(t[4]), python::address<int64_t>(t[5]),
                               python::address<int32_t>(t[6]), python::address<int64_t>(t[7])};
    const py::gil_scoped_release unlocked;
    cpu::sort_edges(row_of, column_of, entries, rows, columns, out);
  });
  module.def("same_bytes", [](py::handle left, py::handle right, size_t count) {
    return count == 0 || std::memcmp(python::address(left), python::address(right), count) == 0;
  });
  module.def("prefer_huge_pages", [](py::handle data, size_t bytes) {
    cpu::prefer_huge_pages(python::address(data), bytes);
  });
  module.def("submatrix", [](const py::tuple& whole, const py::tuple& nodes, const py::tuple& t,
                             int threads) {
    const Csr matrix = python::csr(whole);
    const int64_t *kept = python::address<int64_t>(nodes[0]), count = python::size(nodes[2]);
    const double* scale = python::address<double>(nodes[1]);
    const cpu::Submatrix out{python::address<int32_t>(t[0]), python::address<int64_t>(t[1]),
                             python::address<int32_t>(t[2]), python::address<double>(t[3]),
                             python::address<double>(t[4])};
    const py::gil_scoped_release unlocked;
    cpu::submatrix(matrix, kept, scale, count, out, cpu::kernels_portable, threads);
  });
  module.def("fill_gaps", [](const py::tuple& whole, const py::tuple& t, double tolerance,
                             int64_t most_steps, py::handle signal, int threads) {
    const Csr matrix = python::csr(whole);
    const cpu::Gaps gaps{python::address<int64_t>(t[0]),
                         python::address<double>(t[1]),
                         python::address<double>(t[2]),
                         python::size(t[3]),
                         t[4].cast<double>(),
                         t[5].cast<double>()};
    double* y = python::address<double>(signal);
    const py::gil_scoped_release unlocked;
    const cpu::Filling found =
        cpu::fill_gaps(matrix, gaps, tolerance, most_steps, y, cpu::kernels_portable, threads);
    return std::pair{found.steps, found.error};
  });
  py::class_<cpu::Dictionary>(module, "Dictionary", py::module_local())
      .def(py::init<uint64_t>())
      .def("__len__", &cpu::Dictionary::size)
      .def("text_bytes", &cpu::Dictionary::text_bytes)
      .def("add",
           [](cpu::Dictionary& self, py::handle offsets, py::handle bytes, int64_t count,
              py::handle codes, int threads) {
             const cpu::Texts texts{python::address<int64_t>(offsets), python::address<char>(bytes),
                                    count};
             int32_t* result = python::address<int32_t>(codes);
             const py::gil_scoped_release unlocked;
             self.add(texts, result, threads);
           })
      .def("write_texts", [](const cpu::Dictionary& self, py::handle offsets, py::handle bytes) {
        self.write_texts(python::address<int64_t>(offsets), python::address<char>(bytes));
      });
  module.def("spmm", [](const py::tuple& arguments, const std::string& set, int threads) {
    const SpmmCall call = python::spmm_call(arguments);
    const py::gil_scoped_release unlocked;
    cpu::spmm(call, cpu::kernels_for(set), threads);
  });
  py::class_<cpu::Attention>(module, "Attention", py::module_local())
      .def(py::init([](const py::tuple& t, int64_t heads, int64_t channels, int score, bool is_elu,
                       float slope, float scale, double dropout) {
        const auto at = [&](int i) { return python::address<float>(t[i]); };
        const int64_t* key = python::address<int64_t>(t[6]);
        return cpu::Attention{at(0), at(1),    at(2), at(3),  at(4), at(5), key,
                              heads, channels, score, is_elu, slope, scale, dropout};
      }));
  define_layer(module, "matmul", &cpu::LayerKernels::matmul);
  define_layer(module, "transposed_matmul", &cpu::LayerKernels::transposed_matmul);
  define_layer(module, "count_entries", &cpu::LayerKernels::count_entries);
  define_layer(module, "skipping_matmul", &cpu::LayerKernels::skipping_matmul);
  define_layer(module, "skipping_matmul_gradient", &cpu::LayerKernels::skipping_matmul_gradient);
  define_layer(module, "column_sums", &cpu::LayerKernels::column_sums);
  define_layer(module, "affine_gradients", &cpu::LayerKernels::affine_gradients);
  define_layer(module, "column_moments", &cpu::LayerKernels::column_moments);
  define_layer(module, "scale_copies", &cpu::LayerKernels::scale_copies);
  define_layer(module, "sum_copies", &cpu::LayerKernels::sum_copies);
  define_layer(module, "activate", &cpu::LayerKernels::activate);
  define_layer(module, "activated_matmul", &cpu::LayerKernels::activated_matmul);
  define_layer(module, "activated_matmul_gradients",
               &cpu::LayerKernels::activated_matmul_gradients);
  define_layer(module, "layer_norm", &cpu::LayerKernels::layer_norm);
  define_layer(module, "layer_norm_gradients", &cpu::LayerKernels::layer_norm_gradients);
  define_layer(module, "consistency", &cpu::LayerKernels::consistency);
  define_layer(module, "attention", &cpu::LayerKernels::attention);
  define_layer(module, "attention_row_gradients", &cpu::LayerKernels::attention_row_gradients);
  define_layer(module, "attention_column_gradients",
               &cpu::LayerKernels::attention_column_gradients);
  define_layer(module, "spmm_max", &cpu::LayerKernels::spmm_max);
  define_layer(module, "spmm_max_row_gradients", &cpu::LayerKernels::spmm_max_row_gradients);
  define_layer(module, "spmm_max_column_gradients", &cpu::LayerKernels::spmm_max_column_gradients);
  define_layer(module, "unsorted_sum", &cpu::LayerKernels::unsorted_sum);
  define_layer(module, "spmm_heads", &cpu::LayerKernels::spmm_heads);
  define_layer(module, "sddmm", &cpu::LayerKernels::sddmm);
}
