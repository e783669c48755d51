// Fails each allocation of each crossing in turn. CTest sets
// PYTHONMALLOC=malloc, so that Python's allocations come through here too.

#include <atomic>
#include <cstddef>
#include <functional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/embed/function.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/embed/loan.h"
#include "ndbridge/embed/object.h"
#include "ndbridge/ndb.h"
#include "ndbridge/ndb/host.h"
#include "tests/cpp/python/support.h"

namespace {

// The main thread's allocations until one fails; negative for none. With MinGW,
// a thread_local would itself allocate.
constinit std::atomic<int> budget = -1;
const std::thread::id kMainThread = std::this_thread::get_id();

bool Fails() {
  if (budget < 0 || std::this_thread::get_id() != kMainThread) return false;
  return budget-- == 0;
}

// The result of `function`, which is the test's own work and must not fail.
template <class Function>
auto Unfailing(Function function) {
  const int left = budget.exchange(-1);
  auto result = function();
  budget = left;
  return result;
}

}  // namespace

#if NDBRIDGE_WINDOWS

// The linker leads this program's calls here, and Python is given a hook.
extern "C" {
void* __real_malloc(size_t size);
void* __wrap_malloc(size_t size) {
  return Fails() ? nullptr : __real_malloc(size);
}
}

const bool kPythonIsHooked = [] {
  PyPreConfig config;
  PyPreConfig_InitPythonConfig(&config);
  Py_PreInitialize(&config);  // It would replace the hook.
  static PyMemAllocatorEx plain;
  PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &plain);
  PyMemAllocatorEx failing = plain;
  failing.malloc = [](void* context, size_t size) {
    return Fails() ? nullptr : plain.malloc(context, size);
  };
  failing.calloc = [](void* context, size_t count, size_t size) {
    return Fails() ? nullptr : plain.calloc(context, count, size);
  };
  for (auto domain : {PYMEM_DOMAIN_RAW, PYMEM_DOMAIN_MEM, PYMEM_DOMAIN_OBJ}) {
    PyMem_SetAllocator(domain, &failing);
  }
  return true;
}();

#else

// NOLINTBEGIN(bugprone-reserved-identifier): glibc's names.
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
// NOLINTEND(bugprone-reserved-identifier)

[[gnu::visibility("default")]] void* malloc(size_t size) noexcept {
  return Fails() ? nullptr : __libc_malloc(size);
}
[[gnu::visibility("default")]] void* calloc(size_t count,
                                            size_t size) noexcept {
  return Fails() ? nullptr : __libc_calloc(count, size);
}
}

#endif

namespace ndbridge::test {
namespace {

class AllocationTest : public PythonTest {
 protected:
  // `crossing` gets an owner, and returns whether it succeeded.
  void FailEachAllocation(
      const std::function<bool(std::shared_ptr<void>)>& crossing) {
    // These take up the blocks that the library keeps for reuse.
    std::vector<PyRef> hoard;
    hoard.reserve(100);
    const PyRef array = Eval("np.ones(1)");
    ASSERT_TRUE(crossing(nullptr));  // Fills the caches.
    int failures = 0;
    for (int nth = 0;; ++nth) {
      for (int i = 0; i < 9; ++i)
        hoard.push_back(Must(ToNumpy(Must(FromPython(array.get())))));
      const int64_t live = internal::ReadStats().live;
      std::atomic<int> releases = 0;
      auto owner = CountingOwner(releases);
      budget = nth;
      const bool succeeded = crossing(std::move(owner));
      const bool reached = budget.exchange(-1) < 0;
      owner.reset();
      DrainDecrefCache();
      ASSERT_EQ(releases, 1) << nth;
      ASSERT_EQ(internal::ReadStats().live, live) << nth;
      ASSERT_EQ(PyErr_Occurred(), nullptr) << nth;
      hoard.clear();
      failures += succeeded ? 0 : 1;
      if (!reached) {
        ASSERT_TRUE(succeeded);
        break;
      }
    }
    EXPECT_GT(failures, 0);
  }

  template <class Export>
  void FailExport(DType dtype, Export give) {
    FailEachAllocation([&](std::shared_ptr<void> owner) {
      auto tensor = Tensor::Wrap(std::move(owner), {data_, dtype, {2, 2}});
      return tensor.ok() && give(*std::move(tensor)).ok();
    });
  }

  void FailImport(const char* expression, const Require& require) {
    SCOPED_TRACE(expression);
    const PyRef object = Eval(expression);
    const Py_ssize_t references = Py_REFCNT(object.get());
    FailEachAllocation(
        [&](const auto&) { return FromPython(object.get(), require).ok(); });
    EXPECT_EQ(Py_REFCNT(object.get()), references);
  }

