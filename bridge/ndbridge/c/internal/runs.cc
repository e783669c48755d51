// The entries that walk over runs.

#include "ndbridge/convert/internal/runs.h"

#include <cstdint>
#include <memory>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"

namespace ndbridge::inline v1::internal::c {
namespace {

static_assert(NDB_MAX_OPERANDS == kMaxOperands);

ndb_error* BeginRuns(const ndb_view* const* views, const uint32_t* access,
                     size_t count, ndb_runs** result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(views, "views"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(access, "access"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "runs"));
    if (count < 1 || count > NDB_MAX_OPERANDS) {
      return ValueError("a walk takes from 1 to ", NDB_MAX_OPERANDS,
                        " views, not ", count);
    }
    Runs::Operand operands[kMaxOperands];
    int64_t dims[kMaxOperands][2 * kMaxRank];
    for (size_t i = 0; i < count; ++i) {
      if (access[i] == 0 || access[i] > (NDB_READ | NDB_WRITE))
        return ValueError("unknown access ", access[i]);
      NDBRIDGE_ASSIGN_OR_RETURN(operands[i].view,
                                ReadValidView(views[i], dims[i]));
      operands[i].reads = (access[i] & NDB_READ) != 0;
      operands[i].writes = (access[i] & NDB_WRITE) != 0;
    }
    auto runs = std::make_unique<Runs>();
    NDBRIDGE_RETURN_IF_ERROR(runs->Start(absl::MakeSpan(operands, count)));
    *result = reinterpret_cast<ndb_runs*>(runs.release());
    return absl::OkStatus();
  });
}

}  // namespace

void AddRunEntries(ndb_api& api) {
  api.begin_runs = BeginRuns;
  api.next_run = [](ndb_runs* runs, void** data) -> int64_t {
    if (runs == nullptr || data == nullptr) return 0;
    return reinterpret_cast<Runs*>(runs)->Next(data);
  };
  api.end_runs = [](ndb_runs* runs) { delete reinterpret_cast<Runs*>(runs); };
}

}  // namespace ndbridge::inline v1::internal::c
