// The module `engine`, which calls into the host.

#include <ndbridge/ndb/pybind11.h>

#include "engine.h"

namespace py = pybind11;
using Impulses = ndb::Array<const double, ndb::Rank<1>, NDB_C_ORDER>;

PYBIND11_MODULE(engine, m) {
  if (!ndb::Import()) throw py::error_already_set();
  py::class_<Engine>(m, "Engine")
      .def_readwrite("mass", &Engine::mass)
      .def("push", [](Engine& engine, const Impulses& impulses) {
        for (const double impulse : impulses) engine.Push(impulse);
      });
  m.def("current", TheEngine, py::return_value_policy::reference);
}