  float data_[4] = {};
};

TEST_F(AllocationTest, Exports) {
  const auto f32 = DType::kFloat32;
  FailEachAllocation([&](std::shared_ptr<void> owner) {
    auto deleter = Unfailing([&] {
      return absl::AnyInvocable<void()>([held = std::move(owner)] {});
    });
    return ArrayFromMemory({data_, f32, {4}}, std::move(deleter)).ok();
  });
  FailExport(f32, [](Tensor t) { return ToNumpy(std::move(t)); });
  FailExport(DType::kResource, [](Tensor t) { return ToNumpy(std::move(t)); });
  FailExport(f32, [](const Tensor& t) { return ToCapsule(t); });
  FailExport(DType::kInt4,
             [](const Tensor& t) { return ToCapsule(t, {.legacy = true}); });
  FailExport(f32, [](const Tensor& t) {
    return ValueToPython(
        Unfailing([&] { return Value(List{t, Dict{{"k", t}}}); }));
  });
  FailExport(f32, [](Tensor t) {
    auto managed = ToDLPack(std::move(t));
    return managed.ok() ? FromDLPack(*managed) : managed.status();
  });
}

TEST_F(AllocationTest, Conversions) {
  const auto f32 = DType::kFloat32;
  const Quantization scale = {.scales = {1, 2}, .axis = 0};
  FailExport(f32, [](const Tensor& t) {
    return Conform(t, {.dtype = DType::kFloat8E5M2});
  });
  FailExport(f32, [&](const Tensor& t) {
    auto quantized = Quantize(t, DType::kQInt8,
                              Unfailing([&] { return Quantization(scale); }));
    return quantized.ok() ? Dequantize(*quantized) : quantized;
  });
  const Value list = List{"some text that is too long to be inline", 2};
  FailEachAllocation([&](const auto&) { return list.As<Tuple>().ok(); });
}

// Building an error's message can fail too.
TEST_F(AllocationTest, Refusals) {
  const Tensor tensor = TensorOf<float>({1, 2}, {2});
  const PyRef ragged = Eval("[[1], 2]");
  const std::function<absl::Status()> refusals[] = {
      [] { return ParseDevice("none").status(); },
      [] { return Tensor::Allocate(DType::kInt8, {-1}).status(); },
      [] { return SetNumThreads(-1); },
      [&] { return Flat<int>(tensor.view()).status(); },
      [&] { return Accessor<float, 2>::Create(tensor.view()).status(); },
      [&] { return Conform(tensor, {.dtype = DType::kInt8}).status(); },
      [&] { return Dequantize(tensor).status(); },
      [&] { return FromPython(ragged.get()).status(); },
      [&] { return Borrow(Py_None).status(); },
      [] { return ToNumpy(Tensor()).status(); },
      [&] { return ToPythonLike(nullptr, tensor).status(); },
      [] { return ToDLPack(Tensor()).status(); }};
  for (const auto& refusal : refusals) {
    bool reached = true;
    for (int nth = 0; reached; ++nth) {
      budget = nth;
      const absl::Status status = refusal();
      reached = budget.exchange(-1) < 0;
      ASSERT_FALSE(status.ok());
    }
  }
}

TEST_F(AllocationTest, CallsBothWaysWithALoan) {
  const Interpreter python = Must(Interpreter::Start());
  ASSERT_THAT(python.AddModule(
                  "host", {{"first", [](const Tuple& in) { return in[0]; }}}),
              IsOk());
  const Function first = Must(Function::FromModule("host", "first"));
  FailEachAllocation([&](std::shared_ptr<void> owner) {
    auto loan = Loan::Create({data_, DType::kFloat32, {4}});
    if (!loan.ok()) return false;
    const auto result = first(loan->tensor());
    return Unfailing([&] {
      std::move(*loan).KeepAlive(std::move(owner));
      return result.ok();
    });
  });
}

TEST_F(AllocationTest, CallbacksAndObjects) {
  const Interpreter python = Must(Interpreter::Start());
  const PyRef function = Eval("lambda x, **keywords: x.T");
  const CallOptions later = {CallOptions::Clock::now() + std::chrono::hours(1)};
  FailExport(DType::kFloat32, [&](const Tensor& t) -> absl::Status {
    const auto callback = Callback::FromPython(function.get());
    if (!callback.ok()) return callback.status();
    return callback->Call({t}, {{.dtype = DType::kFloat32}}, later).status();
  });
  FailExport(DType::kFloat32, [&](const Tensor& t) -> absl::StatusOr<Value> {
    const auto object = Object::FromPython(function.get());
    if (!object.ok()) return object.status();
    const auto result =
        object->Call({t}, Unfailing([&] { return Keywords{{"k", t}}; }));
    if (!result.ok()) return result.status();
    return result->ToValue();
  });
}

TEST_F(AllocationTest, ThroughTheTable) {
  const PyRef list = Eval("[[1.5], [2.5]]");
  const float step = 2;
  const ndb_quantization scale = {sizeof scale, 1, &step};
  FailEachAllocation([&](std::shared_ptr<void> owner) {
    const auto wrapped = ndb::Tensor::Wrap(std::move(owner), {data_, {2, 2}});
    if (!wrapped || !ndb::Quantize(*wrapped, NDB_INT8, scale)) return false;
    const auto array = ndb::FromPython<ndb::Array<const float>>(list.get());
    if (!array) return false;
    const PyRef result = PyRef::Steal(ndb::ToNumpy(*array));
    PyErr_Clear();
    // An error that cannot be allocated is still an error.
    return result && ndb::Tensor::Allocate(NDB_BOOL, {-1}).error().kind() ==
                         NDB_VALUE_ERROR;
  });
}

TEST_F(AllocationTest, Imports) {
  Exec(R"(
class Producer:
    def __dlpack__(self, **options): return array.__dlpack__(**options)
class OldProducer:
    def __dlpack__(self): return array.__dlpack__()
class Forwarder:
    def __dlpack__(self, **options): return OldProducer().__dlpack__(**options)
array = np.ones(3)
)");
  FailImport("np.ones((2, 3))", {});
  FailImport("np.ones((2, 3), '>f8').T",
             {.dtype = DType::kBfloat16, .order = Order::kC});
  FailImport("np.ones(3, md.int4)", {.packed = true});
  FailImport("np.array([b'ab', 'cd'], object)", {});
  FailImport("bytearray(3)", {});
  FailImport("[1.5, 2.5]", {});
  FailImport("[[1.5], [np.float32(2)]]", {});
  FailImport("np.fromiter(np.ones((2, 3)), object)", {});
  FailImport("[['a'], np.array(['b'])]", {});
  FailImport("np.array(['a', 'b'], 'T')", {});
  FailImport("Producer()", {});
  FailImport("Forwarder()", {});  // A kept exception refers to it.
  const PyRef nested = Eval("[array, {'k': array}]");
  FailEachAllocation(
      [&](const auto&) { return ValueFromPython(nested.get()).ok(); });
}

// This binary links the runtime, so ndb/host.h uses that and loads nothing.
TEST_F(AllocationTest, HostingTable) {
  const ndb::Interpreter python = ndb::Interpreter::Start().value();
  ASSERT_EQ(python.host(), ndb_linked_host_api());
  const auto pair = [](const ndb::Dict& dict, const std::string& text) {
    return Unfailing([&] { return ndb::Tuple::Of(dict, text); });
  };
  const std::string long_text(100, 'x');
  ASSERT_TRUE(
      python.Define("table", "pair", pair, {"a", {"b", long_text}}).ok());
  const ndb::Function function =
      python.FunctionFromModule("table", "pair").value();
  const ndb::Object object =
      python.Import("table").value().Attribute("pair").value();
  const auto nested = [&](std::shared_ptr<void> owner) {
    return Unfailing([&] {
      const ndb::Spec spec(data_, {4});
      return ndb::Dict{
          {long_text,
           ndb::List::Of(ndb::Tensor::Wrap(std::move(owner), spec).value(),
                         long_text)}};
    });
  };
  FailEachAllocation([&](std::shared_ptr<void> owner) {
    const ndb::Result<ndb::Value> result = function(nested(std::move(owner)));
    return result && result->As<ndb::List>();
  });
  FailEachAllocation([&](std::shared_ptr<void> owner) {
    const ndb::Result<ndb::Object> result = object(nested(std::move(owner)));
    return result && result->ToValue();
  });
  FailEachAllocation([&](std::shared_ptr<void> owner) {
    const ndb_host_parameter parameter = {"x", NDB_IS_TEXT};
    const ndb_host_function definition = {
        sizeof definition,
        "f",
        long_text.c_str(),
        &parameter,
        1,
        [](void*, const ndb_value*, ndb_value*) -> ndb_error* {
          return nullptr;
        },
        Unfailing([&] { return new std::shared_ptr<void>(std::move(owner)); }),
        [](void* kept) { delete static_cast<std::shared_ptr<void>*>(kept); }};
    ndb_handle* made = nullptr;
    const ndb::Error error(ndb::Api(),
                           python.host()->make_function(&definition, &made));
    python.host()->release(made);
    return error.ok();
  });
}

}  // namespace
}  // namespace ndbridge::test
