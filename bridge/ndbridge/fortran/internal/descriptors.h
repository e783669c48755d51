// A part of ndbridge_glue.c: reading and writing what a descriptor describes.

#ifndef NDBRIDGE_FORTRAN_INTERNAL_DESCRIPTORS_H_
#define NDBRIDGE_FORTRAN_INTERNAL_DESCRIPTORS_H_

#include <ISO_Fortran_binding.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ndbridge/fortran/internal/outcome.h"
#include "ndbridge/host.h"

// A view, and what it points to.
typedef struct {
  ndb_view view;
  int64_t shape[CFI_MAX_RANK];
  int64_t strides[CFI_MAX_RANK];
} Elements;

// Returns 0 for a type that NumPy lacks.
static int32_t DTypeOf(const CFI_cdesc_t* given) {
  const CFI_type_t type = given->type;
#ifdef CFI_type_Logical
  // In gfortran a logical of any kind is 0 or 1, so its first byte is a bool.
  if ((type & CFI_type_mask) == CFI_type_Logical)
    return given->elem_len <= 8 ? NDB_BOOL : 0;
#endif
  if (type == CFI_type_Bool) return NDB_BOOL;
  if (type == CFI_type_int8_t) return NDB_INT8;
  if (type == CFI_type_int16_t) return NDB_INT16;
  if (type == CFI_type_int32_t) return NDB_INT32;
  if (type == CFI_type_int64_t) return NDB_INT64;
  if (type == CFI_type_float) return NDB_FLOAT32;
  if (type == CFI_type_double) return NDB_FLOAT64;
  if (type == CFI_type_float_Complex) return NDB_COMPLEX64;
  return type == CFI_type_double_Complex ? NDB_COMPLEX128 : 0;
}

// gfortran passes a variable that is not allocated as one without an address,
// and so too some empty expressions.
static bool CheckDefined(Outcome* outcome, const CFI_cdesc_t* given) {
  for (int axis = 0; axis < given->rank; ++axis) {
    if (given->dim[axis].extent == 0) return true;
  }
  if (given->base_addr == NULL) return Refuse(outcome, "it is not allocated");
  return given->rank == 0 || given->dim[given->rank - 1].extent != -1 ||
         Refuse(outcome, "an array of assumed size needs an upper bound");
}

static int64_t ExtentOf(const CFI_cdesc_t* given, int axis) {
  return given->dim[axis].extent > 0 ? given->dim[axis].extent : 0;
}

// The view's `data` is NULL if there are no elements.
static bool Describe(Outcome* outcome, const CFI_cdesc_t* given,
                     Elements* elements) {
  elements->view = (ndb_view){.struct_size = sizeof(ndb_view),
                              .data = given->base_addr,
                              .shape = elements->shape,
                              .byte_strides = elements->strides,
                              .rank = given->rank,
                              .dtype = DTypeOf(given)};
  for (int axis = 0; axis < given->rank; ++axis) {
    elements->shape[axis] = ExtentOf(given, axis);
    elements->strides[axis] = given->dim[axis].sm;
    if (elements->shape[axis] == 0) elements->view.data = NULL;
  }
  return elements->view.dtype != 0 ||
         Refuse(outcome,
                "Python takes logicals, default characters, and integers, "
                "reals and complex numbers whose kind has at most 64 bits");
}

// Returns whether `given` is one logical, integer or real.
static bool ReadScalar(const CFI_cdesc_t* given, ndb_value* value) {
  const void* at = given->base_addr;
  const int32_t dtype = given->rank == 0 && at != NULL ? DTypeOf(given) : 0;
  if (dtype == NDB_FLOAT32 || dtype == NDB_FLOAT64) {
    value->kind = NDB_IS_REAL;
    value->real = dtype == NDB_FLOAT32 ? *(const float*)at : *(const double*)at;
  } else if (dtype >= NDB_BOOL && dtype <= NDB_INT64) {
    value->kind = dtype == NDB_BOOL ? NDB_IS_BOOL : NDB_IS_INTEGER;
    value->integer = dtype == NDB_INT64   ? *(const int64_t*)at
                     : dtype == NDB_INT32 ? *(const int32_t*)at
                     : dtype == NDB_INT16 ? *(const int16_t*)at
                                          : *(const int8_t*)at;
  } else {
    return false;
  }
  return true;
}

