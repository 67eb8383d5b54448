// dfnets._cpu. Python checks dtypes and shapes; the contents of index arrays are checked here.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "common/from_python.h"
#include "cpu/dispatch.h"
#include "cpu/filter.h"
#include "cpu/interning.h"
#include "cpu/ordering.h"
#include "cpu/product.h"
#include "cpu/tiling.h"

namespace py = pybind11;
using namespace dfnets;

PYBIND11_MODULE(_cpu, module) {
#ifdef _OPENMP
  module.attr("openmp") = true;
#else
  module.attr("openmp") = false;
#endif
  module.def("instruction_sets", cpu::instruction_sets);
  module.def("assume_cache_bytes", cpu::assume_cache_bytes);
  module.def("filter", [](const py::tuple& arguments, const std::string& set, int threads) {
    const FilterCall call = python::filter_call(arguments);
    const py::gil_scoped_release unlocked;
    cpu::filter(call, cpu::kernels_for(set), threads);
  });
  module.def("community_order", [](const py::tuple& pattern, py::handle order) {
    const Csr matrix = python::csr(pattern);
    int32_t* result = python::address<int32_t>(order);
    const py::gil_scoped_release unlocked;
    cpu::community_order(matrix, cpu::kernels_portable, result);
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
  module.def("product", [](const py::tuple& arguments, const std::string& set, int threads) {
    const ProductCall call = python::product_call(arguments);
    const py::gil_scoped_release unlocked;
    cpu::product(call, cpu::kernels_for(set), threads);
  });
}
