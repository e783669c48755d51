// ndbridge.Tensor, both ways. The package's own binary has the class at hand.
// Any other binary, of whatever version, goes through the package's C table.

#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ndbridge/c_api.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/dlpack/gpu_sources.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"
#include "ndbridge/python/internal/numpy/keepers.h"
#include "ndbridge/python/internal/release/releaser.h"
#include "ndbridge/python/internal/release/tensor_objects.h"

namespace ndbridge::inline v1::internal {
namespace {

constinit std::atomic<const ndb_api*> package_table = nullptr;

// For code that runs once FindPackageTable has succeeded.
const ndb_api& Package() { return *package_table.load(); }

// Any version of the table will do, unlike in ndb_import_package.
absl::Status FindPackageTable() {
  if (package_table == nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef capsule,
                              ImportAttribute("ndbridge._core", "_C_API"));
    void* table = PyCapsule_GetPointer(capsule.get(), NDB_CAPSULE_NAME);
    if (table == nullptr) return StatusFromPythonError();
    package_table = static_cast<const ndb_api*>(table);
  }
  return absl::OkStatus();
}

// Takes over an error of the package's, which may be null.
absl::Status FromPackage(ndb_error* error) {
  if (error == nullptr) return absl::OkStatus();
  Package().error_raise(error);
  return StatusFromPythonError();
}

struct ReleaseInPackage {
  void operator()(ndb_tensor* tensor) const { Package().release(tensor); }
};
using PackageHandle = std::unique_ptr<ndb_tensor, ReleaseInPackage>;

// The layout of strings is private to each binary, so they are copied.
absl::StatusOr<Tensor> CopyStringsIn(const ndb_tensor* theirs,
                                     const TensorView& view) {
  std::vector<ndb_string> strings(view.size());
  NDBRIDGE_RETURN_IF_ERROR(FromPackage(
      Package().read_strings(theirs, strings.data(), strings.size())));
  std::vector<std::string_view> values;
  values.reserve(strings.size());
  for (const ndb_string& text : strings)
    values.emplace_back(text.data, text.size);
  return Tensor::FromStrings(values, view.shape);
}

absl::Status CopyStringsOut(const Tensor& tensor, ndb_tensor** result) {
  NDBRIDGE_RETURN_IF_ERROR(AwaitReady(tensor, WithoutGil));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor dense,
      ConformSource(tensor, {.device = Device{}, .order = Order::kC}, {},
                    WithoutGil));
  const TensorView& view = dense.view();
  std::vector<ndb_string> strings;
  strings.reserve(view.size());
  for (const std::string_view text : absl::MakeSpan(
           static_cast<const std::string_view*>(view.data), view.size())) {
    strings.push_back({text.data(), text.size()});
  }
  return FromPackage(Package().from_strings(strings.data(), strings.size(),
                                            static_cast<int32_t>(view.rank()),
                                            view.shape.data(), result));
}

absl::StatusOr<Source> OpenThroughPackageTable(PyObject* object,
                                               const Require& require) {
  NDBRIDGE_RETURN_IF_ERROR(FindPackageTable());
  ndb_tensor* taken = nullptr;
  ndb_view c = {sizeof c};
  // As with `__dlpack__`, the package makes our stream wait, and then holds the
  // tensor behind its fence.
  Stream stream;
  if (require.stream.ordered || require.stream.handle != stream.handle) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Device device, DeviceOfProducer(object));
    stream = StreamForProducer(device, require);
  }
  const ndb_require any = {.struct_size = sizeof any,
                           .stream = stream.handle | NDB_AND_ANY_STREAM};
  NDBRIDGE_RETURN_IF_ERROR(
      FromPackage(Package().from_python(object, &any, &taken, &c)));
  PackageHandle handle(taken);
  TensorView view = ViewOfC(c);
  // Each runtime numbers records and times in its own way, and a newer package
  // may have a dtype that this binary lacks.
  if (!IsInTable(view.dtype)) {
    ndb_dtype_info info = {sizeof info};
    NDBRIDGE_RETURN_IF_ERROR(FromPackage(Package().dtype_info(c.dtype, &info)));
    NDBRIDGE_ASSIGN_OR_RETURN(view.dtype, ParseDTypeName(info.name));
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(view.dtype, view.shape));
  Source source;
  Tensor& tensor = source.held.tensor;
  if (view.dtype == DType::kString) {
    NDBRIDGE_ASSIGN_OR_RETURN(tensor, CopyStringsIn(taken, view));
    source.facts = {.copied = CopyReason::kStrings, .private_copy = true};
    return source;
  }
  source.facts.copied = static_cast<CopyReason>(Package().copy_reason(taken));
  if (source.facts.copied == CopyReason::kNone && !HasStreams(view.device)) {
    // So that a loop of round trips builds no chain of owners.
    PyObject* keeper = KeeperOfObject(object);
    tensor = WrapObject(keeper != nullptr ? keeper : object, view);
  } else {
    tensor = WrapPythonOwner(handle, view);
  }
  if (!tensor) return NoMemory();
  TensorRep& rep = *TensorAccess::Get(tensor);
  if (Package().version >= 2)
    rep.handle_offset = Package().handle_offset(taken);
  ndb_quantization scale = {sizeof scale};
  NDBRIDGE_RETURN_IF_ERROR(FromPackage(Package().quantization(taken, &scale)));
  if (scale.count != 0 || scale.has_axis != 0)
    rep.SetScale(std::make_shared<Quantization>(ScaleOfC(scale)));
  return DefinedOn(stream, std::move(source));
}

