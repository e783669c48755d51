#include <nanobind/eigen/dense.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "ndbridge/ndb/nanobind.h"

namespace lib = nanobind;
#include "tests/peers/modules/adapters_bound.h"

NB_MODULE(probe_adapters_nanobind, m) { adapters::Define(m); }
