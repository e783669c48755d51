// A parameter of records, by our caster and by pybind11's own.

#include <pybind11/numpy.h>

#include <cstdint>

#include "ndbridge/ndb/pybind11.h"

struct Particle {
  double at[3];
  float mass;
  int32_t id;
};
NDB_RECORD(Particle, at, mass, id);

template <class T>
using Row = ndb::Array<const T, ndb::Rank<1>, NDB_C_ORDER>;

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro chooses that.
PYBIND11_MODULE(bench_records, m) {
  PYBIND11_NUMPY_DTYPE(Particle, at, mass, id);
  m.def("records", [](const Row<Particle>& x) { return x(0).id; });
  m.def("floats",
        [](const Row<float>& x) { return static_cast<int32_t>(x(0)); });
  m.def("own",
        [](const pybind11::array_t<Particle, pybind11::array::c_style>& x) {
          return x.data()->id;
        });
}
