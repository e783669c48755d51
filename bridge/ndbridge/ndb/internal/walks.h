// How the loops of loops.h find their element types, and walk.

#ifndef NDBRIDGE_NDB_INTERNAL_WALKS_H_
#define NDBRIDGE_NDB_INTERNAL_WALKS_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/dispatch.h"
#include "ndbridge/ndb/internal/arrays.h"
#include "ndbridge/ndb/operands.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

template <class... T>
struct List {};

// What a loop must know of an operand or an Array.
template <class A>
struct Walked;
template <class S, uint32_t kHow, uint32_t kFlags>
struct Walked<Operand<S, kHow, kFlags>> {
  using Set = S;
  // What is not written in place must stay as it was.
  static constexpr uint32_t kAccess =
      (kFlags & kInPlace) != 0 ? NDB_READ | NDB_WRITE : kHow;
};
template <class T, class Lengths, ndb_order kOrder>
struct Walked<Array<T, Lengths, kOrder>> {
  using Set = typename SetFor<T>::Type;
  static constexpr uint32_t kAccess =
      std::is_const_v<T> ? NDB_READ : NDB_READ | NDB_WRITE;
};

// The element type `T` that was chosen for the array type `A`.
template <class A, class T>
struct Pick {
  using Set = typename Walked<A>::Set;
  using Plain = T;
  using Element =
      std::conditional_t<Walked<A>::kAccess == NDB_READ, const T, T>;
};

// `Set`, or only the type that an earlier array has picked from it.
template <class Set, class... Picks>
struct Left {
  using Type = Set;
};
template <class Set, class First, class... Picks>
struct Left<Set, First, Picks...> {
  using Type = std::conditional_t<std::is_same_v<Set, typename First::Set>,
                                  Types<typename First::Plain>,
                                  typename Left<Set, Picks...>::Type>;
};

// Calls `body` with a List of the arrays' element types.
template <class... Picks, class Body>
Error PickElements(const Body& body) {
  return body(List<typename Picks::Element...>());
}
template <class... Picks, class Body, class A, class... Rest>
Error PickElements(const Body& body, const A& array, const Rest&... rest) {
  return Dispatch<typename Left<typename Walked<A>::Set, Picks...>::Type>(
      array.view().dtype, [&](auto zero) {
        return PickElements<Picks..., Pick<A, decltype(zero)>>(body, rest...);
      });
}

// The positions of "...". Every operand that has it has all of it.
template <size_t kCount>
class Batch {
 public:
  Batch(const View* const (&views)[kCount], const int32_t (&ranks)[kCount]) {
    for (size_t i = 0; i < kCount; ++i) {
      data_[i] = static_cast<char*>(views[i]->data);
      strides_[i] = ranks[i] != 0 ? views[i]->byte_strides : nullptr;
      if (ranks[i] == 0) continue;
      shape_ = views[i]->shape;
      rank_ = ranks[i];
    }
    for (int32_t axis = 0; axis < rank_; ++axis) {
      position_[axis] = 0;
      empty_ = empty_ || shape_[axis] == 0;
    }
    // The strides of an array without elements mean nothing.
    for (size_t i = 0; i < kCount; ++i) {
      if (ranks[i] != 0 && views[i]->size() == 0) strides_[i] = nullptr;
    }
  }

  bool empty() const { return empty_; }
  char* data(size_t i) const { return data_[i]; }

  // Returns false after the last position.
  bool Next() {
    for (int32_t axis = rank_ - 1; axis >= 0; --axis) {
      const bool wraps = ++position_[axis] == shape_[axis];
      const int64_t steps = wraps ? 1 - shape_[axis] : 1;
      for (size_t i = 0; i < kCount; ++i) {
        if (strides_[i] != nullptr) data_[i] += steps * strides_[i][axis];
      }
      if (!wraps) return true;
      position_[axis] = 0;
    }
    return false;
  }

 private:
  char* data_[kCount];
  const int64_t* strides_[kCount];
  const int64_t* shape_ = nullptr;
  int32_t rank_ = 0;
  bool empty_ = false;
  int64_t position_[NDB_MAX_RANK];
};

