// Each file of this folder fills in its own entries of the table.

#ifndef NDBRIDGE_C_INTERNAL_ENTRIES_H_
#define NDBRIDGE_C_INTERNAL_ENTRIES_H_

#include "ndbridge/c_api.h"

namespace ndbridge::inline v1::internal::c {

void AddErrorEntries(ndb_api& api);
void AddNameEntries(ndb_api& api);
void AddTensorEntries(ndb_api& api);
void AddWrapEntry(ndb_api& api);
void AddCopyEntries(ndb_api& api);
void AddDLPackEntries(ndb_api& api);
void AddImportEntries(ndb_api& api);
void AddExportEntries(ndb_api& api);
void AddViewEntries(ndb_api& api);
void AddRunEntries(ndb_api& api);
void AddKernelEntries(ndb_api& api);
void AddOperatorEntries(ndb_api& api);
void AddBlockEntries(ndb_api& api);
void AddSparseEntries(ndb_api& api);
void AddCallbackEntries(ndb_api& api);
void AddClassEntries(ndb_api& api);

}  // namespace ndbridge::inline v1::internal::c

#endif  // NDBRIDGE_C_INTERNAL_ENTRIES_H_
