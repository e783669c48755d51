// What every part of ndb.h and ndb/host.h begins with.

#ifndef NDBRIDGE_NDB_INTERNAL_BASE_H_
#define NDBRIDGE_NDB_INTERNAL_BASE_H_

#include "ndbridge/c_api.h"
#include "ndbridge/platform/internal/compiler.h"

// A module may export its inline functions, and the loader may then use them
// for another module. The inner namespace keeps those of other versions, and of
// the other kind of runtime, apart.
#ifdef NDB_LINKED
#define NDBRIDGE_NAMESPACE_FOR(x, y, z) linked_##x##_##y##_##z
#else
#define NDBRIDGE_NAMESPACE_FOR(x, y, z) package_##x##_##y##_##z
#endif
#define NDBRIDGE_NAMESPACE_OF(x, y, z) NDBRIDGE_NAMESPACE_FOR(x, y, z)
#define NDBRIDGE_BEGIN_NAMESPACE                                               \
  namespace ndb {                                                              \
  inline namespace NDBRIDGE_NAMESPACE_OF(NDB_VERSION_MAJOR, NDB_VERSION_MINOR, \
                                         NDB_VERSION_PATCH) {
#define NDBRIDGE_END_NAMESPACE \
  }                            \
  }

#endif  // NDBRIDGE_NDB_INTERNAL_BASE_H_
