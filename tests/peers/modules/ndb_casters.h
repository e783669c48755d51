// The types of casters.h again, on ndb.h, so that the same tests check both.
// Include it in the same way.

#ifndef TESTS_PEERS_MODULES_NDB_CASTERS_H_
#define TESTS_PEERS_MODULES_NDB_CASTERS_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/ndb.h"
#include "tests/peers/modules/view_classes.h"

namespace ndb_probe {

enum class Kind : uint8_t { kPlain, kMutable, kPrivate, kBlocking, kBound };

// A runtime's class: move-only, and without a default constructor.
template <Kind kKind>
struct Native {
  explicit Native(ndb::Tensor held)
      : tensor(std::make_unique<ndb::Tensor>(std::move(held))) {}
  Native(Native&&) noexcept = default;
  ~Native() {
    if (kKind == Kind::kBlocking && tensor != nullptr) {
      std::thread([] { PyGILState_Release(PyGILState_Ensure()); }).join();
    }
  }

  std::unique_ptr<ndb::Tensor> tensor;
};

struct Bfloat16 {
  uint16_t bits;
};

// Owns its elements and copies them.
struct Matrix {
  std::vector<float> values = {1, 2, 3};
};

// Owns nothing.
struct Map {
  float* data = nullptr;
  int64_t length = 0;
};

// Four floats that are 0 until somebody waits, and 7 afterwards.
struct Pending {
  bool fails;
  mutable float values[4] = {};
};

using view_classes::Offset;
using view_classes::Shaped;

// Takes any dtype, and describes it without a scale.
struct Bytes {
  ndb::Tensor tensor;
};

struct Model {
  Model() { ++alive; }
  Model(const Model&) = delete;
  ~Model() { --alive; }

  static inline std::atomic<int> alive = 0;
  Matrix weights;
  ndb::Tensor tensor;
};

inline ndb::Result<ndb::Tensor> CallOnAWorker(const ndb::Callback& callback,
                                              const ndb::Tensor& x) {
  const auto results =
      std::async(std::launch::async, [&] {
        return callback.Call({x}, {ndb::Require().dtype(NDB_FLOAT32)});
      }).get();
  if (!results) return results.error();
  return results->front();
}

}  // namespace ndb_probe

template <>
struct ndb::Traits<ndb_probe::Matrix> {
  static Spec Describe(const ndb_probe::Matrix& matrix) {
    return {const_cast<float*>(matrix.values.data()), {matrix.values.size()}};
  }
  static void Constrain(Require& require) { require.dtype(NDB_FLOAT32); }
  static ndb_probe::Matrix Adopt(const Tensor& tensor) {
    return {{*static_cast<float*>(tensor.view().data)}};
  }
};

template <>
struct ndb::Traits<ndb_probe::Map> {
  static Spec Describe(const ndb_probe::Map& map) {
    return {map.data, {map.length}};
  }
  static void Constrain(Require& require) {
    require.dtype(NDB_FLOAT32).order(NDB_C_ORDER);
  }
  static ndb_probe::Map Adopt(const Tensor& tensor) {
    return {static_cast<float*>(tensor.view().data), tensor.view().size()};
  }
};

template <>
struct ndb::Traits<ndb_probe::Shaped> {
  static Spec Describe(const ndb_probe::Shaped& x) { return {x.data, x.shape}; }
  static void Constrain(Require& require) {
    Traits<ndb_probe::Map>::Constrain(require);
    require.device({NDB_CPU, 0}).same_device();
  }
  static ndb_probe::Shaped Adopt(const Tensor& tensor) {
    return {static_cast<float*>(tensor.view().data), {tensor.view().size()}};
  }
};

template <>
struct ndb::Traits<ndb_probe::Offset> {
  static Spec Describe(const ndb_probe::Offset& x) {
    return {x.base + x.offset, x.shape};
  }
};

template <>
struct ndb::Traits<ndb_probe::Bytes> {
  static Spec Describe(const ndb_probe::Bytes& x) {
    const View view = x.tensor.view();
    return {view.data, view.dtype, Dims::Of(view.shape, view.rank)};
  }
  static ndb_probe::Bytes Adopt(Tensor tensor) { return {std::move(tensor)}; }
};

