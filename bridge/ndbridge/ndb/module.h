// Operators are kernels with a name, which also run inside torch.compile,
// jax.jit and tf.function. docs/operators.md introduces them.
//
//   ndb::Error Norm(In<Floats> x, In<Floats> w, double eps, Out<Floats> out);
//
//   NDB_MODULE(norms, m) {
//     m.Operator("rms_norm", "x[... d], w[d], eps=1e-6 -> out[... d]", Norm);
//   }
//
// Like ndb.h, this header links no library, and works without exceptions and
// RTTI. It needs no binding library and no framework.

#ifndef NDBRIDGE_NDB_MODULE_H_
#define NDBRIDGE_NDB_MODULE_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstdint>
#include <cstring>
#include <utility>

// IWYU pragma: begin_exports
#include "ndbridge/ndb/dispatch.h"
#include "ndbridge/ndb/internal/arrays.h"
#include "ndbridge/ndb/loops.h"
#include "ndbridge/ndb/operands.h"
// IWYU pragma: end_exports
#include "ndbridge/ndb/internal/operator_call.h"

NDBRIDGE_BEGIN_NAMESPACE

// The stream on which a function for CUDA must queue its work. It converts to a
// `cudaStream_t` or a `CUstream`, and is valid until the function returns.
struct CudaStream {
  template <class Stream>
  operator Stream*() const {  // NOLINT(google-explicit-constructor)
    return reinterpret_cast<Stream*>(handle);
  }

  uintptr_t handle;
};

// One operator of a Module, to which its methods add. The Module owns it, and
// it is valid only while the module is being defined. The methods keep a copy
// of their argument for good. If a function does not fit the operator, the
// module fails to import with an error that says why.
class OperatorDefinition {
 public:
  OperatorDefinition(const OperatorDefinition&) = delete;

  // Gives the operator a docstring.
  OperatorDefinition& Doc(const char* text) {
    delete[] std::exchange(doc_, CopyOf(text));
    return *this;
  }

  // Gives the operator its gradients. `function` takes the inputs, then the
  // gradient of each output, and then an Out for the gradient of each input.
  // Arrays that can hold only integers or bools have no gradient. The scalars
  // may be anywhere among those, in their own order.
  //
  // If any input has "...", so does each gradient: write it item by item. The
  // runtime sums over the axes that the input lacks, or is broadcast along.
  template <class Function>
  OperatorDefinition& Vjp(Function function) {
    return Set<false>(vjp_.on_cpu, std::move(function));
  }

  // These two give the operator, and its gradients, a function for torch's CUDA
  // tensors. It has the parameters of the CPU's function, and a CudaStream
  // anywhere among them. Its arrays are in the GPU's memory, so it must pass
  // their `view().data` to work that it queues on that stream.
  template <class Function>
  OperatorDefinition& Cuda(Function function) {
    return Set<true>(own_.on_cuda, std::move(function));
  }
  template <class Function>
  OperatorDefinition& CudaVjp(Function function) {
    return Set<true>(vjp_.on_cuda, std::move(function));
  }

 private:
  friend class Module;

  OperatorDefinition(const char* name, const char* signature)
      : name_(CopyOf(name)), signature_(CopyOf(signature)) {}
  ~OperatorDefinition() {
    for (const char* text : {name_, signature_, doc_}) delete[] text;
  }

  NDBRIDGE_COLD static char* CopyOf(const char* text) {
    if (text == nullptr) return nullptr;
    const size_t size = std::strlen(text) + 1;
    return static_cast<char*>(std::memcpy(new char[size], text, size));
  }

  template <bool kForCuda, class Function>
  OperatorDefinition& Set(const internal::OperatorFunction*& slot,
                          Function function) {
    using Typed = internal::FunctionFor<Function>;
    static_assert(
        Typed::kTakesStream == kForCuda,
        "a function takes a CudaStream if, and only if, it is for CUDA");
    delete std::exchange(slot, new Typed(std::move(function)));
    return *this;
  }

  NDBRIDGE_COLD Error Make(const ndb_api* api, const char* module,
                           const ndb_operator*& made) {
    for (const internal::OperatorFunctions* each : {&own_, &vjp_}) {
      if (each->on_cuda == nullptr ||
          (each->on_cpu != nullptr &&
           TakeTheSame(*each->on_cpu, *each->on_cuda))) {
        continue;
      }
      PyErr_Format(
          PyExc_ValueError,
          "operator %s: a function for CUDA needs one for the CPU that "
          "has the same arrays and scalars",
          name_ != nullptr ? name_ : "");
      return Error::FromPython();
    }
    const internal::FunctionsSpec vjp(api, vjp_);
    internal::FunctionsSpec own(api, own_);
    own.spec.module = module;
    own.spec.name = name_;
    own.spec.doc = doc_;
    own.spec.signature = signature_;
    if (vjp_.on_cpu != nullptr) own.spec.vjp = &vjp.spec;
    return {api, api->operator_new(&own.spec, &made)};
  }

