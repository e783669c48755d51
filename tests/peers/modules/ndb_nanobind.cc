#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ndbridge/ndb/nanobind.h"

namespace lib = nanobind;
#define KEEP_CLASS NB_MAKE_OPAQUE
#include "tests/peers/modules/ndb_casters.h"

NB_MODULE(probe_ndb_nanobind, m) {
  if (!ndb::Import()) throw lib::python_error();
  ndb_probe::DefineCasterTests(m);
  ndb_probe::DefineReferenceTests(m, lib::rv_policy::reference_internal,
                                  lib::rv_policy::copy);
  m.def(
      "is_null", [](const ndb::Tensor& x) { return !x; }, lib::arg("x").none());
  ndb_probe::DefineTableTests(m);
}
