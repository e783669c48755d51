#include <pybind11/stl.h>

#include "ndbridge/ndb/pybind11.h"

namespace lib = pybind11;
#define KEEP_CLASS PYBIND11_MAKE_OPAQUE
#include "tests/peers/modules/ndb_casters.h"

PYBIND11_MODULE(probe_ndb_pybind11, m) {
  if (!ndb::Import()) throw lib::error_already_set();
  ndb_probe::DefineCasterTests(m);
  ndb_probe::DefineReferenceTests(m,
                                  lib::return_value_policy::reference_internal,
                                  lib::return_value_policy::copy);
  ndb_probe::DefineTableTests(m);
}
