// Everything that an extension module needs, in one header. Code that does not
// use Python, such as a runtime's own, includes the headers under core/ and
// convert/ instead. A program that hosts Python includes those under embed/.
//
// Functions report failure as an absl::Status. To show an error, print
// status.message(). Streaming the status itself also prints its payloads, some
// of which are binary.
//
// docs/glossary.md explains the words that are ndbridge's own.

#ifndef NDBRIDGE_NDBRIDGE_H_
#define NDBRIDGE_NDBRIDGE_H_

#include <Python.h>

// IWYU pragma: begin_exports
#include "ndbridge/convert/block_tensor.h"
#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/copy.h"
#include "ndbridge/convert/quantize.h"
#include "ndbridge/convert/sparse.h"
#include "ndbridge/core/access.h"
#include "ndbridge/core/dlpack.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/core/views.h"
#include "ndbridge/cuda/allocate.h"
#include "ndbridge/cuda/event.h"
#include "ndbridge/python/blocks.h"
#include "ndbridge/python/callback.h"
#include "ndbridge/python/errors.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/py_ref.h"
#include "ndbridge/python/release.h"
#include "ndbridge/python/sparse.h"
#include "ndbridge/python/to_numpy.h"
#include "ndbridge/python/values.h"
// IWYU pragma: end_exports

#endif  // NDBRIDGE_NDBRIDGE_H_
