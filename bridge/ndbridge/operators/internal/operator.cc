#include "ndbridge/operators/internal/operator.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {
namespace {

struct Registered {
  Operator op;
  const Registered* next;
};

// A hash table whose lists only grow, at their heads.
constinit std::atomic<const Registered*> buckets[256] = {};

std::atomic<const Registered*>& BucketOf(int64_t id) {
  return buckets[static_cast<uint64_t>(id) % std::size(buckets)];
}

const Operator* FindFrom(const Registered* entry, int64_t id) {
  while (entry != nullptr && entry->op.id != id) entry = entry->next;
  return entry != nullptr ? &entry->op : nullptr;
}

// FNV-1a. Saved graphs hold the result, so it must never change.
int64_t HashOfKey(const std::string& key) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char c : key)
    hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001B3;
  return static_cast<int64_t>(hash >> 2) + 1;
}

const Operator* Register(Operator op, const std::string& key) {
  auto entry = std::make_unique<Registered>(Registered{std::move(op), nullptr});
  for (int copy = 1;; ++copy) {
    entry->op.key = copy == 1 ? key : absl::StrCat(key, ".", copy);
    const int64_t id = entry->op.id = HashOfKey(entry->op.key);
    entry->next = BucketOf(id);
    while (FindFrom(entry->next, id) == nullptr) {
      if (BucketOf(id).compare_exchange_strong(entry->next, entry.get()))
        return &entry.release()->op;
    }
  }
}

template <class Predicate>
bool MayHave(const KernelParameter& parameter, Predicate is_wanted) {
  const DTypeSet set = parameter.dtypes();
  return std::ranges::any_of(AllDTypes(), [&](const DTypeInfo& row) {
    return set.contains(row.dtype) && is_wanted(row.kind);
  });
}

bool IsSeparable(const KernelSignature& signature) {
  const auto& all = signature.parameters;
  const auto outputs = all.begin() + static_cast<ptrdiff_t>(signature.inputs);
  return std::any_of(all.begin(), outputs,
                     [](auto& in) { return in.batched; }) &&
         std::all_of(outputs, all.end(),
                     [](auto& out) { return out.batched || out.summed; });
}

bool AcceptsParts(const KernelParameter& parameter) {
  const Require& require = parameter.require;
  const auto is_open = [](int64_t length) { return length == -1; };
  return !(parameter.batched || parameter.summed) ||
         (require.order != Order::kF && require.alignment == 0 &&
          require.packed != true &&
          std::ranges::all_of(parameter.seen().shape.value_or(Dims()).span(),
                              is_open));
}

absl::Status CheckOutput(const KernelSignature& signature,
                         const KernelParameter& output) {
  const auto inputs =
      absl::MakeSpan(signature.parameters).first(signature.inputs);
  if ((output.batched || output.summed) &&
      std::ranges::none_of(inputs, &KernelParameter::batched)) {
    return ValueError("no input has the '...' of '", output.text, "'");
  }
  if (output.summed && MayHave(output, [](DTypeKind kind) {
        return kind == DTypeKind::kBool || kind == DTypeKind::kOpaque;
      })) {
    return ValueError("'", output.text, "' is summed, so it must hold numbers");
  }
  for (const KernelParameter::Dimension& dimension : output.dimensions) {
    const auto gives = [&](const KernelParameter& input) {
      return std::ranges::count(input.dimensions, dimension.name,
                                &KernelParameter::Dimension::name) != 0;
    };
    if (dimension.name < 0 || std::ranges::any_of(inputs, gives) ||
        std::ranges::count(signature.scalars, dimension.name,
                           &ScalarParameter::dimension) != 0) {
      continue;
    }
    return ValueError("no input gives the length of '",
                      signature.names[dimension.name],
                      "'; an integer scalar of that name can give it");
  }
  return absl::OkStatus();
}

