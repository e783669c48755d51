// The procedures that ndbridge.f90 declares and describes. They turn Fortran's
// descriptors into the values of host.h, and back. An absent argument is NULL.

#include <ISO_Fortran_binding.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "ndbridge/fortran/internal/descriptors.h"
#include "ndbridge/fortran/internal/outcome.h"
#include "ndbridge/fortran/internal/units.h"
#include "ndbridge/host.h"

enum { kGroup = 8, kMaxArguments = 2 * kGroup, kArrayKept = 100 };

// One call of a function.
typedef struct {
  Unit function;
  ndb_call_options limits;
  size_t count;
  ndb_value arguments[kMaxArguments];
  // Only for memory that Fortran owns. The argument borrows the loan's tensor.
  ndb_handle* loans[kMaxArguments];
} Call;

static bool ReadTimeout(Outcome* outcome, const CFI_cdesc_t* timeout,
                        ndb_call_options* limits) {
  *limits = (ndb_call_options){.struct_size = sizeof *limits};
  if (timeout == NULL) return true;
  ndb_value given = {0};
  ReadScalar(timeout, &given);
  const double nanoseconds =
      1e9 * (given.kind == NDB_IS_REAL ? given.real : (double)given.integer);
  if ((given.kind != NDB_IS_REAL && given.kind != NDB_IS_INTEGER) ||
      nanoseconds != nanoseconds) {
    return Refuse(outcome, "`timeout` must be a number of seconds");
  }
  if (nanoseconds < 9e18)
    limits->timeout_ns = nanoseconds >= 1 ? (int64_t)nanoseconds : -1;
  return true;
}

static void ReleaseField(void* tensor) { host->api->release(tensor); }

static void ReleaseTensor(ndb_value* value) { ReleaseField(value->tensor); }

static bool AddArgument(Outcome* outcome, Call* call, const CFI_cdesc_t* given,
                        bool writable) {
  const ndb_api* api = host->api;
  const bool remote = call->function.remote;
  ndb_handle** loan = &call->loans[call->count];
  ndb_value* value = &call->arguments[call->count++];
  if (!writable && ReadScalar(given, value)) return true;
  if (!CheckDefined(outcome, given)) return false;
  if (given->type == CFI_type_char) {
    return writable ? Refuse(outcome, "text cannot be `inout`")
                    : ReadText(outcome, given, given->base_addr, 0, value);
  }
  Elements elements;
  if (!Describe(outcome, given, &elements)) return false;
  elements.view.writable = writable;
  // Nothing can be read through an empty array, so it needs no loan.
  const bool empty = elements.view.data == NULL;
  ndb_tensor* field = empty ? NULL : RetainField(elements.view.data);
  if (remote && writable && !empty && (field == NULL || !api->shared(field))) {
    api->release(field);
    return Refuse(outcome,
                  "a worker can change only a field from ndb_allocate with "
                  "shared=.true.");
  }
  value->kind = NDB_IS_TENSOR;
  // A late call cannot be left running while it has the solver's arrays.
  if (!remote) call->limits.same_thread = 1;
  if (field != NULL || empty) {
    value->release = ReleaseTensor;
    return Ok(outcome, api->wrap(&elements.view, ReleaseField, field, NULL,
                                 &value->tensor));
  }
  if (!Ok(outcome, host->lend(&elements.view, &value->tensor, loan)))
    return false;
  // A worker's late call may outlast the loan, and a complex scalar is only a
  // number, which a script may keep.
  if (remote ? call->limits.timeout_ns == 0 : writable || given->rank != 0)
    return true;
  const ndb_require copy = {.struct_size = sizeof copy,
                            .order = NDB_F_ORDER,
                            .copy = NDB_COPY_ALWAYS};
  ndb_tensor* copied = NULL;
  const bool ok = Ok(outcome, api->conform(value->tensor, &copy, &copied)) &&
                  Ok(outcome, api->view(copied, &elements.view));
  host->release(*loan);
  *loan = NULL;
  if (!ok) api->release(copied);
  *value = (ndb_value){.kind = NDB_IS_TENSOR, .release = ReleaseTensor};
  elements.view.writable = 0;
  return ok && Ok(outcome, api->wrap(&elements.view, ReleaseField, copied, NULL,
                                     &value->tensor));
}

