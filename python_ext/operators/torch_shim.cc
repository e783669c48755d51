#include "python_ext/operators/torch_shim.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/operators/internal/arguments.h"
#include "ndbridge/operators/internal/run.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::python_ext::torch_shim {
namespace {

// A kernel takes its arguments from `stack`, and leaves its results there. It
// owns the tensors that it is given.
using BoxedKernel = void (*)(uint64_t* stack, uint64_t arguments,
                             uint64_t results);

// Each function returns 0 if it succeeds.
struct Shim {
  template <class T>
  using Getter = int32_t (*)(void* tensor, T*);

  bool has_threads = false;
  int32_t (*thread_count)(uint32_t*) = nullptr;
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain,
                          void (*)(int64_t, int64_t, void*), void*) = nullptr;

  bool has_kernels = false;
  int32_t (*new_library)(const char* space, const char* key, const char* file,
                         uint32_t line, void** library) = nullptr;
  int32_t (*add_kernel)(void* library, const char* name, BoxedKernel) = nullptr;
  int32_t (*empty)(int64_t rank, const int64_t* shape, const int64_t* strides,
                   int32_t dtype, int32_t device_type, int32_t device_index,
                   void** tensor) = nullptr;
  int32_t (*drop)(void* tensor) = nullptr;
  int32_t (*cpu)() = nullptr;
  Getter<int32_t> dtype = nullptr;
  Getter<int64_t> rank = nullptr;
  Getter<int64_t*> shape = nullptr;
  Getter<int64_t*> strides = nullptr;
  Getter<int64_t> offset = nullptr;
  Getter<int64_t> storage_bytes = nullptr;
  Getter<void*> data = nullptr;

  bool has_objects = false;
  int32_t (*open)(void* object, void** tensor) = nullptr;
  int32_t (*wrap)(void* tensor, void* type, void** object) = nullptr;
  Getter<int32_t> device_type = nullptr;
  Getter<bool> has_storage = nullptr;
  Getter<bool> is_conj = nullptr;
  Getter<bool> is_neg = nullptr;

  // torch's number for each dtype.
  std::optional<int32_t> numbers[internal::kDTypeCount];
  std::optional<DType> dtypes[64];  // The reverse.
};

constinit std::atomic<const Shim*> found_shim = nullptr;

// One call on torch's handles, which it owns until they are taken.
class HandleCall {
 public:
  explicit HandleCall(size_t inputs)
      : shim_(*found_shim.load()), inputs_(inputs) {}
  HandleCall(const HandleCall&) = delete;
  ~HandleCall() {
    for (size_t i = 0; i < count_; ++i) {
      if (tensors_[i] != nullptr) shim_.drop(tensors_[i]);
    }
  }