// Checking the number of indices at each access would keep a loop from being
// vectorized. So each number that `Function` gives to its item `kOperand`,
// anywhere in its code, is noted here while the binary is loaded.
template <class Function, size_t kOperand>
struct IndexCounts {
  static constexpr int32_t kNone = -1;
  static constexpr int32_t kSeveral = -2;

  static bool AreAll(int32_t rank) { return noted == kNone || noted == rank; }
  static bool Note(int32_t count) {
    noted = AreAll(count) ? count : kSeveral;
    return true;
  }

  static inline int32_t noted = kNone;
  template <int32_t kCount>
  static inline const bool kIsNoted = Note(kCount);
};

// An item whose rank is known to be the only number in `Counts`.
template <class T, class Counts>
class UncheckedItem : public Item<T> {
 public:
  using Item<T>::Item;

  template <class... Indices>
  Reached<T> operator()(Indices... indices) const {
    static_cast<void>(&Counts::template kIsNoted<sizeof...(Indices)>);
    return this->At(indices...);
  }
};

template <class... Items, size_t... kIndices, class Function, class... Operands>
Error WalkAs(std::index_sequence<kIndices...> /*indices*/, Function& function,
             const Operands&... operands) {
  Batch<sizeof...(Items)> batch({&operands.view()...},
                                {operands.batch_rank()...});
  for (bool more = !batch.empty(); more; more = batch.Next()) {
    Error error = Run(
        function, Items(InPlace(), batch.data(kIndices), operands.view(),
                        operands.batch_rank(), operands.fault(InPlace()))...);
    if (!error.ok()) return error;
  }
  return {};
}

template <class... T, size_t... kIndices, class Function, class... Operands>
Error WalkItems(List<T...> /*elements*/,
                std::index_sequence<kIndices...> indices, Function& function,
                const Operands&... operands) {
  Error error =
      (IndexCounts<Function, kIndices>::AreAll(operands.rank() -
                                               operands.batch_rank()) &&
       ...)
          ? WalkAs<UncheckedItem<T, IndexCounts<Function, kIndices>>...>(
                indices, function, operands...)
          : WalkAs<Item<T>...>(indices, function, operands...);
  // A wrong index may be the cause of the function's own error.
  for (const IndexFault* fault : {&operands.fault(InPlace())...}) {
    if (fault->given >= 0) return fault->Describe();
  }
  return error;
}

// Finds out whether `Function` takes a parameter by value, without compiling
// its body for other types. `Rival` has the types of the arguments, but that
// one is a reference to const volatile. Any reference of the function's own
// fits better than that, so the rival is chosen only over a value.
template <class Function, class... Rival>
struct BesideRival : Function {
  using Function::operator();
  List<> operator()(Rival...);
};

template <class Both, class... Arguments>
auto ChoosesRival(int) -> std::is_same<
    decltype(std::declval<Both&>()(std::declval<Arguments>()...)), List<>>;
template <class...>
std::false_type ChoosesRival(...);

template <class A>
inline constexpr bool kIsOut = false;
template <class Set, uint32_t kFlags>
inline constexpr bool kIsOut<Operand<Set, NDB_WRITE, kFlags>> = true;

// Whether `Function` would get a copy of argument `kAt`, an element of `A`,
// although that is an Out. The output would then stay uninitialized.
template <class Function, class A, size_t kAt, class... Arguments,
          size_t... kIndices>
constexpr bool CopiesOutput(std::index_sequence<kIndices...> /*indices*/) {
  if constexpr (kIsOut<A> && std::is_class_v<Function> &&
                !std::is_final_v<Function> &&
                std::is_invocable_v<Function&, Arguments...>) {
    using Both = BesideRival<
        Function,
        std::conditional_t<kIndices == kAt,
                           const volatile std::remove_reference_t<Arguments>&,
                           Arguments>...>;
    return decltype(ChoosesRival<Both, Arguments...>(0))::value;
  } else {
    return false;
  }
}

// Calls `function` with each element of a run of `Arrays`.
template <class... Arrays, size_t... kIndices, class Function, class... T>
NDBRIDGE_INLINE Error WalkElements(std::index_sequence<kIndices...> /*indices*/,
                                   Function& function, int64_t count,
                                   T*... runs) {
  static_assert(!(CopiesOutput<Function, Arrays, kIndices, Reached<T>...>(
                      std::index_sequence_for<T...>()) ||
                  ...),
                "take an output's element as `auto&`, because a write to a "
                "copy would be lost; to only read it, write `const auto&`");
  for (int64_t i = 0; i < count; ++i) {
    Error error = Run(function, static_cast<Reached<T>>(runs[i])...);
    if (!error.ok()) return error;
  }
  return {};
}