static bool AddGroup(Outcome* outcome, Call* call,
                     const CFI_cdesc_t* const given[kGroup], bool writable) {
  for (int i = 0; i < kGroup; ++i) {
    if (given[i] == NULL) continue;
    outcome->argument = (int)call->count + 1;
    if (i > 0 && given[i - 1] == NULL)
      return Refuse(outcome, "it is absent, or is not allocated");
    if (!AddArgument(outcome, call, given[i], writable)) return false;
  }
  outcome->argument = 0;
  return true;
}

// Calls a function of the standard library, whose failure does not matter.
static void Ask(const Unit* python, const char* module, const char* name,
                const ndb_value* argument) {
  ndb_handle* function = NULL;
  ndb_error* error =
      host->function_from_module(python->handle, module, name, &function);
  if (error == NULL)
    error = host->call(function, argument, argument != NULL, NULL, NULL);
  host->api->error_free(error);
  host->release(function);
}

// Old garbage is no use, and another thread may be about to drop the array.
static bool IsKept(const Unit* python, const ndb_tensor* tensor) {
  ndb_value pause = {.kind = NDB_IS_REAL, .real = 0.001};
  for (int tries = 0; tries < 4; ++tries) {
    Ask(python, "gc", "collect", NULL);
    if (!host->api->in_use(tensor)) return false;
    Ask(python, "time", "sleep", &pause);
    pause.real *= 10;
  }
  return host->api->in_use(tensor) != 0;
}

// Fortran may free its memory as soon as the call returns, and nothing can take
// an array back from a script. Only the end of Python makes a kept one safe.
static void EndArguments(Outcome* outcome, Call* call) {
  for (size_t i = 0; i < call->count; ++i) {
    ndb_value* value = &call->arguments[i];
    Unit python = {0};
    if (call->loans[i] != NULL && !call->function.remote &&
        outcome->code != kArrayKept && host->api->in_use(value->tensor) &&
        RetainUnit(call->function.python, &python) &&
        IsKept(&python, value->tensor)) {
      host->api->error_free(host->shutdown(python.handle));
      outcome->argument = (int)i + 1;
      Fail(outcome, kArrayKept,
           "the script kept this array after the call, so Python has been shut "
           "down before it could read freed memory; keep a copy in the script, "
           "or make the array with ndb_allocate");
    }
    host->release(python.handle);
    host->release(call->loans[i]);
    ndb_value_free(value);
  }
}

typedef double (*Procedure)(const CFI_cdesc_t* x);

static ndb_error* RunProcedure(void* context, const ndb_value* arguments,
                               ndb_value* result) {
  ndb_view view = {.struct_size = sizeof view};
  ndb_error* error = host->api->view(arguments->tensor, &view);
  if (error != NULL) return error;
  CFI_CDESC_T(1) x;
  double none = 0;
  const CFI_index_t extent = (CFI_index_t)view.shape[0];
  CFI_establish((CFI_cdesc_t*)&x, extent != 0 ? view.data : &none,
                CFI_attribute_other, CFI_type_double, 0, 1, &extent);
  result->real = (*(Procedure*)context)((CFI_cdesc_t*)&x);
  result->kind = NDB_IS_REAL;
  return NULL;
}

static bool Define(Outcome* outcome, const Unit* python, const char* module,
                   const char* name, Procedure procedure) {
  static const ndb_require kVector = {.struct_size = sizeof kVector,
                                      .dtype = NDB_FLOAT64,
                                      .order = NDB_C_ORDER,
                                      .device = {NDB_CPU, 0},
                                      .rank = 1};
  const ndb_host_parameter x = {"x", NDB_IS_TENSOR, 0, &kVector, NULL};
  Procedure* held = Allocate(outcome, 1, sizeof *held);
  if (held == NULL) return false;
  *held = procedure;
  const ndb_host_function function = {sizeof function, name,        NULL, &x, 1,
                                      RunProcedure,    (void*)held, free};
  return Ok(outcome, host->define(python->handle, module, &function));
}