  // For the dispatcher, which does not hold the GIL. It sends only strided
  // tensors of the CPU, and has made those dense that were lazily conjugated,
  // negated or zero.
  absl::Status RunOnStack(uint64_t* stack, size_t arguments, size_t results) {
    for (; count_ < inputs_; ++count_)
      tensors_[count_] = reinterpret_cast<void*>(stack[count_]);
    // A caller can pass any number in place of the schema's default.
    const auto id = static_cast<int64_t>(stack[arguments - 1]);
    const internal::Operator* op = internal::FindOperator(id);
    if (op == nullptr || op->signature.inputs != inputs_ ||
        op->signature.scalars.size() != arguments - inputs_ - 1 ||
        op->signature.parameters.size() != inputs_ + results) {
      return internal::ValueError(
          "no operator with these arguments has the id ", id);
    }
    ndb_scalar scalars[internal::kMaxScalars];
    for (size_t i = 0; i < op->signature.scalars.size(); ++i) {
      const internal::ScalarParameter& own = op->signature.scalars[i];
      const uint64_t word = stack[inputs_ + i];
      scalars[i] = own.dtype == DType::kFloat64
                       ? ndb_scalar{.real = std::bit_cast<double>(word)}
                       : ndb_scalar{.integer = static_cast<int64_t>(word)};
      NDBRIDGE_RETURN_IF_ERROR(internal::CheckScalar(own, scalars[i]));
    }
    for (size_t i = 0; i < inputs_; ++i) {
      if (const absl::Status status = Read(i, views_.emplace_back());
          !status.ok())
        return internal::InArgument(op->signature.parameters[i].name, status);
    }
    NDBRIDGE_RETURN_IF_ERROR(
        Run(*op, scalars,
            {.thread_count = ThreadCount, .parallel_for = ParallelFor}));
    for (size_t i = 0; i < results; ++i) {
      stack[i] = reinterpret_cast<uintptr_t>(
          std::exchange(tensors_[inputs_ + i], nullptr));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<PyRef> RunIfSmall(const internal::Operator& op,
                                   absl::Span<const ndb_operand> inputs,
                                   const ndb_scalar* scalars) {
    for (size_t i = 0; i < inputs_; ++i) {
      if (!Open(inputs[i].argument, op.signature.parameters[i])) return PyRef();
    }
    const absl::Status status =
        Run(op, scalars, {.waiter = [](absl::FunctionRef<absl::Status()>) {
              return absl::CancelledError();
            }});
    if (count_ < op.signature.parameters.size() ||
        (!status.ok() && absl::IsCancelled(status)))
      return PyRef();
    NDBRIDGE_RETURN_IF_ERROR(status);
    if (count_ == inputs_ + 1) return Wrap(inputs_);
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef results,
                              internal::Checked(PyTuple_New(
                                  static_cast<Py_ssize_t>(count_ - inputs_))));
    for (size_t i = inputs_; i < count_; ++i) {
      NDBRIDGE_ASSIGN_OR_RETURN(PyRef one, Wrap(i));
      PyTuple_SET_ITEM(results.get(), static_cast<Py_ssize_t>(i - inputs_),
                       one.release());
    }
    return results;
  }

 private:
  // Takes the next input, and says whether it is a small one on the CPU, which
  // needs no cast.
  bool Open(PyObject* object, const internal::KernelParameter& own) {
    constexpr int64_t kLargeSize = 8 << 10;
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) ||
        shim_.open(object, &tensors_[count_]) != 0)
      return false;
    void* tensor = tensors_[count_++];
    const auto is = [tensor]<class T>(Shim::Getter<T> ask, T wanted) {
      T answer = {};
      return ask(tensor, &answer) == 0 && answer == wanted;
    };
    TensorView& view = views_.emplace_back();
    return is(shim_.device_type, shim_.cpu()) && is(shim_.has_storage, true) &&
           is(shim_.is_conj, false) && is(shim_.is_neg, false) &&
           Read(count_ - 1, view).ok() && view.size() < kLargeSize &&
           own.dtypes().contains(view.dtype);
  }

  absl::StatusOr<PyRef> Wrap(size_t i) const {
    void* object = nullptr;
    if (shim_.wrap(tensors_[i], nullptr, &object) == 0)
      return PyRef::Steal(static_cast<PyObject*>(object));
    PyErr_Clear();
    return internal::MemoryError("torch could not allocate a result");
  }

  absl::Status Run(const internal::Operator& op, const ndb_scalar* scalars,
                   const internal::RunOptions& options) {
    return internal::RunOperator(
        op, views_, scalars, {internal::PromotesAs::kTorch, DType::kFloat32},
        [this](size_t i, DType dtype, absl::Span<const int64_t> shape) {
          return Make(i, dtype, shape);
        },
        options);
  }

  absl::Status Read(size_t i, TensorView& view) {
    void* tensor = tensors_[i];
    int32_t number = 0;
    int64_t rank = 0;
    int64_t* shape = nullptr;
    int64_t* strides = nullptr;
    int64_t offset = 0;
    int64_t bytes = 0;
    if (shim_.dtype(tensor, &number) != 0 || shim_.rank(tensor, &rank) != 0 ||
        shim_.shape(tensor, &shape) != 0 ||
        shim_.strides(tensor, &strides) != 0 ||
        shim_.offset(tensor, &offset) != 0 ||
        shim_.storage_bytes(tensor, &bytes) != 0 ||
        shim_.data(tensor, &view.data) != 0) {
      return internal::BufferError("it has no memory of its own");
    }
    const std::optional<DType> dtype =
        static_cast<uint32_t>(number) < std::size(shim_.dtypes)
            ? shim_.dtypes[number]
            : std::nullopt;
    if (!dtype.has_value())
      return internal::TypeError("torch cannot pass its dtype to an operator");
    if (std::cmp_greater(rank, kMaxRank))
      return internal::ValueError("it has more than ", kMaxRank, " axes");
    const int64_t itemsize = Info(*dtype).itemsize();
    for (int64_t axis = 0; axis < rank; ++axis)
      strides_[i][axis] = shape[axis] > 1 ? strides[axis] * itemsize : itemsize;
    view.dtype = *dtype;
    view.shape = {shape, static_cast<size_t>(rank)};
    view.byte_strides = {strides_[i], view.rank()};
    // A storage can be shrunk under its tensor, or be at address 0.
    if (std::cmp_equal(reinterpret_cast<uintptr_t>(view.data),
                       offset * itemsize) ||
        view.data == nullptr)
      bytes = 0;
    const auto [begin, end] = internal::ExtentOf(view);
    if (begin == end ||
        std::cmp_less_equal(end - begin, bytes - offset * itemsize))
      return absl::OkStatus();
    return internal::BufferError("it lies outside its storage of ", bytes,
                                 " bytes");
  }

  absl::StatusOr<TensorView> Make(size_t i, DType dtype,
                                  absl::Span<const int64_t> shape) {
    const std::optional<int32_t> number =
        shim_.numbers[static_cast<int>(dtype)];
    if (!number.has_value()) {
      return internal::TypeError("torch cannot take a result of ",
                                 Info(dtype).name, " from an operator");
    }
    int64_t* strides = strides_[i];
    int64_t step = 1;  // As in torch.empty, which the rule for tracing calls.
    for (size_t axis = shape.size(); axis-- > 0;) {
      strides[axis] = step;
      step *= std::max<int64_t>(shape[axis], 1);
    }
    TensorView view = {.dtype = dtype, .writable = true};
    int64_t* lengths = nullptr;
    const bool made = shim_.empty(std::ssize(shape), shape.data(), strides,
                                  *number, shim_.cpu(), 0, &tensors_[i]) == 0;
    if (made) ++count_;
    if (!made || shim_.shape(tensors_[i], &lengths) != 0 ||
        shim_.data(tensors_[i], &view.data) != 0) {
      return internal::MemoryError("torch could not allocate a result");
    }
    internal::FillDenseStrides(shape, Info(dtype).itemsize(), Order::kC,
                               strides);
    view.shape = {lengths, shape.size()};
    view.byte_strides = {strides, shape.size()};
    return view;
  }

  const Shim& shim_;
  size_t inputs_;
  size_t count_ = 0;  // Of the tensors.
  void* tensors_[internal::kMaxOperands];
  absl::InlinedVector<TensorView, internal::kMaxOperands> views_;
  int64_t strides_[internal::kMaxOperands][kMaxRank];
};

