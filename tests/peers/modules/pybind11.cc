#include "ndbridge/adapters/pybind11.h"

#include <pybind11/stl.h>

#include "ndbridge/ndb/pybind11.h"

namespace lib = pybind11;
#define KEEP_CLASS PYBIND11_MAKE_OPAQUE
#include "tests/peers/modules/casters.h"

PYBIND11_MODULE(probe_pybind11, m) {
  probe::DefineCasterTests(m);
  probe::DefineOwnTests(m);
  probe::DefineReferenceTests(m, lib::return_value_policy::reference_internal,
                              lib::return_value_policy::copy);
}
