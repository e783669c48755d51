// The parts of ndb.h on which kernels and operators are built. The others take
// long to compile, and load_inline would pay for them.

#ifndef NDBRIDGE_NDB_INTERNAL_ARRAYS_H_
#define NDBRIDGE_NDB_INTERNAL_ARRAYS_H_

// IWYU pragma: begin_exports
#include "ndbridge/ndb/array.h"
#include "ndbridge/ndb/floats.h"
#include "ndbridge/ndb/layout.h"
#include "ndbridge/ndb/python.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"
#include "ndbridge/ndb/traits.h"
#include "ndbridge/ndb/views.h"
// IWYU pragma: end_exports

#endif  // NDBRIDGE_NDB_INTERNAL_ARRAYS_H_
