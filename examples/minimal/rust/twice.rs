#[allow(warnings)]
mod c {
    include!("bindings.rs");
}

use c::*;
use std::mem::size_of;
use std::ptr::{null, null_mut};
use std::slice;
use std::sync::atomic::{AtomicPtr, Ordering};

static API: AtomicPtr<ndb_api> = AtomicPtr::new(null_mut());

/// Doubles a float32 array in place, and returns a view of it.
unsafe extern "C" fn twice(_module: *mut PyObject, object: *mut PyObject) -> *mut PyObject {
    let ndb = &*API.load(Ordering::Acquire);
    let require = ndb_require {
        struct_size: size_of::<ndb_require>() as _,
        dtype: NDB_FLOAT32 as _,
        order: NDB_C_ORDER as _,
        writable: 1,
        device: ndb_device { type_: NDB_CPU as _, index: 0 },
        ..Default::default()
    };
    let mut view = ndb_view { struct_size: size_of::<ndb_view>() as _, ..Default::default() };
    let mut tensor = null_mut();
    let error = ndb.from_python.unwrap()(object, &require, &mut tensor, &mut view);
    if !error.is_null() {
        return ndb.error_raise.unwrap()(error);
    }

    let count: i64 = slice::from_raw_parts(view.shape, view.rank as usize).iter().product();
    if count > 0 {
        for value in slice::from_raw_parts_mut(view.data as *mut f32, count as usize) {
            *value *= 2.0;
        }
    }

    let array = ndb.to_numpy.unwrap()(tensor, null());
    ndb.release.unwrap()(tensor);
    array
}

#[no_mangle]
#[allow(non_snake_case)]
unsafe extern "C" fn PyInit_twice() -> *mut PyObject {
    // bindgen leaves out inline functions, so this does what ndb_import does.
    let api = PyCapsule_Import(NDB_CAPSULE_NAME.as_ptr().cast(), 0) as *mut ndb_api;
    if api.is_null() {
        return null_mut();
    }
    if (*api).version < NDB_API_VERSION {
        PyErr_SetString(PyExc_ImportError, b"ndbridge is too old\0".as_ptr().cast());
        return null_mut();
    }
    API.store(api, Ordering::Release);

    let method = PyMethodDef {
        ml_name: b"twice\0".as_ptr().cast(),
        ml_meth: Some(twice),
        ml_flags: METH_O as _,
        ml_doc: null(),
    };
    let module = Box::leak(Box::new(PyModuleDef {
        m_name: b"twice\0".as_ptr().cast(),
        m_methods: Box::leak(Box::new([method, Default::default()])).as_mut_ptr(),
        ..Default::default()
    }));
    PyModuleDef_Init(module)
}