template <>
struct ndb::Traits<ndb_probe::Pending> {
  static Spec Describe(const ndb_probe::Pending& pending) {
    return {+pending.values, {4}};
  }
  static Error Wait(const ndb_probe::Pending& pending) {
    if (pending.fails) return {NDB_RUNTIME_ERROR, "the producer failed"};
    std::fill_n(pending.values, 4, 7);
    return {};
  }
};

template <>
inline constexpr int32_t ndb::kDTypeOf<ndb_probe::Bfloat16> = NDB_BFLOAT16;

template <ndb_probe::Kind kKind>
struct ndb::Traits<ndb_probe::Native<kKind>> {
  using Kind = ndb_probe::Kind;
  using Native = ndb_probe::Native<kKind>;
  static constexpr bool kDestructorMayBlock = kKind == Kind::kBlocking;

  static Result<Spec> Describe(const Native& native) {
    if (native.tensor == nullptr)
      return Error(NDB_RUNTIME_ERROR, "it was donated");
    const View view = native.tensor->view();
    Spec spec(view.data, view.dtype, Dims::Of(view.shape, view.rank));
    spec.byte_strides = Dims::Of(view.byte_strides, view.rank);
    spec.writable = view.writable != 0;
    spec.device = view.device;
    return spec;
  }
  static void Constrain(Require& require) {
    require.dtype(NDB_FLOAT32)
        .order(NDB_C_ORDER)
        .writable(kKind == Kind::kMutable);
    if (kKind == Kind::kPrivate) require.copy(NDB_COPY_ALWAYS);
  }
  static Result<Native> Adopt(Tensor tensor) {
    if (tensor.view().rank == 4) return Error(NDB_VALUE_ERROR, "no rank 4");
    if (tensor.view().rank == 5) throw std::runtime_error("no rank 5");
    return Native(std::move(tensor));
  }
};

KEEP_CLASS(ndb_probe::Native<ndb_probe::Kind::kBound>)

namespace ndb_probe {

// Four floats on a GPU, at an address that nobody may read.
inline ndb::Result<ndb::Tensor> OnDevice() {
  ndb::Spec spec(reinterpret_cast<float*>(4096), {4});
  spec.device = {NDB_CUDA, 0};
  return ndb::Tensor::Wrap(0, spec);
}

// The names that bound_functions.inc uses.
using ndb::AnyShape;
using ndb::Callback;
using ndb::FromPython;
using ndb::HoldsCallbacks;
using ndb::Rank;
using ndb::Result;
using ndb::Shape;
using ndb::Tensor;
using ndb::ValueOrThrow;
template <class T, class Lengths, int kOrder = 0>
using Array = ndb::Array<T, Lengths, static_cast<ndb_order>(kOrder)>;
constexpr auto kMakePending = [](bool fails) { return Pending{fails}; };

inline ndb::Spec ThreeAt(float* data) { return {data, {3}}; }
template <class T>
PyObject* Exported(T object) {
  return ndb::ToNumpy(std::move(object));
}

#include "tests/peers/modules/bound_functions.inc"

// The functions that casters.h has in another form, or not at all.
inline void DefineTableTests(lib::module_& m) {
  m.def("create_points", [](const Tensor& x) {
    return Array<const float, Shape<-1, 3>, kC>::From(x);
  });
  m.def("create_grid",
        [](const Tensor& x) { return Array<float, Rank<2>, kC>::From(x); });
  m.def("offset_of_operand",
        ndb::Kernel("x", [](const Array<const float, Rank<1>, kC>& x) {
          return Offset{const_cast<float*>(x.data()), 1, {2}};
        }));
  m.def("on_this_device", [](Result<Shaped> x) { return x; });
  m.def("like", [](lib::handle like, const Tensor& x, bool null) {
    return ValueOrThrow(ndb::ToPythonLike(like.ptr(), null ? Tensor() : x));
  });
  m.def("same_callback", [](ndb::Callback callback) { return callback; });
  m.def("call_on_a_worker", CallOnAWorker,
        lib::call_guard<lib::gil_scoped_release>());
  m.def("block_rows", [](const ndb::BlockTensor& x, int start) {
    return x.Rows(start, INT64_MAX);
  });
  m.def("same_blocks", [](Result<ndb::BlockTensor> x) { return x; });
}

}  // namespace ndb_probe

#endif  // TESTS_PEERS_MODULES_NDB_CASTERS_H_
