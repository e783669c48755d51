// Each entry does its job.

#include <dlpack/dlpack.h>

#include <atomic>
#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/cpp/table/support.h"

namespace ndbridge::test {
namespace {

TEST_F(TableTest, EveryEntryIsFilledIn) {
  EXPECT_EQ(api.struct_size, sizeof api);
  EXPECT_EQ(api.version, NDB_API_VERSION);
  for (size_t at = offsetof(ndb_api, error_new); at < sizeof api;
       at += sizeof(void*)) {
    void* entry = nullptr;
    std::memcpy(&entry, reinterpret_cast<const char*>(&api) + at, sizeof entry);
    EXPECT_NE(entry, nullptr) << at;
  }
}

TEST_F(TableTest, NamesDTypesAndDevices) {
  ASSERT_EQ(api.dtype_count, AllDTypes().size());
  for (int32_t dtype = 1; dtype <= api.dtype_count; ++dtype) {
    ndb_dtype_info info = {sizeof info};
    int32_t found = 0;
    ASSERT_EQ(Said(api.dtype_info(dtype, &info)), "");
    ASSERT_EQ(Said(api.dtype_from_name(info.name, &found)), "");
    EXPECT_EQ(found, dtype);
    EXPECT_STREQ(info.name, ndb::internal::kDTypeFacts[dtype].name);
    EXPECT_EQ(info.itemsize, ndb::internal::kDTypeFacts[dtype].itemsize);
  }
  ndb_dtype_info info = {sizeof info};
  ASSERT_EQ(Said(api.dtype_info(NDB_QINT16, &info)), "");
  EXPECT_THAT((std::vector{info.kind, info.bits, info.storage, info.alignment,
                           info.dlpack, info.tensorflow, info.onnx}),
              ElementsAre(NDB_KIND_SIGNED, 16, NDB_INT16, 2, 0, 15, 5));

  EXPECT_STREQ(ndb::Info(NDB_BFLOAT16).name, "bfloat16");
  EXPECT_STREQ(ndb::Info(-1).name, "");
  static_assert(kDTypeOf<ndb::Bfloat16> == DType::kBfloat16);

  ndb_device device = {};
  char name[32];
  ASSERT_EQ(Said(api.device_from_name("cuda:3", &device)), "");
  ASSERT_EQ(Said(api.device_name(device, name, sizeof name)), "");
  EXPECT_STREQ(name, "cuda:3");
  EXPECT_EQ(Said(api.device_name({INT32_MAX, INT32_MAX}, name, sizeof name)),
            "");
  EXPECT_THAT(Said(api.device_name(device, name, 6)), HasSubstr("do not fit"));
}

TEST_F(TableTest, ErrorsKeepTheirKindReasonAndException) {
  Exec(
      "kinds = ValueError, TypeError, BufferError, OverflowError, MemoryError, "
      "RuntimeError");
  const PyRef kinds = Eval("kinds");
  for (int kind = NDB_VALUE_ERROR; kind <= NDB_RUNTIME_ERROR; ++kind) {
    ndb_error* error = api.error_new(kind, "why");
    EXPECT_EQ(api.error_kind(error), kind);
    EXPECT_EQ(api.error_raise(error), nullptr);
    EXPECT_EQ(PyErr_Occurred(), PyTuple_GetItem(kinds.get(), kind - 1));
    PyErr_Clear();
  }
  const auto refused =
      ndb::FromPython(Eval("np.ones(4)[::2]").get(),
                      ndb::Require().order(NDB_C_ORDER).writable());
  EXPECT_EQ(refused.error().kind(), NDB_COPY_REQUIRED_ERROR);
  EXPECT_STREQ(api.copy_reason_name(refused.error().copy_reason()), "order");

  for (const int kind : {NDB_INDEX_ERROR, NDB_DEADLINE_EXCEEDED, NDB_CANCELLED})
    EXPECT_EQ(ndb::Error(kind, "why").kind(), kind);

  Exec("stop = KeyboardInterrupt()");
  PyErr_SetObject(PyExc_KeyboardInterrupt, Eval("stop").get());
  ndb::Error interrupt = ndb::Error::FromPython();
  ndb::Error copy;
  std::thread([&] { copy = ndb::Error(std::exchange(interrupt, {})); }).join();
  EXPECT_EQ(copy.kind(), NDB_INTERRUPT);
  copy.Raise();
  Set("raised", internal::TakeException());
  EXPECT_TRUE(Holds("raised is stop"));
}

TEST_F(TableTest, AnErrorKnowsItsPythonClassesWhereverItArose) {
  Exec(R"(
import json
class Hidden(type):
  def __getattribute__(cls, name): raise RuntimeError(name)
class Outer:
  class Refused(json.JSONDecodeError, metaclass=Hidden): pass
refusal = Outer.Refused("no", "", 0)
def fail(): raise json.JSONDecodeError("no", "", 0)
class Producer:
  def __array__(self, dtype=None, copy=None): fail()
)");
  PyErr_SetObject(Eval("Outer.Refused").get(), Eval("refusal").get());
  const ndb::Error taken = ndb::Error::FromPython();
  EXPECT_TRUE(IsPythonError(taken, "Outer.Refused"));
  const ndb::Error imported = ndb::FromPython(Eval("Producer()").get()).error();
  const ndb::Error called =
      Must(ndb::Callback::FromPython(Eval("fail").get())).Run({});
  for (const ndb::Error& error : {taken, imported, called}) {
    for (const char* name : {"json.decoder.JSONDecodeError", "JSONDecodeError",
                             "builtins.ValueError", "BaseException"})
      EXPECT_TRUE(IsPythonError(error, name)) << name << error.message();
    for (const char* name : {"KeyError", "Error", "json", ""})
      EXPECT_FALSE(IsPythonError(error, name)) << name;
    EXPECT_FALSE(IsPythonError(error, nullptr));
  }
  EXPECT_FALSE(IsPythonError(ndb::Error(NDB_VALUE_ERROR, "own"), "ValueError"));
  EXPECT_FALSE(IsPythonError(ndb::Error(), "BaseException"));
}

TEST_F(TableTest, WrappedMemoryIsReleasedOnceWithTheLastView) {
  ASSERT_EQ(Said(api.wrap(&view_, Count, &releases_, nullptr, &out_)), "");
  Bind("a", api.to_numpy(Out().get(), nullptr));
  Bind("b", api.array_from_memory(&view_, Count, &releases_));
  Exec("a = a[1]; a[0] = 9; b = b.T");
  EXPECT_TRUE(Holds("b.tolist() == [[0, 9], [1, 4], [2, 5]]"));
  EXPECT_EQ(releases_, 0);
  Exec("del a, b");
  EXPECT_EQ(releases_, 2);
}

TEST_F(TableTest, AReleaseThatBlocksNeverRunsOnTheCallersThread) {
  const ndb_wrap_options options = {sizeof options, NDB_WRAP_RELEASE_MAY_BLOCK};
  const auto take_gil = [](void* counter) {
    std::thread([] { PyGILState_Release(PyGILState_Ensure()); }).join();
    ++*static_cast<std::atomic<int>*>(counter);
  };
  std::atomic<int> releases = 0;
  ASSERT_EQ(Said(api.wrap(&view_, take_gil, &releases, &options, &out_)), "");
  api.release(out_);
  EXPECT_NE(Said(api.wrap(nullptr, take_gil, &releases, &options, &out_)), "");
  api.drain();
  EXPECT_EQ(releases, 2);
}

TEST_F(TableTest, PendingElementsAreAwaited) {
  ndb_wrap_options options = {sizeof options};
  options.wait = [](void* data) -> ndb_error* {
    if (static_cast<float*>(data)[1] < 0)
      return api.error_new(NDB_VALUE_ERROR, "it failed");
    static_cast<float*>(data)[0] = PyGILState_Check() != 0 ? -7 : 7;
    return nullptr;
  };
  ASSERT_EQ(Said(api.wrap(&view_, nullptr, data_, &options, &out_)), "");
  const ndb::Tensor tensor = Out();
  Bind("t", ndb::ToNumpy(tensor));
  EXPECT_TRUE(Holds("t[0, 0] == 7"));
  EXPECT_EQ(ElementsOf<double>(tensor)[0], 7);
  data_[1] = -1;
  EXPECT_STREQ(tensor.Wait().message(), "it failed");
  EXPECT_EQ(Said(ndb::ToNumpy(tensor)), "ValueError: it failed");
}

TEST_F(TableTest, AllocatesAndCopiesIntoSharedMemory) {
  ndb_allocate_options options = {.struct_size = sizeof options,
                                  .flags = NDB_ALLOCATE_SHARED};
  const ndb::Tensor made = Must(ndb::Tensor::Allocate(NDB_INT8, {3}, &options));
  EXPECT_TRUE(made.shared());
  options.flags = 0;
  EXPECT_FALSE(Must(ndb::Tensor::Allocate(NDB_INT8, {3}, &options)).shared());
  EXPECT_EQ(api.shared(nullptr), 0);

  const ndb_require shared = {.struct_size = sizeof shared,
                              .flags = NDB_REQUIRE_SHARED};
  const auto import = [&](const char* code) {
    EXPECT_EQ(Said(api.from_python(Eval(code).get(), &shared, &out_, nullptr)),
              "");
    return Out();
  };
  Bind("made", ndb::ToNumpy(made));
  const ndb::Tensor same = import("made");
  EXPECT_EQ(same.view().data, made.view().data);
  const ndb::Tensor copy = import("np.array([1.0, 2.0])");
  EXPECT_TRUE(copy.shared());
  EXPECT_EQ(copy.copy_reason(), NDB_REASON_SHARED);
  EXPECT_THAT(ElementsOf<double>(copy), ElementsAre(1, 2));
}

TEST_F(TableTest, Allocates) {
  const ndb_allocate_options options = {sizeof options, NDB_F_ORDER, 0, 4096};
  const ndb::Tensor tensor =
      Must(ndb::Tensor::Allocate(NDB_BFLOAT16, {2, 3}, &options));
  const ndb::View view = tensor.view();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(view.data) % 4096, 0);
  EXPECT_THAT((std::vector{view.byte_strides[0], view.byte_strides[1]}),
              ElementsAre(2, 4));
  EXPECT_THAT(
      (std::vector{view.rank, view.dtype, view.writable, view.device.type}),
      ElementsAre(2, NDB_BFLOAT16, 1, NDB_CPU));
}

TEST_F(TableTest, Strings) {
  const ndb_string given[] = {{"a\0b", 3}, {nullptr, 0}, {"c", 1}, {"d", 1}};
  const ndb::Tensor made = Must(ndb::Tensor::FromStrings(given, 4, {2, 2}));
  Bind("s", ndb::ToNumpy(made));
  EXPECT_TRUE(Holds("s.tolist() == [[b'a\\0b', b''], [b'c', b'd']]"));
  const ndb::Tensor strided = Import("s.T", ndb::Require().order(NDB_F_ORDER));
  ndb_string read[4];
  ASSERT_EQ(Said(api.read_strings(strided.get(), read, 4)), "");
  std::vector<std::string> texts;
  for (const ndb_string& text : read) texts.emplace_back(text.data, text.size);
  EXPECT_THAT(texts, ElementsAre(std::string("a\0b", 3), "c", "", "d"));
}

TEST_F(TableTest, APythonOwnerIsKeptUntilAnyThreadDropsIt) {
  Exec("import weakref; owner = np.ones(6, 'f4'); alive = weakref.ref(owner)");
  ndb::Tensor tensor =
      Must(ndb::Tensor::Wrap(Eval("owner").get(), {+data_, {6}}));
  Exec("del owner");
  api.drain();
  EXPECT_EQ(Eval("alive() is None").get(), Py_False);
  std::thread([&] { tensor = {}; }).join();
  api.drain();
  EXPECT_EQ(Eval("alive() is None").get(), Py_True);
  PyObject* null = nullptr;
  EXPECT_STREQ(ndb::Tensor::Wrap(null, {+data_, {6}}).error().message(),
               "the owner is null");
}

TEST_F(TableTest, ArraysBecomeConstAndResultsAreAssigned) {
  auto result = ndb::Array<float, ndb::Rank<2>>::Allocate({1});
  ASSERT_FALSE(result);
  result = ndb::Array<float, ndb::Rank<2>>::Allocate({2, 3});
  ASSERT_TRUE(result);
  const ndb::Array<const float, ndb::Rank<2>> read_only = *result;
  EXPECT_EQ(read_only.data(), result->data());
  result = ndb::Error(NDB_VALUE_ERROR, "why");
  EXPECT_STREQ(result.error().message(), "why");
  EXPECT_EQ(read_only.length(-1), 3);
}

TEST_F(TableTest, TheFlagsOfARequirementAddUp) {
  EXPECT_EQ(ndb::Require()
                .packed()
                .shared()
                .accept_scale()
                .non_blocking()
                .packed(false)
                .accept_scale(false)
                .get()
                .flags,
            NDB_REQUIRE_PADDED | NDB_REQUIRE_SHARED | NDB_REQUIRE_NON_BLOCKING);
  const PyRef row = Eval("np.ones(1)");
  EXPECT_FALSE(ndb::FromPython(row.get(), ndb::Require().ranks(0, 0)));
  EXPECT_TRUE(ndb::FromPython(row.get(), ndb::Require().ranks(1)));
  EXPECT_FALSE(ndb::FromPython(row.get(), ndb::Require().dtypes({-1})));
}

TEST_F(TableTest, CopiesAndCasts) {
  const ndb::Tensor swapped =
      Import("np.arange(6, dtype='>f8').reshape(3, 2).T");
  EXPECT_EQ(swapped.copy_reason(), NDB_REASON_BYTE_ORDER);
  ASSERT_TRUE(ndb::CopyInto(view_, swapped.view()).ok());
  EXPECT_THAT(data_, ElementsAre(0, 2, 4, 1, 3, 5));

  const ndb::Tensor large = Import("np.float32([1e9])");
  const ndb::Tensor small = Must(ndb::Tensor::Allocate(NDB_FLOAT8_E4M3FN, {1}));
  const ndb_copy_options saturate = {sizeof saturate, NDB_COPY_SATURATE};
  ASSERT_TRUE(ndb::CopyInto(small.view(), large.view(), &saturate).ok());
  EXPECT_THAT(ElementsOf<float>(small), ElementsAre(448));

  const ndb::Tensor halves = Import("np.array([0.5, 1.5, -1.75])");
  const ndb::Tensor whole = Must(ndb::Tensor::Allocate(NDB_INT8, {3}));
  ndb_copy_options round = {.struct_size = sizeof round};
  EXPECT_THAT(ndb::CopyInto(whole.view(), halves, &round).message(),
              HasSubstr("how to round"));
  round.round = NDB_ROUND_NEAREST;
  ASSERT_TRUE(ndb::CopyInto(whole.view(), halves, &round).ok());
  EXPECT_THAT(ElementsOf<int8_t>(whole), ElementsAre(0, 2, -2));
  round.round = NDB_ROUND_TRUNC;
  ASSERT_TRUE(ndb::CopyInto(whole.view(), halves, &round).ok());
  EXPECT_THAT(ElementsOf<int8_t>(whole), ElementsAre(0, 1, -1));

  const ndb::Tensor packed =
      Import("np.array([1, 2], md.uint4)", ndb::Require().packed());
  EXPECT_EQ(*static_cast<uint8_t*>(packed.view().data), 0x21);
  EXPECT_THAT(
      ndb::FromPython(Eval("np.ones(1)").get(),
                      ndb::Require().device({NDB_CUDA, 0}).same_device())
          .error()
          .message(),
      HasSubstr("on cpu to one on cuda:0"));
}

TEST_F(TableTest, Quantizes) {
  const float scales[] = {1, 0.5};
  const int32_t zero_points[] = {0, 10};
  const ndb_quantization scale = {sizeof scale, 2, scales, zero_points, 1, 0};
  const ndb::Tensor stored = Must(
      ndb::Quantize(Import("np.float32([[1, 2], [3, 4]])"), NDB_QUINT8, scale));
  ASSERT_EQ(Said(api.with_quantization(stored.get(), nullptr, &out_)), "");
  EXPECT_THAT(ElementsOf<uint8_t>(Out()), ElementsAre(1, 2, 16, 18));
  const ndb_quantization kept = stored.quantization();
  EXPECT_EQ(kept.count, 2);
  EXPECT_EQ(kept.zero_points[1], 10);

  const ndb_wrap_options options = {sizeof options, 0, &kept};
  const ndb::View view = stored.view();
  ASSERT_EQ(Said(api.wrap(&view, nullptr, nullptr, &options, &out_)), "");
  EXPECT_THAT(ElementsOf<float>(Must(ndb::Dequantize(Out()))),
              ElementsAre(1, 2, 3, 4));
  const ndb_export_options tagged = {sizeof tagged,
                                     NDB_EXPORT_TAGGED | NDB_EXPORT_READ_ONLY};
  Bind("a", ndb::ToNumpy(stored, &tagged));
  EXPECT_TRUE(Holds("a.dtype.names == ('quint8',) and not a.flags.writeable"));
  const ndb_export_options text = {sizeof text, NDB_EXPORT_TEXT};
  Bind("a", ndb::ToNumpy(Import("[b'word']"), &text));
  EXPECT_TRUE(Holds("a.dtype.kind == 'T' and a[0] == 'word'"));

  float step = 0;
  int32_t zero_point = 0;
  ASSERT_EQ(Said(api.quantization_from_range(
                0, 255, NDB_QINT8, NDB_RANGE_MIN_FIRST, &step, &zero_point)),
            "");
  EXPECT_EQ(step, 1);
  EXPECT_EQ(zero_point, -128);
}

TEST_F(TableTest, DLPack) {
  ASSERT_EQ(Said(api.wrap(&view_, Count, &releases_, nullptr, &out_)), "");
  DLManagedTensorVersioned* managed = nullptr;
  DLManagedTensor* legacy = nullptr;
  ASSERT_EQ(Said(api.to_dlpack(Out().get(), &managed)), "");
  EXPECT_EQ(managed->dl_tensor.data, data_);
  ASSERT_EQ(Said(api.from_dlpack(managed, &out_)), "");
  const ndb_export_options options = {sizeof options, NDB_EXPORT_LEGACY};
  Bind("capsule", api.to_capsule(out_, &options));
  EXPECT_TRUE(Holds("'\"dltensor\"' in repr(capsule)"));
  ASSERT_EQ(Said(api.to_legacy_dlpack(Out().get(), &legacy)), "");
  Exec("del capsule");
  EXPECT_EQ(releases_, 0);
  EXPECT_THAT(Said(api.from_legacy_dlpack(legacy, nullptr)), HasSubstr("NULL"));
  EXPECT_EQ(releases_, 1);
}

TEST_F(TableTest, ABorrowedViewSurvivesAReshapeInPlace) {
  Exec("a = np.ones((2, 3)); deep = np.ones([1] * 9)");
  const PyRef array = Eval("a");
  const Py_ssize_t references = Py_REFCNT(array.get());
  const ndb::Borrowed borrowed(array.get());
  EXPECT_EQ(Py_REFCNT(array.get()), references);
  Exec("a.resize((1, 1, 6), refcheck=False)");
  EXPECT_EQ(borrowed.view().shape[1], 3);
  const ndb::Borrowed deep(Eval("deep").get());
  EXPECT_EQ(deep.view().rank, 9);
  const ndb::Borrowed list(Eval("[1, 2]").get(),
                           ndb::Require().dtype(NDB_INT8));
  EXPECT_EQ(static_cast<int8_t*>(list.view().data)[1], 2);
  EXPECT_EQ(list.copy_reason(), NDB_REASON_SEQUENCE);
  const ndb::Borrowed refused(Py_None);
  EXPECT_FALSE(refused);
  EXPECT_EQ(refused.view().data, nullptr);
  EXPECT_EQ(refused.view().size(), 0);
}

TEST_F(TableTest, AnyThreadDropsWithoutTheGil) {
  Exec(
      "import weakref; a, b = np.ones(1), np.ones(1); alive = [weakref.ref(a), "
      "weakref.ref(b)]");
  ndb::Tensor tensor = Import("a");
  PyObject* object = Eval("b").release();
  Exec("del a, b");
  std::thread([&] {
    tensor = {};
    api.delayed_decref(object);
  }).join();
  api.drain();
  EXPECT_TRUE(Holds("all(ref() is None for ref in alive)"));
}

// The executor's threads have another rounding mode, or run only after the
// copy.
TEST_F(TableTest, AHostsExecutorHelpsWithLargeCopies) {
  struct Host {
    bool late = false;
    std::vector<std::thread> threads;
    std::vector<std::pair<void (*)(void*), void*>> postponed;
    int releases = 0;
  } host;
  const ndb_executor executor = {
      sizeof executor, &host,
      [](void* context, void (*task)(void*), void* argument) {
        Host& self = *static_cast<Host*>(context);
        if (self.late) return self.postponed.push_back({task, argument});
        self.threads.emplace_back([=] {
          std::fesetround(FE_UPWARD);
          task(argument);
        });
      },
      [](void* context) { ++static_cast<Host*>(context)->releases; }};
  ASSERT_EQ(Said(api.set_num_threads(3)), "");
  ASSERT_EQ(Said(api.set_executor(&executor)), "");
  Exec("x = np.random.default_rng(1).random(1 << 22)");
  for (const bool late : {false, true}) {
    host.late = late;
    Bind("y", ndb::ToNumpy(Import("x", ndb::Require().dtype(NDB_FLOAT32))));
    EXPECT_TRUE(Holds("np.array_equal(y, x.astype('f4'))"));
  }
  EXPECT_EQ(host.threads.size(), 2);
  EXPECT_EQ(host.postponed.size(), 2);
  ASSERT_EQ(Said(api.set_num_threads(1)), "");
  Import("x", ndb::Require().dtype(NDB_FLOAT32));
  EXPECT_EQ(host.postponed.size(), 2);
  ASSERT_EQ(Said(api.set_executor(nullptr)), "");
  EXPECT_EQ(host.releases, 1);
  for (std::thread& thread : host.threads) thread.join();
  for (const auto& [task, argument] : host.postponed) task(argument);
}

}  // namespace
}  // namespace ndbridge::test
