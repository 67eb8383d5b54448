// dfnets._cuda. It imports without a GPU or a driver.
#include <pybind11/pybind11.h>

#include "common/from_python.h"
#include "cuda/api.h"

namespace py = pybind11;
using namespace dfnets;

namespace {

// allocate(bytes) gives a tensor. Once that is freed, torch reuses it only on the same stream.
template <typename Call>
auto binding(Call (*read)(const py::tuple&), void (*run)(const Call&, const cuda::Context&)) {
  return [=](const py::tuple& arguments, int device, py::handle stream,
             const py::function& allocate, bool cooperative) {
    const Call call = read(arguments);
    py::object scratch;
    const auto from_torch = [&](size_t bytes) {
      const py::gil_scoped_acquire locked;
      scratch = allocate(bytes);
      return python::address(scratch.attr("data_ptr")());
    };
    const cuda::Context context{device, python::address(stream), from_torch, cooperative};
    const py::gil_scoped_release unlocked;
    run(call, context);
  };
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  module.attr("architectures") = DFNETS_ARCHITECTURES;
  module.def("feedback_filter", binding(python::filter_call, cuda::feedback_filter));
  module.def("spmm", binding(python::spmm_call, cuda::spmm));
}
