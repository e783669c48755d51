#include "ndbridge/embed/script.h"

#include <string>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1 {
namespace {

template <class Step>
auto WithScript(const internal::ScriptRep* rep, Step step) -> decltype(step()) {
  if (rep == nullptr) return internal::ValueError("the Script was moved from");
  return internal::CatchNoMemory(step);
}

}  // namespace

absl::Status Script::Reload(const CallOptions& options) const {
  return WithScript(rep_.get(), [&] { return rep_->Reload(options); });
}

absl::StatusOr<Object> Script::Module() const {
  return WithScript(rep_.get(), [&] { return rep_->Module(); });
}

absl::StatusOr<Function> Script::GetFunction(const std::string& name) const {
  return WithScript(rep_.get(), [&] { return rep_->GetFunction(name); });
}

}  // namespace ndbridge::inline v1