static size_t TrimmedSize(const char* text, size_t size) {
  while (size > 0 && text[size - 1] == ' ') --size;
  return size;
}

// Returns a name or a path, which `outcome` owns, or NULL if it is absent. A
// procedure may read two.
static const char* CText(Outcome* outcome, const CFI_cdesc_t* given) {
  if (given == NULL || !CheckDefined(outcome, given)) return NULL;
  const size_t size = TrimmedSize(given->base_addr, given->elem_len);
  char* text = Allocate(outcome, size + 1, 1);
  outcome->texts[outcome->texts[0] != NULL] = text;
  if (text == NULL || size == 0) return text;
  memcpy(text, given->base_addr, size);
  if (strlen(text) != size) Refuse(outcome, "a name cannot have a NUL in it");
  return text;
}

static bool IsList(const ndb_value* value) {
  return value->kind == NDB_IS_LIST || value->kind == NDB_IS_TUPLE;
}

static void FreeList(ndb_value* list) {
  ndb_value* items = (ndb_value*)list->items;
  for (size_t i = 0; i < list->size; ++i) ndb_value_free(&items[i]);
  free(items);
}

// An array of text becomes lists, one level for each axis from `axis` on.
static bool ReadText(Outcome* outcome, const CFI_cdesc_t* given, const char* at,
                     int axis, ndb_value* value) {
  if (axis == given->rank) {
    value->kind = NDB_IS_TEXT;
    value->text = at;
    value->size = TrimmedSize(at, given->elem_len);
    return true;
  }
  const int64_t count = ExtentOf(given, axis);
  ndb_value* items = Allocate(outcome, (size_t)count, sizeof *items);
  if (items == NULL) return false;
  *value = (ndb_value){.kind = NDB_IS_LIST,
                       .items = items,
                       .size = (size_t)count,
                       .release = FreeList};
  for (int64_t i = 0; i < count; ++i) {
    const char* item = at + i * given->dim[axis].sm;
    if (!ReadText(outcome, given, item, axis + 1, &items[i])) return false;
  }
  return true;
}

// Sets `source` to the elements of `value`, which it borrows.
static bool ViewResult(Outcome* outcome, const ndb_value* value,
                       ndb_view* source) {
  if (value->kind == NDB_IS_TENSOR) {
    return Ok(outcome, host->api->wait(value->tensor)) &&
           Ok(outcome, host->api->view(value->tensor, source));
  }
  source->data = (void*)&value->integer;
  source->dtype = value->kind == NDB_IS_REAL   ? NDB_FLOAT64
                  : value->kind == NDB_IS_BOOL ? NDB_BOOL
                                               : NDB_INT64;
  return true;
}

// Stores a number or a tensor in `out`, whose elements have `size` bytes.
static bool WriteNumbers(Outcome* outcome, const ndb_value* value, ndb_view out,
                         size_t size) {
  const int32_t kind = out.rank != 0 || out.dtype > NDB_FLOAT64 ? NDB_IS_TENSOR
                       : out.dtype == NDB_BOOL                  ? NDB_IS_BOOL
                       : out.dtype <= NDB_INT64                 ? NDB_IS_INTEGER
                                                                : NDB_IS_REAL;
  const int32_t limit = kind == NDB_IS_INTEGER ? out.dtype : 0;
  ndb_value converted = {0};
  ndb_view source = {.struct_size = sizeof source};
  bool ok = Ok(outcome, host->value_as(value, kind, limit, &converted)) &&
            ViewResult(outcome, &converted, &source);
  // Every byte of a wide logical must be written.
  if (out.dtype == NDB_BOOL && source.dtype == NDB_BOOL && size > 1)
    out.dtype = size == 2 ? NDB_INT16 : size == 4 ? NDB_INT32 : NDB_INT64;
  out.writable = 1;
  ok = ok && Ok(outcome, host->api->copy_into(&out, &source, NULL));
  ndb_value_free(&converted);
  return ok;
}