// Whether `view` is in C order, with the shape of `model`.
inline bool IsDenseLike(const View& view, size_t itemsize, const View& model) {
  if (view.rank != model.rank) return false;
  auto stride = static_cast<int64_t>(itemsize);
  for (int32_t axis = view.rank - 1; axis >= 0; --axis) {
    if (view.shape[axis] != model.shape[axis] ||
        view.byte_strides[axis] != stride) {
      return false;
    }
    stride *= view.shape[axis];
  }
  return true;
}

template <class A>
int32_t BatchRank([[maybe_unused]] const A& array) {
  if constexpr (kIsArray<A>) {
    return 0;
  } else {
    return array.batch_rank();
  }
}

struct PaddedView {
  ndb_view view;
  int64_t shape[NDB_MAX_RANK];
  int64_t strides[NDB_MAX_RANK];
};

// Broadcasting pairs the last axes, but "..." must meet "...". So beside
// "x[... n]", the view of "s[...]" is replaced by one with the shape (..., 1).
inline void AlignBatches(const ndb_view** views, const int32_t* batch_ranks,
                         size_t count, PaddedView* room) {
  int32_t rank = 0;
  for (size_t i = 0; i < count; ++i) {
    if (batch_ranks[i] != 0 && views[i]->rank > rank) rank = views[i]->rank;
  }
  for (size_t i = 0; i < count; ++i) {
    const ndb_view& own = *views[i];
    const int32_t batch = batch_ranks[i];
    if (batch == 0 || own.rank == rank) continue;
    PaddedView& padded = room[i];
    for (int32_t axis = 0, from = 0; axis < rank; ++axis) {
      const bool added = axis >= batch && axis < batch + rank - own.rank;
      padded.shape[axis] = added ? 1 : own.shape[from];
      padded.strides[axis] = added ? 0 : own.byte_strides[from++];
    }
    padded.view = own;
    padded.view.rank = rank;
    padded.view.shape = padded.shape;
    padded.view.byte_strides = padded.strides;
    views[i] = &padded.view;
  }
}

// Ends the table's walk, even if the user's function throws.
struct RunsInProgress {
  RunsInProgress() = default;
  RunsInProgress(const RunsInProgress&) = delete;
  ~RunsInProgress() {
    if (runs != nullptr) api->end_runs(runs);
  }

  const ndb_api* api = Api();
  ndb_runs* runs = nullptr;
};

template <class... T, size_t... kIndices, class Function, class... Arrays>
Error WalkRuns(List<T...> /*elements*/,
               std::index_sequence<kIndices...> /*indices*/, Function& function,
               const Arrays&... arrays) {
  const View* const views[] = {&arrays.view()...};
  void* data[] = {arrays.view().data...};
  int64_t count = views[0]->size();
  RunsInProgress walk;
  // Dense operands are one run, and their kernel has checked for overlap.
  if ((kIsArray<Arrays> || ...) ||
      !(IsDenseLike(arrays.view(), sizeof(T), *views[0]) && ...)) {
    if (walk.api == nullptr) return internal::NotImported();
    const ndb_view* plain[] = {&arrays.view()...};
    const int32_t batch_ranks[] = {BatchRank(arrays)...};
    PaddedView room[sizeof...(T)];
    AlignBatches(plain, batch_ranks, sizeof...(T), room);
    const uint32_t access[] = {Walked<Arrays>::kAccess...};
    if (ndb_error* error =
            walk.api->begin_runs(plain, access, sizeof...(T), &walk.runs)) {
      return Error(walk.api, error);
    }
    count = walk.api->next_run(walk.runs, data);
  }
  while (count != 0) {
    Error error = Run(function, count, static_cast<T*>(data[kIndices])...);
    if (!error.ok()) return error;
    count = walk.runs != nullptr ? walk.api->next_run(walk.runs, data) : 0;
  }
  return {};
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_WALKS_H_