// The dispatcher takes errors only as exceptions.
NDBRIDGE_NOINLINE void RunBoxed(uint64_t* stack, size_t inputs,
                                size_t arguments, size_t results) {
  const absl::Status status =
      HandleCall(inputs).RunOnStack(stack, arguments, results);
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

// A kernel is given no context, and the stack does not say which of its words
// are tensors. So there is a kernel for each number of those.
template <size_t... kInputs>
constexpr std::array<BoxedKernel, sizeof...(kInputs)> BoxedKernels(
    std::index_sequence<kInputs...> /*counts*/) {
  return {[](uint64_t* stack, uint64_t arguments, uint64_t results) {
    RunBoxed(stack, kInputs, arguments, results);
  }...};
}

}  // namespace

void Find(const void* address) {
  const auto find = [address]<class F>(F& function, const char* name) {
    function = reinterpret_cast<F>(internal::SymbolSeenFrom(address, name));
    return function != nullptr;
  };
  auto& shim = *new Shim;
  shim.has_threads = find(shim.thread_count, "torch_get_num_threads") &&
                     find(shim.parallel_for, "torch_parallel_for");
  shim.has_kernels = find(shim.new_library, "aoti_torch_library_init_impl") &&
                     find(shim.add_kernel, "aoti_torch_library_impl") &&
                     find(shim.empty, "aoti_torch_empty_strided") &&
                     find(shim.drop, "aoti_torch_delete_tensor_object") &&
                     find(shim.cpu, "aoti_torch_device_type_cpu") &&
                     find(shim.dtype, "aoti_torch_get_dtype") &&
                     find(shim.rank, "aoti_torch_get_dim") &&
                     find(shim.shape, "aoti_torch_get_sizes") &&
                     find(shim.strides, "aoti_torch_get_strides") &&
                     find(shim.offset, "aoti_torch_get_storage_offset") &&
                     find(shim.storage_bytes, "aoti_torch_get_storage_size") &&
                     find(shim.data, "torch_get_const_data_ptr");
  shim.has_objects =
      shim.has_kernels && find(shim.open, "torch_tensor_from_pyobject") &&
      find(shim.wrap, "torch_tensor_to_pyobject") &&
      find(shim.device_type, "aoti_torch_get_device_type") &&
      find(shim.has_storage, "torch_has_storage") &&
      find(shim.is_conj, "torch_is_conj") && find(shim.is_neg, "torch_is_neg");
  for (const DTypeInfo& info : AllDTypes()) {
    int32_t (*number)() = nullptr;
    if (!info.sub_byte() &&
        (find(number, absl::StrCat("aoti_torch_dtype_", info.name).c_str()) ||
         find(number, absl::StrCat("torch_dtype_", info.name).c_str())) &&
        static_cast<uint32_t>(number()) < std::size(shim.dtypes)) {
      shim.numbers[static_cast<int>(info.dtype)] = number();
      shim.dtypes[number()] = info.dtype;
    }
  }
  const Shim* none = nullptr;
  if (!found_shim.compare_exchange_strong(none, &shim)) delete &shim;
}