// Stores nested lists, one level for each axis from `axis` on. It only checks
// them, unless `write` is true.
static bool WriteItems(Outcome* outcome, const ndb_value* value,
                       const CFI_cdesc_t* result, char* at, int axis,
                       bool write) {
  if (axis < result->rank) {
    const int64_t count = ExtentOf(result, axis);
    if (!IsList(value) || value->size != (size_t)count)
      return Refuse(outcome, "the function did not return lists of its shape");
    for (int64_t i = 0; i < count; ++i) {
      char* item = at + i * result->dim[axis].sm;
      if (!WriteItems(outcome, &value->items[i], result, item, axis + 1, write))
        return false;
    }
    return true;
  }
  if (result->type != CFI_type_char) {
    double unused[2];
    const ndb_view out = {.struct_size = sizeof out,
                          .data = write ? (void*)at : unused,
                          .dtype = DTypeOf(result)};
    return WriteNumbers(outcome, value, out, result->elem_len);
  }
  if (value->kind != NDB_IS_TEXT)
    return Refuse(outcome, "the function did not return text");
  if (value->size > result->elem_len)
    return Refuse(outcome, "it is too short for the text that was returned");
  if (write) {
    memset(at, ' ', result->elem_len);
    memcpy(at, value->text, value->size);
  }
  return true;
}

// A failure leaves `result` as it was.
static bool WriteResult(Outcome* outcome, const ndb_value* value,
                        const CFI_cdesc_t* result) {
  // The standard takes a variable that is not allocated for an absent one.
  if (result == NULL) {
    return value->kind == NDB_IS_NONE ||
           Refuse(outcome,
                  "the function returned a value, but this is absent, or is "
                  "not allocated");
  }
  const bool text = result->type == CFI_type_char;
  Elements elements;
  if (!CheckDefined(outcome, result) ||
      (!text && !Describe(outcome, result, &elements))) {
    return false;
  }
  if (!text && !IsList(value))
    return WriteNumbers(outcome, value, elements.view, result->elem_len);
  return WriteItems(outcome, value, result, result->base_addr, 0, false) &&
         WriteItems(outcome, value, result, result->base_addr, 0, true);
}

// Fills only as much of `result` as was returned, and sets `count` to that.
static bool WriteFirst(Outcome* outcome, const ndb_value* value,
                       const CFI_cdesc_t* result, int* count) {
  if (result == NULL || result->rank != 1)
    return Refuse(outcome, "with `count`, it must be an array of rank 1");
  if (!CheckDefined(outcome, result)) return false;
  ndb_view view = {.struct_size = sizeof view};
  if (value->kind == NDB_IS_TENSOR && !ViewResult(outcome, value, &view))
    return false;
  if (!IsList(value) && view.rank != 1)
    return Refuse(outcome, "the function did not return an array of rank 1");
  const int64_t length = IsList(value) ? (int64_t)value->size : view.shape[0];
  if (length > ExtentOf(result, 0) || length > INT_MAX) {
    char text[80];
    snprintf(text, sizeof text, "it is too short for %lld elements",
             (long long)length);
    return Refuse(outcome, text);
  }
  CFI_CDESC_T(1) first;
  memcpy(&first, result, sizeof first);
  first.dim[0].extent = (CFI_index_t)length;
  if (!WriteResult(outcome, value, (CFI_cdesc_t*)&first)) return false;
  *count = (int)length;
  return true;
}

#endif  // NDBRIDGE_FORTRAN_INTERNAL_DESCRIPTORS_H_
