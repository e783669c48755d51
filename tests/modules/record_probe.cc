// Records and times as C++ types, on the plain C API.

#include <Python.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ratio>
#include <utility>
#include <vector>

#include "ndbridge/ndb/kernel.h"
#include "ndbridge/ndb/vector.h"

namespace {

using ndb::Array, ndb::In, ndb::InOut, ndb::Out;
using std::chrono::milliseconds;
template <class Duration>
using Date = std::chrono::time_point<std::chrono::system_clock, Duration>;

struct Particle {
  double at[3];
  float mass;
  int32_t id;
};
NDB_RECORD(Particle, at, mass, id);

enum class Phase : uint8_t { kSolid, kLiquid };

// It has padding, and a field of every kind.
struct Sample {
  bool valid;
  std::array<Particle, 2> pair;
  char name[5];
  ndb::Bfloat16 weights[2][2];
  Date<milliseconds> when;
  Phase phase;
};
NDB_RECORD(Sample, valid, pair, name, weights, when, phase);

#pragma pack(push, 1)
struct Packed {
  int8_t tag;
  double x;
};
#pragma pack(pop)
NDB_RECORD(Packed, tag, x);

struct Padded {
  int8_t tag;
  double x;
};
NDB_RECORD(Padded, tag, x);

// Larger than a loop's buffer.
struct Large {
  double values[1500];
};
NDB_RECORD(Large, values);

// Vector instructions may fault unless it is aligned beyond its fields.
struct alignas(32) Lanes {
  float x[8];
};
NDB_RECORD(Lanes, x);

// The argument as a `T`, and back as an ndarray.
template <class T>
PyObject* Take(PyObject* /*module*/, PyObject* object) {
  const auto array = ndb::FromPython<Array<T>>(object);
  return array ? ndb::ToNumpy(*array) : array.error().Raise();
}

PyObject* Masses(PyObject* /*module*/, PyObject* object) {
  const auto particles = ndb::FromPython<Array<const Particle>>(object);
  if (!particles) return particles.error().Raise();
  const auto masses = ndb::SelectField(particles->tensor(), "mass");
  return masses ? ndb::ToNumpy(*masses) : masses.error().Raise();
}

PyObject* ThroughVector(PyObject* /*module*/, PyObject* object) {
  auto vector = ndb::FromPython<ndb::As<std::vector<Particle>>>(object);
  if (!vector) return vector.error().Raise();
  (**vector).push_back({{1, 2, 3}, 4, 5});
  return ndb::ToNumpy(*std::move(vector));
}

PyObject* SampleDType(PyObject* /*module*/, PyObject* /*unused*/) {
  return ndb::NumpyDTypeOf<Sample>();
}

PyObject* NewSample(PyObject* /*module*/, PyObject* /*unused*/) {
  const auto samples = Array<Sample, ndb::Rank<1>>::Allocate({1});
  if (!samples) return samples.error().Raise();
  (*samples)(0) = {true,
                   {{{}, {{1, 2, 3}, 4, 5}}},
                   "abc",
                   {},
                   Date<milliseconds>(milliseconds(1500)),
                   Phase::kLiquid};
  (*samples)(0).weights[1][0] = 2.5F;
  return ndb::ToNumpy(*samples);
}

ndb::Error Drift(InOut<Particle> particles, In<double> step) {
  return ndb::ForEach([](Particle& one, double by) { one.at[0] += by; },
                      particles, step);
}

ndb::Error Tag(In<int8_t> tags, Out<Padded> out) {
  return ndb::ForEach(
      [](int8_t tag, Padded& one) {
        one.tag = tag;
        one.x = 0.5 * tag;
      },
      tags, out);
}

ndb::Error Total(In<Large> x, Out<double> out) {
  return ndb::ForEach(
      [](const Large& one, double& total) {
        total = one.values[0] + one.values[1499];
      },
      x, out);
}

ndb::Error Misalignment(In<Lanes> x, Out<int64_t> out) {
  return ndb::ForEachItem(
      [](auto one, auto bytes) {
        const volatile auto address = reinterpret_cast<uintptr_t>(&one());
        bytes() = static_cast<int64_t>(address % alignof(Lanes));
      },
      x, out);
}

ndb::Error Misindex(InOut<Particle> x) {
  return ndb::ForEachItem([](auto item) { item(1) = {{1, 2, 3}, 4, 5}; }, x);
}

ndb::Error Later(In<Date<milliseconds>> when, In<milliseconds> wait,
                 Out<Date<milliseconds>> out) {
  return ndb::ForEach([](auto start, auto by, auto& end) { end = start + by; },
                      when, wait, out);
}

template <auto kFunction, const char* kSignature, size_t... kIndices>
PyObject* Call(PyObject* /*module*/, PyObject* arguments) {
  static const auto kernel = ndb::Kernel(kSignature, kFunction);
  const auto given = static_cast<size_t>(PyTuple_Size(arguments));
  return kernel(
      (kIndices < given ? PyTuple_GetItem(arguments, kIndices) : nullptr)...);
}

constexpr char kOne[] = "x[...]";
constexpr char kTwo[] = "x[...], y[...]";
constexpr char kMap[] = "x[...] -> out[...]";
constexpr char kZip[] = "x[...], y[...] -> out[...]";

PyMethodDef methods[] = {
    {"read", Take<const Particle>, METH_O},
    {"write", Take<Particle>, METH_O},
    {"sample", Take<const Sample>, METH_O},
    {"write_sample", Take<Sample>, METH_O},
    {"packed", Take<Packed>, METH_O},
    {"padded", Take<const Padded>, METH_O},
    {"lanes", Take<const Lanes>, METH_O},
    {"misalignment", Call<Misalignment, kMap, 0, 1>, METH_VARARGS},
    {"names", Take<const std::array<char, 4>>, METH_O},
    {"nanoseconds", Take<const std::chrono::nanoseconds>, METH_O},
    {"write_seconds", Take<std::chrono::duration<int64_t>>, METH_O},
    {"quarters", Take<const std::chrono::duration<int64_t, std::ratio<900>>>,
     METH_O},
    {"dates", Take<const Date<milliseconds>>, METH_O},
    {"integers", Take<const int64_t>, METH_O},
    {"masses", Masses, METH_O},
    {"through_vector", ThroughVector, METH_O},
    {"sample_dtype", SampleDType, METH_NOARGS},
    {"new_sample", NewSample, METH_NOARGS},
    {"drift", Call<Drift, kTwo, 0, 1>, METH_VARARGS},
    {"tag", Call<Tag, kMap, 0, 1>, METH_VARARGS},
    {"total", Call<Total, kMap, 0, 1>, METH_VARARGS},
    {"misindex", Call<Misindex, kOne, 0>, METH_VARARGS},
    {"later", Call<Later, kZip, 0, 1, 2>, METH_VARARGS},
    {}};

PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "record_probe", nullptr, 0, methods, slots};

}  // namespace

PyMODINIT_FUNC PyInit_record_probe() {
  return ndb::Import() ? PyModuleDef_Init(&definition) : nullptr;
}