// The next two get a releaser, and run on any thread.
ndb_error* WaitForPackage(void* releaser) {
  const absl::Status status =
      static_cast<Releaser*>(releaser)->owner<Tensor>()->Wait();
  if (status.ok()) return nullptr;
  const absl::StatusOr<std::string> text =
      CatchNoMemory([&]() -> absl::StatusOr<std::string> {
        return std::string(status.message());
      });
  return Package().error_new(ErrorKindNumber(status),
                             text.ok() ? text->c_str() : "out of memory");
}

void NotifyPackage(void* releaser, void (*ready)(void*), void* argument) {
  // The table wants one call, even if the event drops its function uncalled.
  struct Once {
    ~Once() { Call(); }
    void Call() {
      if (const auto function = ready.exchange(nullptr)) function(argument);
    }
    std::atomic<void (*)(void*)> ready;
    void* argument;
  };
  std::shared_ptr<Once> once;
  CatchNoMemory([&] {
    once = std::make_shared<Once>();
    once->ready = ready;
    once->argument = argument;
    return static_cast<Releaser*>(releaser)->owner<Tensor>()->WhenReady(
        [once] { once->Call(); });
  }).IgnoreError();
  if (once == nullptr) ready(argument);
}

absl::Status WrapInPackage(Tensor tensor, ndb_tensor** result) {
  ndb_wrap_options options = {sizeof options};
  if (Package().version >= 2)
    options.copy_reason = static_cast<int32_t>(tensor.copy_reason());
  NDBRIDGE_ASSIGN_OR_RETURN(tensor, WithOneEvent(tensor, WithoutGil));
  TensorRep* rep = TensorAccess::Get(tensor);
  ndb_view view = {sizeof view};
  FillView(view, rep->view);
  view.flags = 0;
  if (!IsInTable(rep->view.dtype)) {
    NDBRIDGE_RETURN_IF_ERROR(FromPackage(
        Package().dtype_from_name(Info(rep->view.dtype).name, &view.dtype)));
  }
  options.handle_offset = rep->handle_offset;
  const ndb_quantization scale = CScaleOf(tensor.quantization());
  if (tensor.quantization() != nullptr) options.quantization = &scale;
  PyRef keeper = PyRef::NewRef(KeeperOf(rep));
  if (rep->ready != nullptr) {
    options.wait = WaitForPackage;
    options.when_ready = NotifyPackage;
    options.cuda_event = rep->ready->cuda_event();
  }
  if (!keeper || rep->ready != nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(keeper, ReleaserOf(tensor));
  }
  return FromPackage(Package().wrap(&view,
                                    AsReleaseFunction(Package().delayed_decref),
                                    keeper.release(), &options, result));
}

}  // namespace

bool IsPackageTensor(const PyTypeObject* type) {
  // A class that is written in Python cannot pass for it.
  return (type->tp_flags & Py_TPFLAGS_HEAPTYPE) == 0 &&
         std::strcmp(type->tp_name, "ndbridge.Tensor") == 0;
}

absl::StatusOr<Source> OpenPackageTensor(PyObject* object,
                                         const Require& require) {
  const Tensor* own = OwnTensorIn(object);
  if (own == nullptr) return OpenThroughPackageTable(object, require);
  // Its producer's stream must wait for this user when Python drops the object,
  // even if the fence then still holds our result.
  if (own->view().device != Device{} && !require.stream.ordered) {
    if (const auto order = OrderOf(*own)) order->NoteUnknownUse();
  }
  // That it was once a copy says nothing of this import.
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor tensor,
      own->copy_reason() == CopyReason::kNone ? *own : AliasOfAll(*own));
  return Source{LocalTensor(std::move(tensor))};
}

absl::StatusOr<PyRef> GiveToPackage(Tensor tensor) {
  if (const TensorClass* own = own_tensor_class)
    return own->make(std::move(tensor));
  NDBRIDGE_RETURN_IF_ERROR(FindPackageTable());
  ndb_tensor* theirs = nullptr;
  NDBRIDGE_RETURN_IF_ERROR(tensor.view().dtype == DType::kString
                               ? CopyStringsOut(tensor, &theirs)
                               : WrapInPackage(std::move(tensor), &theirs));
  const PackageHandle handle(theirs);
  return Checked(Package().to_python(theirs));
}

}  // namespace ndbridge::inline v1::internal
