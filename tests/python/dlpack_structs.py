"""DLPack's structs in ctypes, to read what a capsule really holds."""

import ctypes as c


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Versioned(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", c.CFUNCTYPE(None, c.c_void_p)),
        ("flags", c.c_uint64),
        ("tensor", DLTensor),
    )


SET_ERROR = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p, c.c_char_p)
POINTER = c.c_void_p


class ExchangeApi(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("previous", POINTER),
        ("allocate", c.CFUNCTYPE(c.c_int, POINTER, POINTER, POINTER, SET_ERROR)),
        ("from_object", c.PYFUNCTYPE(c.c_int, c.py_object, POINTER)),
        ("to_object", c.PYFUNCTYPE(c.c_int, POINTER, POINTER)),
        ("borrow", c.PYFUNCTYPE(c.c_int, c.py_object, POINTER)),
        ("stream", c.PYFUNCTYPE(c.c_int, c.c_int, c.c_int32, POINTER)),
    )


READ_ONLY, IS_COPIED, PADDED = 1, 2, 4
_pointer = c.PYFUNCTYPE(POINTER, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)


def contents(capsule, struct=Versioned, name=b"dltensor_versioned"):
    result = struct.from_address(_pointer(capsule, name))
    result.capsule = capsule
    return result
