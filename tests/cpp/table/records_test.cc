// Records and times, in the C table and on ndbridge.h.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "ndbridge/adapters/typed_tensor.h"
#include "ndbridge/convert/copy.h"
#include "ndbridge/core/access.h"
#include "ndbridge/core/described.h"
#include "ndbridge/core/views.h"
#include "ndbridge/ndb/span.h"
#include "ndbridge/python/from_python.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {
namespace {

using RecordsTest = TableTest;

struct Reading {
  int16_t sensors[2];
  std::chrono::sys_time<std::chrono::duration<int64_t>> when;
};
NDB_RECORD(Reading, sensors, when);

constexpr char kReadings[] =
    "np.array([('1970-01-02', (1, 2))], [('when', 'M8[D]'), ('sensors', 'i8', "
    "2)])";

TEST_F(RecordsTest, CDescribesARecordAndReadsItBack) {
  const int64_t two = 2;
  int32_t seconds = 0;
  ASSERT_EQ(Said(api.dtype_from_name("datetime64[s]", &seconds)), "");
  ndb_field fields[] = {{"sensors", 0, NDB_INT16, 1, &two},
                        {"when", offsetof(Reading, when), seconds}};
  int32_t dtype = 0;
  ASSERT_EQ(Said(api.record_dtype(fields, 2, sizeof(Reading), &dtype)), "");
  EXPECT_EQ(dtype, ndb::DTypeOf<Reading>());
  EXPECT_EQ(ndb::Info(dtype).kind, NDB_KIND_RECORD);
  EXPECT_STREQ(ndb::Info(dtype).name,
               "{sensors[2]: int16, when: datetime64[s]}");
  ndb_field field = {};
  ASSERT_EQ(api.record_field(dtype, 0, &field), 1);
  EXPECT_STREQ(field.name, "sensors");
  EXPECT_EQ(field.shape[0], 2);
  EXPECT_EQ(api.record_field(dtype, 2, &field), 0);
  EXPECT_EQ(api.record_field(NDB_INT8, 0, &field), 0);
  EXPECT_EQ(api.record_field(-7, 0, &field), 0);

  const ndb::Tensor tensor = Import(kReadings, ndb::Require().dtype(dtype));
  ASSERT_EQ(Said(api.select_field(tensor.get(), "sensors", &out_)), "");
  EXPECT_EQ(ElementsOf<int16_t>(Out()), std::vector<int16_t>({1, 2}));
  EXPECT_THAT(Said(api.select_field(tensor.get(), nullptr, &out_)),
              HasSubstr("NULL"));

  EXPECT_THAT(Said(api.record_dtype(fields, 2, 12, &dtype)),
              HasSubstr("field 'when'"));
  EXPECT_THAT(Said(api.record_dtype(fields, 0, 12, &dtype)),
              HasSubstr("needs a field"));
  fields[1].dtype = 1 << 30;
  EXPECT_THAT(Said(api.record_dtype(fields, 2, 16, &dtype)),
              HasSubstr("unknown dtype"));
  fields[0].shape = nullptr;
  EXPECT_THAT(Said(api.record_dtype(fields, 2, 16, &dtype)),
              HasSubstr("lacks"));
}

TEST_F(RecordsTest, TypedAccess) {
  const auto readings = Must(
      FromPython<TypedTensor<const Reading, Rank<1>>>(Eval(kReadings).get()));
  EXPECT_EQ(readings(0).when.time_since_epoch(), std::chrono::hours(24));
  EXPECT_EQ(Must(Flat<const Reading>(readings.view()))[0].sensors[1], 2);
  const Tensor when = Must(SelectField(readings.tensor(), "when"));
  EXPECT_THAT(Flat<const int64_t>(when.view()),
              FailsWith("expected int64, got datetime64[s]"));
  const Tensor other = Must(FromPython(Eval(kReadings).get()));
  EXPECT_THAT(Flat<const Reading>(other.view()),
              FailsWith("expected {sensors"));
  const auto copy = Must(TypedTensor<Reading, Rank<1>>::Allocate({1}));
  EXPECT_EQ(Must(TypedTensor<void>::Create(copy.tensor())).tensor().view().data,
            copy.tensor().view().data);
  ASSERT_THAT(CopyInto(copy.view(), other.view()), IsOk());
  EXPECT_EQ(copy(0).when, readings(0).when);
}

struct alignas(32) Lanes {
  float x[8];
};
NDB_RECORD(Lanes, x);

TEST_F(RecordsTest, AStructGetsTheAlignmentThatItAsksFor) {
  const PyRef array = Eval("np.ones(17, 'f4')[1:].view([('x', 'f4', 8)])");
  const auto typed =
      Must(FromPython<TypedTensor<const Lanes, Rank<1>>>(array.get()));
  const auto span =
      ndb::FromPython<ndb::As<std::span<const Lanes>>>(array.get());
  ASSERT_TRUE(span);
  for (const Lanes* first : {typed.data(), (*span)->data()}) {
    ASSERT_EQ(reinterpret_cast<uintptr_t>(first) % alignof(Lanes), 0);
    EXPECT_EQ(first[1].x[7], 1);
  }
}

TEST_F(RecordsTest, SuchADTypeIsNoConstantAndNoMemberOfASet) {
  EXPECT_THAT(Tensor::Allocate(kDTypeOf<Reading>, {1}),
              FailsWith("DTypeOf<T>()"));
  for (const char* expression : {kReadings, "np.ones(2, 'f4')"}) {
    EXPECT_THAT(FromPython(Eval(expression).get(),
                           {.dtypes = {DType::kFloat32, DTypeOf<Reading>()}}),
                FailsWith("a set of dtypes"));
  }
}

TEST_F(RecordsTest, ThreadsAgreeOnEachDType) {
  std::vector<DType> made[4];
  std::vector<std::thread> threads;
  for (std::vector<DType>& own : made) {
    threads.emplace_back([&own] {
      for (int i = 0; i < 2000; ++i) {
        own.push_back(
            Must(RecordDType({{std::to_string(i), 0, DType::kInt8}}, 1)));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::vector<DType>& own : made) EXPECT_EQ(own, made[0]);
  EXPECT_EQ(FieldsOf(made[0][1999])[0].name, "1999");
}

}  // namespace
}  // namespace ndbridge::test
