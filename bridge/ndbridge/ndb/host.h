// Hosting Python from C++17, with no Python header and no library to link.
//
// This wraps the table of host.h, which it finds at run time in the ndbridge
// package of the Python that it starts. docs/tutorial-host.md introduces it. It
// works with or without exceptions and RTTI. Failures are reported through
// Error and Result. Only a lack of memory in the header's own strings and lists
// throws, as it does in the standard library.
//
// To use it beside Python's own API, or a binding library, include those first.

#ifndef NDBRIDGE_NDB_HOST_H_
#define NDBRIDGE_NDB_HOST_H_

// IWYU pragma: begin_exports
#include "ndbridge/ndb/array.h"
#include "ndbridge/ndb/call_options.h"
#include "ndbridge/ndb/host/function.h"
#include "ndbridge/ndb/host/host_function.h"
#include "ndbridge/ndb/host/loan.h"
#include "ndbridge/ndb/host/object.h"
#include "ndbridge/ndb/host/options.h"
#include "ndbridge/ndb/host/python.h"
#include "ndbridge/ndb/host/value.h"
#include "ndbridge/ndb/layout.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"
#include "ndbridge/ndb/views.h"
// IWYU pragma: end_exports

#endif  // NDBRIDGE_NDB_HOST_H_
