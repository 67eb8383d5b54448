// dfnets._cuda. It imports without a GPU or a driver.
#include <pybind11/pybind11.h>

#include "common/from_python.h"
#include "cuda/api.h"

namespace py = pybind11;
using namespace dfnets;

PYBIND11_MODULE(_cuda, module) {
  module.attr("architectures") = DFNETS_ARCHITECTURES;
  // allocate(bytes) gives a tensor. Once that is freed, torch reuses it only on the same stream.
  module.def("filter", [](const py::tuple& arguments, int device, py::handle stream,
                          const py::function& allocate, bool cooperative) {
    const FilterCall call = python::filter_call(arguments);
    py::object scratch;
    const auto from_torch = [&](size_t bytes) {
      const py::gil_scoped_acquire locked;
      scratch = allocate(bytes);
      return python::address(scratch.attr("data_ptr")());
    };
    const cuda::Context context{device, python::address(stream), from_torch, cooperative};
    const py::gil_scoped_release unlocked;
    cuda::filter(call, context);
  });
  module.def("product", [](const py::tuple& arguments, int device, py::handle stream) {
    const ProductCall call = python::product_call(arguments);
    const cuda::Context context{device, python::address(stream), nullptr, false};
    const py::gil_scoped_release unlocked;
    cuda::product(call, context);
  });
}
