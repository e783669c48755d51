from libc.stdint cimport int64_t
from libc.string cimport memset
from ndbridge.c_api cimport *

cdef const ndb_api* ndb = ndb_import()


def twice(array):
    """Doubles a float32 array in place, and returns a view of it."""
    cdef ndb_require require
    memset(&require, 0, sizeof(require))
    require.struct_size = sizeof(require)
    require.dtype = NDB_FLOAT32
    require.order = NDB_C_ORDER
    require.writable = 1
    require.device.type = NDB_CPU

    cdef ndb_view view
    view.struct_size = sizeof(view)
    cdef ndb_tensor* tensor
    cdef ndb_error* error = ndb.from_python(array, &require, &tensor, &view)
    if error:
        ndb.error_raise(error)

    cdef int64_t i, count = 1
    with nogil:
        for i in range(view.rank):
            count *= view.shape[i]
        for i in range(count):
            (<float*>view.data)[i] *= 2
    try:
        return ndb.to_numpy(tensor, NULL)
    finally:
        ndb.release(tensor)
