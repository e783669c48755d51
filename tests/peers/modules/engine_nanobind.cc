// examples/binding/bindings.cc, on nanobind.

#include <ndbridge/ndb/nanobind.h>

#include "examples/binding/engine.h"

namespace nb = nanobind;
using Impulses = ndb::Array<const double, ndb::Rank<1>, NDB_C_ORDER>;

NB_MODULE(engine, m) {
  if (!ndb::Import()) throw nb::python_error();
  nb::class_<Engine>(m, "Engine")
      .def_rw("mass", &Engine::mass)
      .def("push", [](Engine& engine, const Impulses& impulses) {
        for (const double impulse : impulses) engine.Push(impulse);
      });
  m.def("current", TheEngine, nb::rv_policy::reference);
}