static bool AllocateField(Outcome* outcome, CFI_cdesc_t* field,
                          const CFI_cdesc_t* shape, const CFI_cdesc_t* shared) {
  ndb_value in_shared = {.kind = NDB_IS_BOOL};
  CFI_setpointer(field, NULL, NULL);
  if (host == NULL) return Refuse(outcome, "call ndb_start first");
  if (shared != NULL &&
      (!ReadScalar(shared, &in_shared) || in_shared.kind != NDB_IS_BOOL)) {
    return Refuse(outcome, "`shared` must be a logical");
  }
  if (shape->dim[0].extent != field->rank)
    return Refuse(outcome, "`shape` needs one extent for each dimension");
  int64_t lengths[CFI_MAX_RANK] = {0};
  CFI_index_t extents[CFI_MAX_RANK] = {0};
  CFI_index_t ones[CFI_MAX_RANK] = {0};
  for (CFI_index_t i = 0; i < field->rank; ++i) {
    const int extent = *(const int*)CFI_address(shape, &i);
    extents[i] = extent > 0 ? extent : 0;
    lengths[i] = extent > 0 ? extent : 1;  // An empty field needs an address.
    ones[i] = 1;
  }
  const ndb_allocate_options options = {
      .struct_size = sizeof options,
      .order = NDB_F_ORDER,
      .flags = in_shared.integer != 0 ? NDB_ALLOCATE_SHARED : 0};
  Unit unit = {0};
  ndb_view view = {.struct_size = sizeof view};
  if (!Ok(outcome, host->api->allocate(DTypeOf(field), field->rank, lengths,
                                       &options, &unit.field))) {
    return false;
  }
  host->api->error_free(host->api->view(unit.field, &view));
  unit.address = view.data;
  if (OpenUnit(outcome, unit) == 0) return false;
  CFI_CDESC_T(CFI_MAX_RANK) whole;
  CFI_establish((CFI_cdesc_t*)&whole, view.data, CFI_attribute_pointer,
                field->type, field->elem_len, field->rank, extents);
  CFI_setpointer(field, (CFI_cdesc_t*)&whole, ones);
  return true;
}

// NOLINTBEGIN(readability-identifier-naming)

void ndb_fortran_start(int64_t* python, const int* workers,
                       const CFI_cdesc_t* virtual_env,
                       const CFI_cdesc_t* program, int* stat,
                       CFI_cdesc_t* errmsg) {
  Outcome outcome = Begin("ndb_start");
  const ndb_python_options options = {
      .struct_size = sizeof options,
      .virtual_env = CText(&outcome, virtual_env),
      .python = CText(&outcome, program)};
  Unit unit = {.remote = workers != NULL};
  *python = 0;
  if (outcome.code == 0 && LoadTable(&outcome, &options) &&
      Ok(&outcome, workers != NULL
                       ? host->start_workers(&options, *workers, &unit.handle)
                       : host->start(&options, &unit.handle))) {
    *python = OpenUnit(&outcome, unit);
  }
  End(&outcome, stat, errmsg);
}

void ndb_fortran_load_script(const int64_t* python, const CFI_cdesc_t* path,
                             int64_t* script, const CFI_cdesc_t* timeout,
                             int* stat, CFI_cdesc_t* errmsg) {
  Outcome outcome = Begin("ndb_load_script");
  const char* file = CText(&outcome, path);
  const Unit in = UseUnit(&outcome, *python, "python");
  Unit made = {.python = *python, .remote = in.remote};
  ndb_call_options limits;
  *script = 0;
  if (outcome.code == 0 && ReadTimeout(&outcome, timeout, &limits) &&
      Ok(&outcome, host->load_script(in.handle, file, &limits, &made.handle))) {
    *script = OpenUnit(&outcome, made);
  }
  End(&outcome, stat, errmsg);
}

void ndb_fortran_reload(const int64_t* script, const CFI_cdesc_t* timeout,
                        int* stat, CFI_cdesc_t* errmsg) {
  Outcome outcome = Begin("ndb_reload");
  const Unit unit = UseUnit(&outcome, *script, "script");
  ndb_call_options limits;
  if (outcome.code == 0 && ReadTimeout(&outcome, timeout, &limits))
    Ok(&outcome, host->reload(unit.handle, &limits));
  End(&outcome, stat, errmsg);
}