  char* name_;
  char* signature_;
  char* doc_ = nullptr;
  internal::OperatorFunctions own_;
  internal::OperatorFunctions vjp_;
  OperatorDefinition* next_ = nullptr;
};

// The operators of a Python module, while NDB_MODULE or AddOperators defines
// them. Use it only on that thread, which holds the GIL.
class Module {
 public:
  Module(const Module&) = delete;

  // Adds an operator as the attribute `name`. `signature` is a kernel's, which
  // also names each parameter that is a bool, an integer or a float, and may
  // give it a default. `function` returns nothing or an Error, and an exception
  // from it becomes an error too.
  //
  // The function must be pure: its outputs depend only on its arguments, which
  // it neither changes nor keeps. If every output has "...", several threads
  // may call it at once, each with a part of those axes. It must not use
  // Python, since it may run without the GIL.
  template <class Function>
  OperatorDefinition& Operator(const char* name, const char* signature,
                               Function function) {
    OperatorDefinition& added =
        *(*last_ = new OperatorDefinition(name, signature));
    last_ = &added.next_;
    return added.Set<false>(added.own_.on_cpu, std::move(function));
  }

 private:
  template <class Define>
  friend Error AddOperators(PyObject* module, Define define);

  Module() = default;
  NDBRIDGE_COLD ~Module() {
    while (first_ != nullptr) delete std::exchange(first_, first_->next_);
  }

  // Returns false with a Python exception set.
  NDBRIDGE_COLD bool AddTo(PyObject* module) {
    const ndb_api* api = ndb_import_package();
    const char* module_name =
        api != nullptr ? PyModule_GetName(module) : nullptr;
    if (module_name == nullptr) return false;
    while (first_ != nullptr) {
      const ndb_operator* made = nullptr;
      if (const Error error = first_->Make(api, module_name, made);
          !error.ok()) {
        PyErr_SetString(PyExc_ImportError, error.message());
        return false;
      }
      // The operator keeps its definition from now on.
      const char* name = std::exchange(first_, first_->next_)->name_;
      PyObject* object = api->operator_to_python(made);
      const bool added = PyModule_AddObjectRef(module, name, object) == 0;
      Py_XDECREF(object);
      if (!added) return false;
    }
    return true;
  }

  OperatorDefinition* first_ = nullptr;
  OperatorDefinition** last_ = &first_;
};

// Adds operators to a module that something else makes, such as nanobind or
// pybind11. It calls `define(m)` with a Module, and needs the GIL:
//
//   NB_MODULE(norms, m) {
//     ndb::ThrowIfError(ndb::AddOperators(m.ptr(), [](ndb::Module& operators) {
//       operators.Operator("rms_norm", ...);
//     }));
//   }
//
// It fails if the ndbridge package cannot be imported, or if a signature is
// malformed or does not fit its function.
template <class Define>
Error AddOperators(PyObject* module, Define define) {
  if (!Import()) return Error::FromPython();
  Module operators;
  define(operators);
  return operators.AddTo(module) ? Error() : Error::FromPython();
}

namespace internal {

template <void (*kDefine)(Module&)>
PyObject* InitModule(const char* name) {
  int (*execute)(PyObject*) = [](PyObject* module) {
    if (!Import()) return -1;
    const Error error =
        CatchAll([module] { return AddOperators(module, kDefine); });
    if (!error.ok()) error.Raise();
    return error.ok() ? 0 : -1;
  };
  static PyModuleDef_Slot slots[] = {
      {Py_mod_exec, reinterpret_cast<void*>(execute)},
#ifdef Py_GIL_DISABLED
      {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
      {0, nullptr}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                   name,
                                   nullptr,
                                   0,
                                   nullptr,
                                   slots,
                                   nullptr,
                                   nullptr,
                                   nullptr};
  return PyModuleDef_Init(&definition);
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

// Defines the extension module `name`, which holds only operators. The block
// that follows adds them to the ndb::Module `variable`, when Python imports the
// module. The import fails as AddOperators does, or if the block throws.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define NDB_MODULE(name, variable)                                     \
  NDBRIDGE_COLD static void NdbDefine_##name(::ndb::Module& variable); \
  PyMODINIT_FUNC PyInit_##name() {                                     \
    return ::ndb::internal::InitModule<NdbDefine_##name>(#name);       \
  }                                                                    \
  static void NdbDefine_##name(::ndb::Module& variable)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // NDBRIDGE_NDB_MODULE_H_