absl::Status CheckSignature(const KernelSignature& signature) {
  if (signature.inputs == 0 || signature.inputs == signature.parameters.size())
    return ValueError("it needs an array before '->', and one after");
  // Python's rule for the order of parameters.
  size_t optional = 0;
  for (const ScalarParameter& scalar : signature.scalars)
    optional += scalar.fallback.has_value() ? 1 : 0;
  const size_t required =
      signature.inputs + signature.scalars.size() - optional;
  for (const ScalarParameter& scalar : signature.scalars) {
    if (scalar.fallback.has_value() && scalar.position < required) {
      return ValueError("'", scalar.name,
                        "' has a default, so the inputs after it need one too");
    }
  }
  for (const KernelParameter& own : signature.parameters) {
    if (!DTypeSetAccess::IsValid(own.dtypes())) {
      return TypeError("'", own.name,
                       "' holds records, times or fixed strings, which no "
                       "framework's graph has; make the function a kernel");
    }
    if (own.output) {
      NDBRIDGE_RETURN_IF_ERROR(CheckOutput(signature, own));
    } else if (own.require.writable) {
      return ValueError("it writes to its input '", own.name,
                        "'; make that an output with kInPlace");
    }
  }
  return absl::OkStatus();
}

void Classify(Operator& op, bool separable) {
  const auto& all = op.signature.parameters;
  op.separable = separable;
  op.divisible = separable && std::ranges::all_of(all, AcceptsParts);
  op.sums = std::ranges::any_of(all, &KernelParameter::summed);
}

}  // namespace

bool IsDifferentiable(const KernelParameter& parameter) {
  return parameter.dtypes().empty() || MayHave(parameter, [](DTypeKind kind) {
           return kind == DTypeKind::kFloat || kind == DTypeKind::kComplex;
         });
}

KernelSignature GradientSignature(const KernelSignature& signature) {
  const auto& forward = signature.parameters;
  KernelSignature result = signature;
  auto& all = result.parameters;
  all.resize(signature.inputs);
  const auto name_for = [&](const KernelParameter& own) {
    std::string name = "d_" + own.name;
    while (std::ranges::count(all, name, &KernelParameter::name) != 0 ||
           std::ranges::count(result.scalars, name, &ScalarParameter::name) !=
               0)
      name += "_";
    return name;
  };
  for (KernelParameter own :
       absl::MakeSpan(forward).subspan(signature.inputs)) {
    if (!IsDifferentiable(own)) continue;
    const std::string name = name_for(own);
    own.text.replace(0, own.name.size(), name);
    own.name = name;
    own.output = own.summed = false;
    all.push_back(std::move(own));
  }
  result.inputs = all.size();
  for (size_t i = 0; i < signature.inputs; ++i) {
    if (!IsDifferentiable(forward[i])) continue;
    const std::string name = name_for(forward[i]);
    all.push_back(
        {.name = name,
         .text = name,
         .output = true,
         .summed = std::ranges::any_of(forward, &KernelParameter::batched),
         .like = i,
         .gradient = true});
  }
  for (size_t i = 0; i < result.scalars.size(); ++i)
    result.scalars[i].position = result.inputs + i;
  for (ScalarParameter& scalar : result.scalars) scalar.fallback.reset();
  return result;
}

absl::StatusOr<const Operator*> DefineOperator(Operator op, Operator* vjp) {
  const std::string key = op.module + "." + op.name;
  NDBRIDGE_RETURN_IF_ERROR(CheckSignature(op.signature));
  Classify(op, IsSeparable(op.signature));
  if (vjp != nullptr) {
    if (absl::Status status = CheckSignature(vjp->signature); !status.ok())
      return WithContext(status, "its gradient");
    Classify(*vjp, op.separable);
    op.vjp = Register(std::move(*vjp), key + ".vjp");
  }
  return Register(std::move(op), key);
}

const Operator* FindOperator(int64_t id) { return FindFrom(BucketOf(id), id); }

}  // namespace ndbridge::inline v1::internal
