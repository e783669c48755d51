#include "ndbridge/adapters/nanobind.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ndbridge/ndb/nanobind.h"

namespace lib = nanobind;
#define KEEP_CLASS NB_MAKE_OPAQUE
#include "tests/peers/modules/casters.h"

NB_MODULE(probe_nanobind, m) {
  probe::DefineCasterTests(m);
  probe::DefineOwnTests(m);
  probe::DefineReferenceTests(m, lib::rv_policy::reference_internal,
                              lib::rv_policy::copy);
  m.def(
      "is_null", [](const ndbridge::Tensor& x) { return !x; },
      lib::arg("x").none());
}
