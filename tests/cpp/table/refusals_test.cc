// Null and malformed arguments, and structs of other versions.

#include <cstdint>
#include <functional>
#include <iterator>
#include <random>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {
namespace {

TEST_F(TableTest, NullArgumentsAreNamed) {
  const ndb::Tensor held = Import("np.ones(6, 'f4')");
  const ndb::Tensor text = Import("'a'");
  const PyRef object = Eval("np.ones(1)");
  ndb_tensor* const t = held.get();
  PyObject* const o = object.get();
  int32_t number = 0;
  float one = 1;
  int64_t dims[NDB_BORROW_DIMS];
  ndb_device device = {};
  ndb_string string = {nullptr, 1};
  ndb_quantization scale = {sizeof scale, 1, &one};
  const ndb_quantization no_scales = {sizeof scale, 1};
  const ndb_executor executor = {sizeof executor};
  ndb_argument* argument = nullptr;
  DLManagedTensorVersioned* managed = nullptr;
  DLManagedTensor* legacy = nullptr;
  const std::pair<std::string, const char*> cases[] = {
      {Said(api.error_new(NDB_TYPE_ERROR, nullptr)), "message"},
      {Said(api.error_raise(nullptr)), "error"},
      {Said(api.dtype_info(NDB_BOOL, nullptr)), "info"},
      {Said(api.dtype_from_name(nullptr, &number)), "name"},
      {Said(api.dtype_from_name("bool", nullptr)), "dtype"},
      {Said(api.device_from_name(nullptr, &device)), "name"},
      {Said(api.device_from_name("cpu", nullptr)), "device"},
      {Said(api.device_name(device, nullptr, 9)), "name"},
      {Said(api.view(nullptr, &view_)), "tensor"},
      {Said(api.view(t, nullptr)), "view"},
      {Said(api.quantization(nullptr, &scale)), "tensor"},
      {Said(api.quantization(t, nullptr)), "quantization"},
      {Said(api.wait(nullptr)), "tensor"},
      {Said(api.allocate(NDB_BOOL, 1, nullptr, nullptr, &out_)), "shape"},
      {Said(api.allocate(NDB_BOOL, 0, nullptr, nullptr, nullptr)), "result"},
      {Said(api.wrap(nullptr, Count, &releases_, nullptr, &out_)), "view"},
      {Said(api.wrap(&view_, Count, &releases_, nullptr, nullptr)), "result"},
      {Said(api.from_strings(nullptr, 1, 0, nullptr, &out_)), "strings"},
      {Said(api.from_strings(&string, 1, 0, nullptr, &out_)), "string 0"},
      {Said(api.read_strings(nullptr, &string, 1)), "tensor"},
      {Said(api.read_strings(text.get(), nullptr, 1)), "strings"},
      {Said(api.conform(nullptr, nullptr, &out_)), "tensor"},
      {Said(api.conform(t, nullptr, nullptr)), "result"},
      {Said(api.copy_into(nullptr, &view_, nullptr)), "destination"},
      {Said(api.copy_into(&view_, nullptr, nullptr)), "source"},
      {Said(api.quantize(nullptr, NDB_INT8, &scale, &out_)), "tensor"},
      {Said(api.quantize(t, NDB_INT8, nullptr, &out_)), "quantization"},
      {Said(api.quantize(t, NDB_INT8, &no_scales, &out_)), "scales"},
      {Said(api.dequantize(nullptr, NDB_FLOAT32, &out_)), "tensor"},
      {Said(api.quantization_from_range(0, 1, NDB_INT8, 0, nullptr, &number)),
       "scale"},
      {Said(api.quantization_from_range(0, 1, NDB_INT8, 0, &one, nullptr)),
       "zero_point"},
      {Said(api.set_executor(&executor)), "schedule"},
      {Said(api.from_dlpack(nullptr, &out_)), "DLPack tensor"},
      {Said(api.from_legacy_dlpack(nullptr, &out_)), "DLPack tensor"},
      {Said(api.to_dlpack(nullptr, &managed)), "tensor"},
      {Said(api.to_dlpack(t, nullptr)), "result"},
      {Said(api.to_legacy_dlpack(nullptr, &legacy)), "tensor"},
      {Said(api.from_python(nullptr, nullptr, &out_, nullptr)), "object"},
      {Said(api.from_python(o, nullptr, nullptr, nullptr)), "result"},
      {Said(api.borrow(nullptr, nullptr, &out_, &view_, dims)), "object"},
      {Said(api.borrow(o, nullptr, nullptr, &view_, dims)), "holder"},
      {Said(api.borrow(o, nullptr, &out_, nullptr, dims)), "view"},
      {Said(api.borrow(o, nullptr, &out_, &view_, nullptr)), "dims"},
      {Said(api.to_numpy(nullptr, nullptr)), "tensor"},
      {Said(api.to_python(nullptr)), "tensor"},
      {Said(api.to_python_like(o, nullptr)), "tensor"},
      {Said(api.to_python_like(nullptr, t)), "like"},
      {Said(api.to_capsule(nullptr, nullptr)), "tensor"},
      {Said(api.array_from_memory(nullptr, Count, &releases_)), "view"},
      {Said(api.finish_array(nullptr, nullptr, &view_, 0)), "room"},
      {Said(api.load_argument(nullptr, nullptr, 0, &out_, nullptr, &argument)),
       "object"},
      {Said(api.load_argument(o, nullptr, 0, nullptr, nullptr, &argument)),
       "result"},
      {Said(api.load_argument(o, nullptr, 0, &out_, nullptr, nullptr)),
       "argument"},
  };
  for (const auto& [said, name] : cases) {
    EXPECT_THAT(
        absl::AsciiStrToLower(said),
        ::testing::ContainsRegex(absl::AsciiStrToLower(name) + "`? is null"));
  }
  EXPECT_EQ(releases_, 3);
  EXPECT_EQ(out_, nullptr);
  EXPECT_EQ(view_.data, data_);

  EXPECT_EQ(api.retain(nullptr), nullptr);
  EXPECT_EQ(api.error_copy(nullptr), nullptr);
  EXPECT_EQ(api.error_kind(nullptr), NDB_NO_ERROR);
  EXPECT_STREQ(api.error_message(nullptr), "");
  EXPECT_EQ(api.error_copy_reason(nullptr) | api.copy_reason(nullptr),
            NDB_REASON_NONE);
  api.release(nullptr);
  api.error_free(nullptr);
  api.delayed_decref(nullptr);
  api.end_argument(nullptr, 0);
}

TEST_F(TableTest, EveryEntryRefusesAMalformedView) {
  static constexpr int64_t kNegative[] = {2, -3};
  static constexpr int64_t kHuge[] = {INT64_MAX, INT64_MAX};
  const std::pair<std::function<void(ndb_view&)>, const char*> cases[] = {
      {[](ndb_view& v) { v.struct_size = 0; }, "struct_size"},
      {[](ndb_view& v) { v.struct_size -= 16; }, "struct_size"},
      {[](ndb_view& v) { v.struct_size = SIZE_MAX; }, "struct_size"},
      {[](ndb_view& v) { v.flags = 2; }, "flags 0x2"},
      {[](ndb_view& v) { v.data = nullptr; }, "data pointer is null"},
      {[](ndb_view& v) { v.shape = nullptr; }, "`shape` is NULL"},
      {[](ndb_view& v) { v.shape = kNegative; }, "negative length"},
      {[](ndb_view& v) { v.shape = kHuge; }, "overflows"},
      {[](ndb_view& v) { v.byte_strides = kHuge; }, "overflows"},
      {[](ndb_view& v) { v.rank = -1; }, "rank is -1"},
      {[](ndb_view& v) { v.rank = 65; }, "rank is 65"},
      {[](ndb_view& v) { v.dtype = 0; }, "dtype number 0"},
      {[](ndb_view& v) { v.dtype = 256 + NDB_FLOAT32; }, "dtype number"},
      {[](ndb_view& v) { v.dtype = NDB_STRING; }, "from_strings"},
      {[](ndb_view& v) { v.packed = 1; }, "can be packed"},
      {[](ndb_view& v) { v.device = {-1, 0}; }, "not valid"},
      {[](ndb_view& v) { v.device = {NDB_CPU, 1}; }, "not valid"},
  };
  for (const auto& [spoil, cause] : cases) {
    ndb_view bad = view_;
    spoil(bad);
    EXPECT_THAT(Said(api.wrap(&bad, Count, &releases_, nullptr, &out_)),
                HasSubstr(cause));
    EXPECT_THAT(Said(api.array_from_memory(&bad, Count, &releases_)),
                HasSubstr(cause));
    EXPECT_THAT(Said(api.copy_into(&bad, &view_, nullptr)), HasSubstr(cause));
    EXPECT_THAT(Said(api.copy_into(&view_, &bad, nullptr)), HasSubstr(cause));
  }
  EXPECT_EQ(releases_, 2 * std::size(cases));
}

TEST_F(TableTest, EveryEntryRefusesAMalformedRequirement) {
  const std::pair<std::function<void(ndb_require&)>, const char*> cases[] = {
      {[](ndb_require& r) { r.struct_size = 0; }, "struct_size"},
      {[](ndb_require& r) { r.dtype = -1; }, "dtype number"},
      {[](ndb_require& r) { r.dtype = 256 + NDB_FLOAT64; }, "dtype number"},
      {[](ndb_require& r) { r.order = 3; }, "unknown order"},
      {[](ndb_require& r) { r.copy = 3; }, "copy mode"},
      {[](ndb_require& r) { r.device.index = 1; }, "not valid"},
      {[](ndb_require& r) { r.rank = -2; }, "rank is -2"},
      {[](ndb_require& r) { r.rank = 65; }, "rank is 65"},
      {[&](ndb_require& r) { r.shape = shape_; }, "rank is not set"},
      {[](ndb_require& r) { r.flags = 3; }, "both packed and padded"},
      {[](ndb_require& r) { r.flags = 1 << 30; }, "flags 0x40000000"},
      {[](ndb_require& r) { r.dtypes = NDB_FLOAT32; }, "NDB_DTYPE_BIT"},
      {[](ndb_require& r) { r.alignment = 3; }, "power of two"},
  };
  const PyRef array = Eval("np.ones((2, 3))");
  const ndb::Tensor tensor = Must(ndb::FromPython(array.get()));
  int64_t dims[NDB_BORROW_DIMS];
  ndb_argument* argument = nullptr;
  for (const auto& [spoil, cause] : cases) {
    ndb_require bad = {sizeof bad};
    spoil(bad);
    EXPECT_THAT(Said(api.from_python(array.get(), &bad, &out_, nullptr)),
                HasSubstr(cause));
    EXPECT_THAT(Said(api.borrow(array.get(), &bad, &out_, &view_, dims)),
                HasSubstr(cause));
    EXPECT_THAT(Said(api.load_argument(array.get(), &bad, NDB_ARGUMENT_CONVERT,
                                       &out_, nullptr, &argument)),
                HasSubstr(cause));
    EXPECT_THAT(Said(api.conform(tensor.get(), &bad, &out_)), HasSubstr(cause));
  }
  EXPECT_EQ(out_, nullptr);
}

TEST_F(TableTest, OtherMalformedArguments) {
  const ndb::Tensor tensor = Import("np.ones(6, 'f4')");
  const float scales[2] = {1, 1};
  const ndb_quantization no_axis = {sizeof no_axis, 2, scales};
  const ndb_export_options legacy = {sizeof legacy, NDB_EXPORT_LEGACY};
  const ndb_wrap_options on_stream = {sizeof on_stream,
                                      NDB_WRAP_READY_ON_STREAM};
  const ndb_allocate_options foreign = {.struct_size = sizeof foreign,
                                        .device = {10, 0}};
  const ndb_copy_options rounded = {.struct_size = sizeof rounded, .round = 4};
  ndb_string strings[2] = {{"a", SIZE_MAX}, {"a", 2}};
  float scale = 0;
  int32_t number = 0;
  const std::pair<std::string, const char*> cases[] = {
      {Said(api.error_new(NDB_NO_ERROR, "why")), "kind 0: why"},
      {Said(api.dtype_from_name("float33", &number)), "float33"},
      {Said(api.allocate(NDB_BOOL, 2, shape_, &foreign, &out_)), "rocm:0"},
      {Said(api.wrap(&view_, nullptr, nullptr, &on_stream, &out_)),
       "no CUDA streams"},
      {Said(api.from_strings(strings, SIZE_MAX, 2, shape_, &out_)),
       "do not fill"},
      {Said(api.from_strings(strings, 2, 1, shape_, &out_)), "overflows"},
      {Said(api.from_strings(strings, 1, 0, nullptr, &out_)),
       "cannot allocate"},
      {Said(api.read_strings(tensor.get(), strings, 6)), "expected strings"},
      {Said(api.read_strings(Import("'a'").get(), strings, 2)),
       "cannot read 2"},
      {Said(api.quantize(tensor.get(), NDB_INT8, &no_axis, &out_)), "has_axis"},
      {Said(api.quantization_from_range(0, 1, NDB_INT8, 3, &scale, &number)),
       "mode 3"},
      {Said(api.copy_into(&view_, &view_, &rounded)), "rounding 4"},
      {Said(api.bit_cast(tensor.get(), NDB_INT8, 3, &out_)), "packing 3"},
      {Said(api.set_num_threads(0)), "from 1 to 256"},
      {Said(api.to_numpy(tensor.get(), &legacy)), "flags 0x8"},
      {Said(static_cast<PyObject*>(api.begin_array(SIZE_MAX))), "MemoryError"},
  };
  for (const auto& [said, cause] : cases) EXPECT_THAT(said, HasSubstr(cause));
  EXPECT_EQ(api.copy_reason_name(-1), nullptr);
  EXPECT_STREQ(api.copy_reason_name(NDB_REASON_SHARED), "shared");
  EXPECT_EQ(api.copy_reason_name(NDB_REASON_SHARED + 1), nullptr);
}

TEST_F(TableTest, TheStructsOfANewerHeader) {
  struct {
    ndb_require known;
    int64_t added;
  } require = {{sizeof require, NDB_FLOAT32}, 0};
  struct {
    ndb_view known;
    int64_t added;
  } view = {{sizeof view}, 99};
  const PyRef array = Eval("np.ones(3, 'f4')");
  ASSERT_EQ(
      Said(api.from_python(array.get(), &require.known, &out_, &view.known)),
      "");
  const ndb::Tensor tensor = Out();
  EXPECT_EQ(view.known.data, tensor.view().data);
  EXPECT_EQ(view.known.struct_size, sizeof view);
  EXPECT_EQ(view.added, 0);
  EXPECT_EQ(Said(api.array_from_memory(&view.known, nullptr, nullptr)), "");
  require.added = 1;
  EXPECT_THAT(
      Said(api.from_python(array.get(), &require.known, &out_, nullptr)),
      HasSubstr("upgrade ndbridge"));
}

// An exact ndarray takes a shortcut in both interfaces, and a subclass does
// not.
TEST_F(TableTest, TheShortcutsDecideAsTheFullImportDoes) {
  Exec(R"(
import random
random.seed(1)
class Slow(np.ndarray): pass
def draw():
    shape = [random.randrange(4) for _ in range(random.randrange(4))]
    a = np.zeros(200, random.choice(["f4", "f4", "f4", "i1", ">f4", md.int4]))
    a = a[random.randrange(5):][:int(np.prod(shape))].reshape(shape, order=random.choice("CF"))
    a = a[(*(slice(None, None, random.choice([1, 1, 1, -1, 2])) for _ in shape), ...)]
    a.flags.writeable = random.random() < 0.7
    return a, a.view(Slow)
)");
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto sometimes = [&](int32_t limit) {
    return random() % 3 == 0 ? static_cast<int32_t>(random() % limit) : 0;
  };
  int shared = 0;
  for (int round = 0; round < 3000; ++round) {
    const PyRef pair = Eval("draw()");
    const int64_t lengths[] = {sometimes(4) - 1, sometimes(4) - 1, -1};
    const int32_t rank = sometimes(4);
    const ndb_require c = {.struct_size = sizeof c,
                           .dtype = sometimes(2) * NDB_FLOAT32,
                           .order = sometimes(3),
                           .writable = sometimes(2),
                           .copy = NDB_COPY_NEVER,
                           .device = {sometimes(2), 0},
                           .shape = rank > 0 ? lengths : nullptr,
                           .rank = rank,
                           .flags = static_cast<uint32_t>(sometimes(3)),
                           .alignment = size_t{1} << sometimes(5),
                           .dtypes = sometimes(2) * NDB_DTYPE_BIT(NDB_INT8) |
                                     sometimes(2) * NDB_DTYPE_BIT(NDB_FLOAT32),
                           .min_rank = sometimes(3),
                           .max_rank = sometimes(4)};
    Require require = {
        .order = static_cast<Order>(c.order),
        .alignment = c.alignment,
        .writable = c.writable != 0,
        .copy = Copy::kNever,
        .dtypes = internal::DTypeSetAccess::OfBits(c.dtypes >> 1),
        .min_rank = c.min_rank};
    if (c.max_rank != 0) require.max_rank = c.max_rank;
    if (c.dtype != 0) require.dtype = DType::kFloat32;
    if (rank > 0) require.shape = absl::MakeSpan(lengths, rank);
    if (c.flags != 0) require.packed = c.flags == NDB_REQUIRE_PACKED;

    PyObject* exact = PyTuple_GetItem(pair.get(), 0);
    const bool meets = FromPython(PyTuple_GetItem(pair.get(), 1), require).ok();
    ASSERT_EQ(FromPython(exact, require).ok(), meets) << round;
    ASSERT_EQ(Borrow(exact, require).ok(), meets) << round;
    ASSERT_EQ(ndb::Error(&api, api.from_python(exact, &c, &out_, nullptr)).ok(),
              meets)
        << round;
    Out();
    ndb_argument* argument = nullptr;
    ASSERT_EQ(ndb::Error(&api, api.load_argument(exact, &c, 0, &out_, nullptr,
                                                 &argument))
                  .ok(),
              meets)
        << round;
    Out();
    shared += meets ? 1 : 0;
  }
  EXPECT_GT(shared, 500);
  EXPECT_LT(shared, 2500);
}

}  // namespace
}  // namespace ndbridge::test
