// Pins host.h, on which compiled hosts rely, as layout.c pins c_api.h.

#define NDB_LINKED  // Without the loader, which is no part of the interface.

#include "ndbridge/host.h"
#include "pins.h"

SIZE(ndb_value, 48);
AT(ndb_value, kind, 0);
AT(ndb_value, integer, 8);
AT(ndb_value, real, 8);
AT(ndb_value, text, 8);
AT(ndb_value, tensor, 8);
AT(ndb_value, items, 8);
AT(ndb_value, object, 8);
AT(ndb_value, size, 16);
AT(ndb_value, name, 24);
AT(ndb_value, release, 40);

SIZE(ndb_python_options, 152);
AT(ndb_python_options, struct_size, 0);
AT(ndb_python_options, virtual_env, 8);
AT(ndb_python_options, python, 16);
AT(ndb_python_options, home, 24);
AT(ndb_python_options, flags, 32);
AT(ndb_python_options, signal_handlers, 36);
AT(ndb_python_options, module_paths, 40);
AT(ndb_python_options, argv, 48);
AT(ndb_python_options, shutdown_limit_ms, 56);
AT(ndb_python_options, output, 64);
AT(ndb_python_options, output_context, 72);
AT(ndb_python_options, release_output, 80);
AT(ndb_python_options, environment, 88);
AT(ndb_python_options, environment_of_each, 96);
AT(ndb_python_options, max_queued, 104);
AT(ndb_python_options, max_concurrent, 112);
AT(ndb_python_options, max_calls, 120);
AT(ndb_python_options, max_memory, 128);
AT(ndb_python_options, grace_ms, 136);
AT(ndb_python_options, start_limit_ms, 144);

SIZE(ndb_host_parameter, 32);
AT(ndb_host_parameter, name, 0);
AT(ndb_host_parameter, kind, 8);
AT(ndb_host_parameter, dtype, 12);
AT(ndb_host_parameter, require, 16);
AT(ndb_host_parameter, default_value, 24);

SIZE(ndb_host_function, 64);
AT(ndb_host_function, struct_size, 0);
AT(ndb_host_function, name, 8);
AT(ndb_host_function, doc, 16);
AT(ndb_host_function, parameters, 24);
AT(ndb_host_function, count, 32);
AT(ndb_host_function, run, 40);
AT(ndb_host_function, context, 48);
AT(ndb_host_function, release, 56);

SIZE(ndb_worker_health, 72);
AT(ndb_worker_health, struct_size, 0);
AT(ndb_worker_health, size, 8);
AT(ndb_worker_health, ready, 16);
AT(ndb_worker_health, running, 24);
AT(ndb_worker_health, queued, 32);
AT(ndb_worker_health, calls, 40);
AT(ndb_worker_health, restarts, 48);
AT(ndb_worker_health, replaced, 56);
AT(ndb_worker_health, last_failure, 64);

SIZE(ndb_host_api, 328);
AT(ndb_host_api, struct_size, 0);
AT(ndb_host_api, version, 8);
AT(ndb_host_api, api, 16);
AT(ndb_host_api, retain, 24);
AT(ndb_host_api, release, 32);
AT(ndb_host_api, error_code, 40);
AT(ndb_host_api, value_copy, 48);
AT(ndb_host_api, value_as, 56);
AT(ndb_host_api, start, 64);
AT(ndb_host_api, start_workers, 72);
AT(ndb_host_api, shutdown, 80);
AT(ndb_host_api, load_script, 88);
AT(ndb_host_api, reload, 96);
AT(ndb_host_api, script_module, 104);
AT(ndb_host_api, get_function, 112);
AT(ndb_host_api, function_from_module, 120);
AT(ndb_host_api, function_from_script, 128);
AT(ndb_host_api, call, 136);
AT(ndb_host_api, start_call, 144);
AT(ndb_host_api, call_is_done, 152);
AT(ndb_host_api, await_call, 160);
AT(ndb_host_api, cancel_call, 168);
AT(ndb_host_api, import_module, 176);
AT(ndb_host_api, object_from_value, 184);
AT(ndb_host_api, object_from_bytes, 192);
AT(ndb_host_api, object_from_error, 200);
AT(ndb_host_api, object_from_python, 208);
AT(ndb_host_api, python_object, 216);
AT(ndb_host_api, object_is_none, 224);
AT(ndb_host_api, object_do, 232);
AT(ndb_host_api, with_gil, 240);
AT(ndb_host_api, define, 248);
AT(ndb_host_api, make_function, 256);
AT(ndb_host_api, lend, 264);
AT(ndb_host_api, keep_alive, 272);
AT(ndb_host_api, worker_at, 280);
AT(ndb_host_api, process_id, 288);
AT(ndb_host_api, health, 296);
AT(ndb_host_api, resize, 304);
AT(ndb_host_api, drain, 312);
AT(ndb_host_api, resume, 320);

IS(NDB_IS_NONE, 0);
IS(NDB_IS_BOOL, 1);
IS(NDB_IS_INTEGER, 2);
IS(NDB_IS_REAL, 3);
IS(NDB_IS_TEXT, 4);
IS(NDB_IS_TENSOR, 5);
IS(NDB_IS_TUPLE, 6);
IS(NDB_IS_LIST, 7);
IS(NDB_IS_DICT, 8);
IS(NDB_IS_OBJECT, 9);
IS(NDB_IS_ANY, 10);
IS(NDB_IS_INVALID, 11);

IS(NDB_CODE_OK, 0);
IS(NDB_CODE_CANCELLED, 1);
IS(NDB_CODE_UNKNOWN, 2);
IS(NDB_CODE_INVALID_ARGUMENT, 3);
IS(NDB_CODE_DEADLINE_EXCEEDED, 4);
IS(NDB_CODE_NOT_FOUND, 5);
IS(NDB_CODE_ALREADY_EXISTS, 6);
IS(NDB_CODE_RESOURCE_EXHAUSTED, 8);
IS(NDB_CODE_FAILED_PRECONDITION, 9);
IS(NDB_CODE_OUT_OF_RANGE, 11);
IS(NDB_CODE_INTERNAL, 13);
IS(NDB_CODE_UNAVAILABLE, 14);
IS(NDB_CODE_DATA_LOSS, 15);

IS(NDB_PYTHON_ISOLATED, 1);
IS(NDB_PYTHON_KEEP_SIGPIPE, 2);

IS(NDB_SIGNALS_REFUSE, 0);
IS(NDB_SIGNALS_IGNORE, 1);
IS(NDB_SIGNALS_INSTALL, 2);

IS(NDB_OP_ATTRIBUTE, 0);
IS(NDB_OP_SET_ATTRIBUTE, 1);
IS(NDB_OP_ITEM, 2);
IS(NDB_OP_SET_ITEM, 3);
IS(NDB_OP_LENGTH, 4);
IS(NDB_OP_ENTRIES, 5);
IS(NDB_OP_CALL, 6);
IS(NDB_OP_CALL_METHOD, 7);
IS(NDB_OP_ITERATOR, 8);
IS(NDB_OP_NEXT, 9);
IS(NDB_OP_AWAIT, 10);
IS(NDB_OP_SCHEDULE, 11);
IS(NDB_OP_TO_VALUE, 12);
IS(NDB_OP_TO_BYTES, 13);
IS(NDB_OP_TO_STRING, 14);
IS(NDB_OP_TO_ERROR, 15);

IS(NDB_ZERO, -1);