int ThreadCount() {
  const Shim* shim = found_shim;
  uint32_t count = 0;
  return shim != nullptr && shim->has_threads && shim->thread_count(&count) == 0
             ? static_cast<int>(count)
             : internal::ThreadCount();
}

void ParallelFor(int64_t count, int threads,
                 absl::FunctionRef<void(int64_t)> task) {
  const Shim* shim = found_shim;
  if (shim == nullptr || !shim->has_threads) {
    internal::ParallelFor(count, threads, task);
    return;
  }
  std::atomic<int64_t> next = 0;
  auto drain = [&] {
    for (int64_t i = next++; i < count; i = next++) task(i);
  };
  shim->parallel_for(
      0, threads, 1,
      [](int64_t, int64_t, void* work) {
        (*static_cast<decltype(drain)*>(work))();
      },
      &drain);
  drain();  // Nothing is left, unless torch failed to start its threads.
}

bool AddKernel(const internal::Operator& op, const char* name) {
  static constexpr auto kKernels =
      BoxedKernels(std::make_index_sequence<internal::kMaxOperands>());
  const Shim& shim = *found_shim.load();
  // Deleting a library would remove its kernel, so each is kept in this list.
  struct Library {
    void* handle = nullptr;
    Library* next = nullptr;
  };
  static constinit std::atomic<Library*> libraries = nullptr;
  if (!shim.has_kernels) return false;
  auto* library = new Library;
  library->next = libraries.exchange(library);
  return shim.new_library("ndbridge", "CPU", "ndbridge", 0, &library->handle) ==
             0 &&
         shim.add_kernel(library->handle, name,
                         kKernels[op.signature.inputs]) == 0;
}

absl::StatusOr<PyRef> RunIfSmall(const internal::Operator& op,
                                 absl::Span<const ndb_operand> inputs,
                                 const ndb_scalar* scalars) {
  if (!found_shim.load()->has_objects) return PyRef();
  return HandleCall(inputs.size()).RunIfSmall(op, inputs, scalars);
}

}  // namespace ndbridge::python_ext::torch_shim