void ndb_fortran_get_function(const int64_t* script, const CFI_cdesc_t* name,
                              int64_t* function, int* stat,
                              CFI_cdesc_t* errmsg) {
  Outcome outcome = Begin("ndb_get_function");
  const char* text = CText(&outcome, name);
  const Unit in = UseUnit(&outcome, *script, "script");
  Unit made = {.python = in.python, .remote = in.remote};
  *function = 0;
  if (outcome.code == 0 &&
      Ok(&outcome, host->get_function(in.handle, text, &made.handle))) {
    *function = OpenUnit(&outcome, made);
  }
  End(&outcome, stat, errmsg);
}

typedef const CFI_cdesc_t* Given;

void ndb_fortran_call(const int64_t* function, Given a1, Given a2, Given a3,
                      Given a4, Given a5, Given a6, Given a7, Given a8,
                      Given b1, Given b2, Given b3, Given b4, Given b5,
                      Given b6, Given b7, Given b8, Given result, int* count,
                      Given timeout, int* stat, CFI_cdesc_t* errmsg) {
  Outcome outcome = Begin("ndb_call");
  const Given in[kGroup] = {a1, a2, a3, a4, a5, a6, a7, a8};
  const Given inout[kGroup] = {b1, b2, b3, b4, b5, b6, b7, b8};
  Call call = {.function = UseUnit(&outcome, *function, "function")};
  ndb_value returned = {0};
  if (outcome.code == 0 && ReadTimeout(&outcome, timeout, &call.limits) &&
      AddGroup(&outcome, &call, in, false) &&
      AddGroup(&outcome, &call, inout, true) &&
      Ok(&outcome, host->call(call.function.handle, call.arguments, call.count,
                              &call.limits, &returned))) {
    outcome.argument = kTheResult;
    if (count != NULL) WriteFirst(&outcome, &returned, result, count);
    if (count == NULL) WriteResult(&outcome, &returned, result);
  }
  ndb_value_free(&returned);  // It may be a view of an argument.
  EndArguments(&outcome, &call);
  End(&outcome, stat, errmsg);
}

void ndb_fortran_define(const int64_t* python, const CFI_cdesc_t* module,
                        const CFI_cdesc_t* name, Procedure procedure, int* stat,
                        CFI_cdesc_t* errmsg) {
  Outcome outcome = Begin("ndb_define");
  const char* module_text = CText(&outcome, module);
  const char* name_text = CText(&outcome, name);
  const Unit unit = UseUnit(&outcome, *python, "python");
  if (outcome.code == 0)
    Define(&outcome, &unit, module_text, name_text, procedure);
  End(&outcome, stat, errmsg);
}

void ndb_fortran_close(const CFI_cdesc_t* handle, int* stat,
                       CFI_cdesc_t* errmsg) {
  Outcome outcome = Begin("ndb_close");
  if (handle->base_addr == NULL || handle->type != CFI_type_struct ||
      handle->rank != 0 || handle->elem_len != sizeof(int64_t)) {
    Refuse(&outcome, "it takes one Python, script or function");
  } else {
    CloseUnit(&outcome, *(const int64_t*)handle->base_addr, NULL);
  }
  End(&outcome, stat, errmsg);
}

void ndb_fortran_deallocate(const CFI_cdesc_t* field, int* stat,
                            CFI_cdesc_t* errmsg) {
  Outcome outcome = Begin("ndb_deallocate");
  if (!CloseUnit(&outcome, 0, field->base_addr))
    Refuse(&outcome, "this is not a field from ndb_allocate");
  End(&outcome, stat, errmsg);
}

// Fortran needs a name for each type.
#define NDBRIDGE_FORTRAN_ALLOCATE(type)                             \
  void ndb_fortran_allocate_##type(CFI_cdesc_t* field, Given shape, \
                                   Given shared, int* stat,         \
                                   CFI_cdesc_t* errmsg) {           \
    Outcome outcome = Begin("ndb_allocate");                        \
    AllocateField(&outcome, field, shape, shared);                  \
    End(&outcome, stat, errmsg);                                    \
  }
NDBRIDGE_FORTRAN_ALLOCATE(int32)
NDBRIDGE_FORTRAN_ALLOCATE(int64)
NDBRIDGE_FORTRAN_ALLOCATE(real32)
NDBRIDGE_FORTRAN_ALLOCATE(real64)
NDBRIDGE_FORTRAN_ALLOCATE(complex32)
NDBRIDGE_FORTRAN_ALLOCATE(complex64)

// NOLINTEND(readability-identifier-naming)
