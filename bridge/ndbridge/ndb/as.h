// As<T>, which passes the classes of other libraries to and from Python.
// Include the adapter for your library, such as ndbridge/ndb/eigen.h, instead
// of this header. docs/adapters.md lists the adapters.

#ifndef NDBRIDGE_NDB_AS_H_
#define NDBRIDGE_NDB_AS_H_

#include <cstdint>
#include <exception>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb.h"
#include "ndbridge/ndb/internal/adapter.h"

NDBRIDGE_BEGIN_NAMESPACE

// Holds an object of another library's class `T`, together with the tensor that
// keeps the object's memory alive. As<T> has Traits, so you can use it wherever
// a class with Traits is accepted:
//
//   using MatrixRef = Eigen::Ref<const Eigen::MatrixXd>;
//   auto input = ndb::FromPython<ndb::As<MatrixRef>>(object);
//   ...
//   return ndb::ToNumpy(ndb::As(std::move(matrix)));
//
// ndbridge defines no caster for `T` itself, so the same module can also use
// the casters that pybind11 or nanobind has for `T`.
//
// Some classes, such as cv::Mat, are handles through which you can always
// write. Unless `T` is const, such a class is imported only from writable
// memory and never as a copy, so that writes reach the caller. A const `T` is
// exported as a read-only array. It is an error to give an imported handle new
// memory, as OpenCV does to an output of another shape or type. Exporting such
// an As fails, and destroying it raises a RuntimeError in the Python code that
// made the call. An empty one may be given memory if the As is then exported.
//
// An As may be used and destroyed on any thread on which a `T` may. Exceptions
// from the constructors of `T` propagate to the caller.
template <class T>
class As {
  using Plain = std::remove_const_t<T>;
  static_assert(internal::kIsAdapted<Plain>,
                "include the adapter for this class, from ndbridge/ndb/");

 public:
  // Wraps `value` for export. If `value` does not own its elements, as a span
  // does not, pass the tensor that owns them as `owner`. Elements that are not
  // inside `owner`, such as a temporary of an Eigen::Ref, are copied here, and
  // exported as read-only. If that fails, so does the export.
  // NOLINTBEGIN(google-explicit-constructor)
  As(const Plain& value, Tensor owner = {})
      : owner_(std::move(owner)), value_(Settled(value)) {
    Pin();
  }
  As(Plain&& value, Tensor owner = {})
      : owner_(std::move(owner)), value_(Settled(std::move(value))) {
    Pin();
  }
  // NOLINTEND(google-explicit-constructor)

  As(const As& other)
      : owner_(other.owner_),
        error_(other.error_),
        importer_(other.importer_),
        is_copy_(other.is_copy_),
        reported_(other.reported_),
        value_(other.value_) {
    // The copy, which may be exported, now answers for the new memory.
    if constexpr (kIsOutput) {
      // NOLINTNEXTLINE(bugprone-copy-constructor-mutates-argument)
      if (LostItsMemory()) other.reported_ = true;
    }
  }
  As(As&&) = default;
  ~As() {
    if constexpr (kIsOutput) {
      if (!reported_ && LostItsMemory() && std::uncaught_exceptions() == 0)
        owner_.api()->report_lost_write(importer_);
    }
  }
  // An As cannot be assigned to, because assigning to an Eigen::Ref would
  // overwrite the elements that it refers to.
  As& operator=(const As&) = delete;

  // These give access to the wrapped object, which lives as long as this As.
  T& operator*() { return value_; }
  const T& operator*() const { return value_; }
  T* operator->() { return &value_; }
  const T* operator->() const { return &value_; }

  // The tensor that holds an imported object's elements. It is null if `T`
  // keeps its own copy of the elements, as std::vector does.
  const Tensor& tensor() const { return owner_; }

 private:
  friend struct Traits<As>;
  using Adapter = internal::Adapter<Plain>;
  static constexpr internal::Kind kKind = Adapter::kKind;
  static constexpr bool kIsOutput =
      kKind == internal::Kind::kHandle && !std::is_const_v<T>;

  // For an import.
  As(internal::InPlace /*tag*/, Plain&& value, Tensor owner)
      : owner_(std::move(owner)), value_(std::move(value)) {
    if constexpr (kIsOutput) importer_ = PyThread_get_thread_ident();
  }

  void Pin() {
    if constexpr (internal::kPins<Plain>) Adapter::Pin(value_);
  }

