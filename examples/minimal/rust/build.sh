#!/bin/sh
# Builds twice.abi3.so in this folder. It needs bindgen and rustc, and a `python`
# that has ndbridge.
set -e
cd "$(dirname "$0")"
bindgen bindings.h -o bindings.rs --with-derive-default --no-prepend-enum-name \
  --no-layout-tests --no-doc-comments \
  --allowlist-type 'ndb_.*' --allowlist-var 'NDB_.*|METH_O|PyExc_ImportError' \
  --allowlist-function 'PyCapsule_Import|PyErr_SetString|PyModuleDef_Init' -- \
  -I"$(python -m ndbridge --include-dir)" \
  -I"$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')"
rustc -O --edition 2021 --crate-type cdylib twice.rs -o twice.abi3.so