  // Whether `value` or `owner_` keeps the elements valid.
  bool IsKept(const Plain& value) const {
    if constexpr (kKind == internal::Kind::kOwner) {
      return true;
    } else if constexpr (kKind == internal::Kind::kHandle) {
      return Adapter::Owns(value) ||
             internal::Contains(owner_, Adapter::DataOf(value));
    } else {
      Spec spec(internal::Unset{});
      return Adapter::Describe(value, spec).ok() &&
             internal::Contains(owner_, spec.data);
    }
  }

  // `value`, or the same over a copy of its elements.
  template <class Value>
  Plain Settled(Value&& value) {
    if constexpr (kKind != internal::Kind::kOwner) {
      bool stray = owner_ && !IsKept(value);
      if constexpr (internal::kMayHoldTemporary<Plain>)
        stray = stray || Adapter::HoldsTemporary(value);
      if (stray) {
        Result<Plain> copy = OverACopy(value);
        if (copy) return *std::move(copy);
        error_ = copy.error();
      }
    }
    return std::forward<Value>(value);
  }

  Result<Plain> OverACopy(const Plain& value) {
    if constexpr (!internal::kImports<Plain>) {
      return Error(NDB_VALUE_ERROR,
                   "the view's elements are not inside its owner, and a copy "
                   "cannot have its fixed strides");
    } else {
      Spec spec(internal::Unset{});
      if (Error error = Adapter::Describe(value, spec); !error.ok())
        return error;
      const Result<Tensor> bare = Tensor::Wrap(nullptr, spec);
      if (!bare) return bare.error();
      Require require;
      Adapter::Constrain(require);
      Result<Tensor> copy = Conform(*bare, require.copy(NDB_COPY_ALWAYS));
      if (!copy) return copy.error();
      owner_ = *std::move(copy);
      is_copy_ = true;
      return Adapter::Borrow(owner_, /*writes=*/false);
    }
  }

  bool LostItsMemory() const {
    if (importer_ == 0 || !owner_) return false;
    const void* data = Adapter::DataOf(value_);
    if (data == nullptr || internal::Contains(owner_, data)) return false;
    Spec spec(internal::Unset{});
    return owner_.view().size() != 0 || !Adapter::Describe(value_, spec).ok() ||
           spec.view().size() != 0;
  }

  Error Describe(Spec& spec) const {
    if (!error_.ok()) return error_;
    if constexpr (kIsOutput) {
      if (LostItsMemory()) {
        reported_ = true;
        if (owner_.view().size() != 0) {
          return Error(NDB_RUNTIME_ERROR,
                       "the function gave an output new memory, instead of "
                       "writing to it; its result has another shape or dtype");
        }
      }
    }
    spec.writable = !std::is_const_v<T> && !is_copy_ &&
                    kKind != internal::Kind::kReadingView;
    Error error = Adapter::Describe(value_, spec);
    if (spec.writable && internal::Contains(owner_, spec.data))
      spec.writable = owner_.view().writable != 0;
    return error;
  }

  Tensor owner_;
  Error error_;
  uint64_t importer_ = 0;  // The thread that imported an output.
  bool is_copy_ = false;
  mutable bool reported_ = false;
  Plain value_;  // Last, because making it may set the others.
};

template <class T>
As(T, Tensor = {}) -> As<T>;

template <class T>
struct Traits<As<T>> {
  using Plain = std::remove_const_t<T>;
  using Adapter = internal::Adapter<Plain>;
  static constexpr bool kWrites =
      Adapter::kKind == internal::Kind::kWritingView ||
      (Adapter::kKind == internal::Kind::kHandle && !std::is_const_v<T>);

  static Result<Spec> Describe(const As<T>& object) {
    return {internal::InPlace(), [] { return Spec(internal::Unset()); },
            [&](Spec& spec) { return object.Describe(spec); }};
  }

  static bool OwnsMemory(const As<T>& object) { return object.IsKept(*object); }

  static void Constrain(Require& require) {
    require.device({NDB_CPU, 0});
    if (kWrites) require.writable();
    Adapter::Constrain(require);
  }

  static Result<As<T>> Adopt(Tensor tensor) {
    Result<Plain> value = Adapter::Borrow(tensor, kWrites);
    if (!value) return value.error();
    if (Adapter::kKind == internal::Kind::kOwner) tensor = Tensor();
    return As<T>(internal::InPlace(), *std::move(value), std::move(tensor));
  }
};

namespace internal {

template <class T>
inline constexpr bool kKeepsItsTensor<As<T>> = true;

template <class T>
inline constexpr bool kHasOwnCopy<As<T>> =
    Adapter<std::remove_const_t<T>>::kKind == Kind::kOwner;

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_AS_H_
