// Hosting Python from C, with no Python header and no library to link.
//
// ndb_host_load finds a Python at run time, and returns a table of functions
// from that Python's ndbridge package. docs/c.md has a whole example, and
// docs/embedding.md and docs/workers.md explain what the entries do.
//
// The rules of c_api.h for errors, ownership and structs hold here too, and
// `api` is that header's table, for tensors and errors. Unless its comment says
// otherwise, any thread may call an entry, with or without the GIL, and before
// or after Python has ended. `options` may always be NULL. Text is UTF-8.

#ifndef NDBRIDGE_HOST_H_
#define NDBRIDGE_HOST_H_

#include <stddef.h>
#include <stdint.h>

#include "ndbridge/c_api.h"

// The version of the table. It goes up whenever an entry or a field is added.
#define NDB_HOST_VERSION 1

// In ndb_python_options, where 0 stands for the default, this stands for 0.
#define NDB_ZERO (-1)

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming)

// A counted reference to one of these: a running Python, a script, a function,
// an object, a started call, or a loan. An entry's parameter is named for the
// one that it takes, and any other is an error.
typedef struct ndb_handle ndb_handle;

// What an ndb_value holds.
enum ndb_value_kind {
  NDB_IS_NONE = 0,
  NDB_IS_BOOL = 1,     // `integer` is 0 or 1.
  NDB_IS_INTEGER = 2,  // `integer`.
  NDB_IS_REAL = 3,     // `real`.
  // The `size` bytes at `text`, so set `size` for a C string too. In a result,
  // a NUL follows them.
  NDB_IS_TEXT = 4,
  NDB_IS_TENSOR = 5,  // `tensor`.
  // These three have `size` values at `items`. In a dict each has a `name`.
  NDB_IS_TUPLE = 6,
  NDB_IS_LIST = 7,
  NDB_IS_DICT = 8,
  NDB_IS_OBJECT = 9,  // `object`, which is any Python object.
  // Only for a parameter: any kind but an object.
  NDB_IS_ANY = 10,
  // For a wrapper whose constructors cannot fail: a value that could not be
  // made. An entry that gets it fails, with the C string `text` as the reason.
  NDB_IS_INVALID = 11,
};

// An argument or a result. A zeroed value is None, and any other needs its
// `kind`. Values nest 64 levels deep at most, and one may have 2^20 items in
// all.
typedef struct ndb_value {
  int64_t kind;  // An ndb_value_kind.
  union {
    int64_t integer;
    double real;
    const char* text;
    ndb_tensor* tensor;
    const struct ndb_value* items;
    ndb_handle* object;
  };
  size_t size;
  // The key of an item in a dict. An argument whose `name.data` is not NULL is
  // a keyword argument.
  ndb_string name;
  // NULL if the value only borrows what it points to, as your arguments and the
  // items of a result do.
  // Otherwise ndb_value_free calls this.
  void (*release)(struct ndb_value* value);
} ndb_value;

// What went wrong, in more detail than an ndb_error_kind. docs/embedding.md and
// docs/workers.md say which failure has which code. The numbers are gRPC's.
enum ndb_code {
  NDB_CODE_OK = 0,
  NDB_CODE_CANCELLED = 1,
  NDB_CODE_UNKNOWN = 2,
  NDB_CODE_INVALID_ARGUMENT = 3,
  NDB_CODE_DEADLINE_EXCEEDED = 4,
  NDB_CODE_NOT_FOUND = 5,
  NDB_CODE_ALREADY_EXISTS = 6,
  NDB_CODE_RESOURCE_EXHAUSTED = 8,
  NDB_CODE_FAILED_PRECONDITION = 9,
  NDB_CODE_OUT_OF_RANGE = 11,
  NDB_CODE_INTERNAL = 13,
  NDB_CODE_UNAVAILABLE = 14,
  NDB_CODE_DATA_LOSS = 15,
};

enum ndb_python_flags {
  // Ignore VIRTUAL_ENV, PYTHONPATH, PYTHONHOME and Python's other environment
  // variables, as well as the user's own site-packages.
  NDB_PYTHON_ISOLATED = 1,
  // Leave SIGPIPE and SIGXFSZ as they are. By default this process ignores
  // them, as the `python` program does, unless it has a handler for them.
  NDB_PYTHON_KEEP_SIGPIPE = 2,
};

// What happens when a script in this process calls `signal.signal`.
enum ndb_signal_handlers {
  NDB_SIGNALS_REFUSE = 0,   // The call raises ValueError.
  NDB_SIGNALS_IGNORE = 1,   // It succeeds, and installs nothing.
  NDB_SIGNALS_INSTALL = 2,  // It replaces the host's handler.
};

// Options for ndb_host_load, `start` and `start_workers`, so that one struct
// can serve all three. Each list is NULL, or ends with a NULL.
typedef struct ndb_python_options {
  size_t struct_size;

  // Which Python to use. Set one of these three at most. Without any,
  // ndb_host_load uses the variable VIRTUAL_ENV, or else the Python on PATH,
  // and the entries use the Python that it chose.
  const char* virtual_env;  // The folder of a virtual or conda environment.
  const char* python;       // The program, as a path or as a name on PATH.
  // The folder of a whole Python that you ship. A relative path starts at your
  // program's own folder.
  const char* home;

  uint32_t flags;           // A combination of ndb_python_flags.
  int32_t signal_handlers;  // An ndb_signal_handlers.
  // Folders to search for modules, before those of the environment.
  const char* const* module_paths;
  const char* const* argv;  // The value of `sys.argv`.
  // How long `shutdown` waits. The default is 30 s.
  int64_t shutdown_limit_ms;

  // NULL, or a function that receives what scripts write to `sys.stdout`
  // (stream 1) and `sys.stderr` (stream 2), until `shutdown` has returned. One
  // thread calls it at a time, without the GIL. In a worker, each write costs a
  // message, and is left out of the error that reports a crash.
  void (*output)(void* context, int32_t stream, const char* text, size_t size);
  void* output_context;
  // NULL, or a function that `start` or `start_workers` arranges to be called
  // once with `output_context`, when `output` is no longer needed.
  void (*release_output)(void* context);

  // ---- The rest is for workers. `start` refuses the first two, and ignores
  // the others.

  // Variables as "NAME=value", on top of the host's.
  const char* const* environment;
  // A list of such lists. Worker `i` also gets list `i`, counting round again
  // if there are more workers than lists.
  const char* const* const* environment_of_each;
  // The calls that may wait for a worker. The default is 256.
  int64_t max_queued;
  // The coroutines that one worker may run at once. The default is 64.
  int64_t max_concurrent;
  // A worker is replaced once it has answered that many calls, or uses that
  // many bytes. By default it never is. A pool's first processes get different,
  // lower limits of calls, so that they are not all replaced at once. Only
  // resident, private memory counts. The last worker that serves may go a
  // quarter over that limit, and one that starts over it may grow by half.
  int64_t max_calls;
  int64_t max_memory;
  // How long an interrupted call may take to stop, before its worker is killed.
  // The default is 3 s, and time in a host function does not count. With 50 ms
  // or less, the caller stays until the process has been killed, for at most
  // 200 ms more.
  int64_t grace_ms;
  // How long a worker may take to start. The default is 2 minutes.
  int64_t start_limit_ms;
} ndb_python_options;

// The operations of `object_do`, each with the arguments that it takes.
enum ndb_object_op {
  NDB_OP_ATTRIBUTE = 0,      // `object.name`.
  NDB_OP_SET_ATTRIBUTE = 1,  // `object.name = value`. It takes the value.
  NDB_OP_ITEM = 2,           // `object[key]`. It takes the key.
  NDB_OP_SET_ITEM = 3,       // It takes the key and the value.
  NDB_OP_LENGTH = 4,         // It gives an integer.
  // It gives a list of objects: each key of a mapping, and then its value.
  NDB_OP_ENTRIES = 5,
  NDB_OP_CALL = 6,         // It takes any arguments, and keywords after them.
  NDB_OP_CALL_METHOD = 7,  // The same for `object.name`.
  NDB_OP_ITERATOR = 8,     // Also for an asynchronous iterable.
  NDB_OP_NEXT = 9,         // At the end it gives NDB_IS_NONE, and no object.
  NDB_OP_AWAIT = 10,       // Runs a coroutine, or waits for a future.
  NDB_OP_SCHEDULE = 11,    // Starts a coroutine, and gives a future.
  NDB_OP_TO_VALUE = 12,    // It gives a value that has no object in it.
  NDB_OP_TO_BYTES = 13,    // It gives a buffer's bytes, as a text.
  NDB_OP_TO_STRING = 14,   // It gives `str(object)`, as a text.
  NDB_OP_TO_ERROR = 15,    // It fails, with this exception as its error.
};

// One parameter of a host function.
typedef struct ndb_host_parameter {
  const char* name;
  // The ndb_value_kind to which the argument is converted, if that loses
  // nothing. A function for workers cannot take an NDB_IS_OBJECT.
  int32_t kind;
  // For an integer: 0, or an integer dtype that limits the values.
  int32_t dtype;
  // For a tensor: NULL, or what the function needs of it.
  const ndb_require* require;
  // NULL, or the default, which has no object in it.
  const ndb_value* default_value;
} ndb_host_parameter;

// Describes a function of yours that scripts can call.
typedef struct ndb_host_function {
  size_t struct_size;
  const char* name;
  const char* doc;  // It may be NULL.
  const ndb_host_parameter* parameters;
  size_t count;
  // Borrows one argument for each parameter, and returns NULL or an error from
  // `api`, which the script gets as an exception. `result` is None at first.
  // What you fill in there only borrows, and must outlive the function. To
  // return a local buffer or a new tensor, `value_copy` it into `result`, which
  // ndbridge frees, and then release your own reference. Several threads may
  // call this at once, without the GIL.
  ndb_error* (*run)(void* context, const ndb_value* arguments,
                    ndb_value* result);
  void* context;
  // NULL, or a function that is called once with `context`, on any thread, when
  // `run` is no longer needed. That includes a failure of `define`.
  void (*release)(void* context);
} ndb_host_function;

// The state of some workers at one moment.
typedef struct ndb_worker_health {
  size_t struct_size;
  int64_t size;      // The workers that there should be.
  int64_t ready;     // Those that have a process which has started.
  int64_t running;   // The calls in progress.
  int64_t queued;    // The calls that wait for a worker.
  int64_t calls;     // The calls that have ended, ever.
  int64_t restarts;  // The processes that have failed, ever.
  int64_t replaced;  // Those that reached `max_calls` or `max_memory`.
  // NULL, or why the last process failed. You must free it.
  ndb_error* last_failure;
} ndb_worker_health;

// The table of functions. It is constant, and is never freed. An entry that has
// a `result` stores a new handle or value there, which you must pass to
// `release` or ndb_value_free.
typedef struct ndb_host_api {
  size_t struct_size;
  uint64_t version;  // The package's NDB_HOST_VERSION.
  const ndb_api* api;

  // These two add and drop a reference, and ignore NULL. Dropping the last one
  // to a Python calls `shutdown`. Other handles may outlive their Python.
  ndb_handle* (*retain)(ndb_handle* handle);
  void (*release)(ndb_handle* handle);
  // Returns the error's ndb_code.
  int32_t (*error_code)(const ndb_error* error);

  // ---- Values.

  // Makes a value that owns a copy of `value`, and shares its tensors.
  ndb_error* (*value_copy)(const ndb_value* value, ndb_value* result);
  // Converts `value` to `kind`, and fails if that would lose anything. `dtype`
  // is as in ndb_host_parameter. An object is first made a value.
  ndb_error* (*value_as)(const ndb_value* value, int32_t kind, int32_t dtype,
                         ndb_value* result);

  // ---- Starting and ending. The entries further down take a `python` from
  // either of the first two.

  // Starts Python in this process, or attaches to one that is running. Python
  // cannot be started again once it has ended.
  ndb_error* (*start)(const ndb_python_options* options, ndb_handle** result);
  // Starts Python in `size` child processes, from 1 to 1024.
  ndb_error* (*start_workers)(const ndb_python_options* options, int32_t size,
                              ndb_handle** result);
  // Refuses new calls, waits for those in progress, and ends Python.
  ndb_error* (*shutdown)(ndb_handle* python);

  // ---- Scripts and functions.

  // Runs the file at `path`, with its own copy of the modules in its folder.
  ndb_error* (*load_script)(const ndb_handle* python, const char* path,
                            const ndb_call_options* options,
                            ndb_handle** result);
  // Runs those files again. If that fails, the old version stays in use.
  ndb_error* (*reload)(const ndb_handle* script,
                       const ndb_call_options* options);
  // Gives the module of the current version, as an object.
  ndb_error* (*script_module)(const ndb_handle* script, ndb_handle** result);
  // Gives a function that always calls `name` in the current version. Here and
  // below, a `name` may be a dotted path.
  ndb_error* (*get_function)(const ndb_handle* script, const char* name,
                             ndb_handle** result);
  // These two give a function of a module, or of a file that is run only once.
  ndb_error* (*function_from_module)(const ndb_handle* python,
                                     const char* module, const char* name,
                                     ndb_handle** result);
  ndb_error* (*function_from_script)(const ndb_handle* python, const char* path,
                                     const char* name, ndb_handle** result);
  // Calls a function with `count` arguments, which have no objects and no
  // keywords. It awaits an `async def`. `result` may be NULL.
  ndb_error* (*call)(const ndb_handle* function, const ndb_value* arguments,
                     size_t count, const ndb_call_options* options,
                     ndb_value* result);

  // ---- Calls that run while you do other work.

  // Starts a call, and returns without waiting. `timeout_ns` is as in
  // ndb_call_options. Unless `on_done` is NULL or this entry fails, a thread of
  // ndbridge's calls it once, and it borrows the error or else the value.
  // `result` may be NULL. Releasing that leaves the call running.
  ndb_error* (*start_call)(const ndb_handle* function,
                           const ndb_value* arguments, size_t count,
                           void (*on_done)(void* context,
                                           const ndb_error* error,
                                           const ndb_value* value),
                           void* context, int64_t timeout_ns,
                           ndb_handle** result);
  // Returns whether `await_call` would return at once.
  int32_t (*call_is_done)(const ndb_handle* call);
  // Waits until the call has ended and `on_done` has returned. At a limit in
  // `options`, it cancels the call and fails. `result` may be NULL.
  ndb_error* (*await_call)(const ndb_handle* call,
                           const ndb_call_options* options, ndb_value* result);
  // Stops the call, without waiting for that.
  ndb_error* (*cancel_call)(const ndb_handle* call);

  // ---- Objects. An object lives in one process, so the first three fail for a
  // pool of several workers. Use `worker_at` to choose one.

  ndb_error* (*import_module)(const ndb_handle* python, const char* name,
                              ndb_handle** result);
  // Only in this process may a container have objects in it.
  ndb_error* (*object_from_value)(const ndb_handle* python,
                                  const ndb_value* value, ndb_handle** result);
  ndb_error* (*object_from_bytes)(const ndb_handle* python, const void* bytes,
                                  size_t size, ndb_handle** result);
  // Gives the exception that an error of this process came from.
  ndb_error* (*object_from_error)(const ndb_error* error, ndb_handle** result);
  // Adds a reference to a PyObject. It needs the GIL.
  ndb_error* (*object_from_python)(PyObject* object, ndb_handle** result);
  // Returns a reference that is borrowed from `object`, or NULL for an object
  // in a worker. It sets no Python exception.
  PyObject* (*python_object)(const ndb_handle* object);
  int32_t (*object_is_none)(const ndb_handle* object);
  // Does an ndb_object_op. `name` is NULL for an operation that has none.
  // Unless the operation says otherwise, it gives an object, or None if it
  // assigns. `result` may be NULL.
  ndb_error* (*object_do)(const ndb_handle* object, int32_t op,
                          const char* name, const ndb_value* arguments,
                          size_t count, const ndb_call_options* options,
                          ndb_value* result);
  // Takes the GIL of this process once, for all the calls that `steps` makes,
  // and returns its error. `steps` must not wait for a thread that calls
  // Python.
  ndb_error* (*with_gil)(ndb_error* (*steps)(void* context), void* context,
                         const ndb_call_options* options);

  // ---- Host functions.

  // Makes `import module` give a module that has this function. Define it
  // before you load a script that imports the module.
  ndb_error* (*define)(const ndb_handle* python, const char* module,
                       const ndb_host_function* function);
  // Makes a callable object in this process, which you can pass as an argument.
  ndb_error* (*make_function)(const ndb_host_function* function,
                              ndb_handle** result);

  // ---- Loans. A loan is for memory that nothing can keep valid, such as a
  // driver's buffer. For all other memory, use `wrap` or `allocate`.

  // Makes a tensor over bare memory, which `*tensor` borrows from the loan.
  // Before you overwrite the memory or end the loan, ask `in_use` about that
  // tensor. If the loan is released while its memory is in use, the cause is
  // printed and the program aborts, so that nothing reads freed memory.
  ndb_error* (*lend)(const ndb_view* view, ndb_tensor** tensor,
                     ndb_handle** result);
  // Hands the memory over instead, so that the loan can be released at once and
  // no longer has a tensor. `release(context)` is called when the memory is no
  // longer in use, unless this entry fails or `release` is NULL.
  ndb_error* (*keep_alive)(ndb_handle* loan, void (*release)(void* context),
                           void* context);

  // ---- Pools. `workers` comes from `start_workers`.

  // Gives a `python` for that one worker.
  ndb_error* (*worker_at)(const ndb_handle* workers, int32_t index,
                          ndb_handle** result);
  // Returns the system's ID of one worker's process, or 0 while it has none.
  int64_t (*process_id)(const ndb_handle* worker);
  ndb_error* (*health)(const ndb_handle* workers, ndb_worker_health* health);
  // Starts or ends workers until there are `size`. No call is lost.
  ndb_error* (*resize)(ndb_handle* workers, int32_t size,
                       const ndb_call_options* options);
  // Refuses new calls until `resume`, and waits until the calls that are queued
  // or in progress have ended.
  ndb_error* (*drain)(ndb_handle* workers, const ndb_call_options* options);
  ndb_error* (*resume)(ndb_handle* workers);
} ndb_host_api;

// Returns the table of the runtime that is linked into this binary. The
// function exists only if you link the CMake target ndbridge::embed. It may be
// called on any thread.
const ndb_host_api* ndb_linked_host_api(void);

// Finds the Python that `options` choose, opens its library and its ndbridge
// package, and returns the table. It does not start Python. It runs that Python
// once as a child, for at most `start_limit_ms`. On failure it returns NULL,
// and you may try again with other options. Unless `message` is NULL, it then
// stores up to `size` bytes there, with a NUL, that say what to do.
//
// A process has one table. Later calls return it, whichever Python they name.
// If Python is running in this process, that one is used. If the process only
// has a libpython, the chosen Python must be of the same build. Any thread may
// call this, and the calling library then stays loaded for good.
//
// With NDB_LINKED, it only returns the table of the linked runtime.
static inline const ndb_host_api* ndb_host_load(
    const ndb_python_options* options, char* message, size_t size);

// NOLINTBEGIN(google-readability-casting, modernize-use-nullptr)

// Frees what `value` owns, and leaves it None.
static inline void ndb_value_free(ndb_value* value) {
  const ndb_value none = {NDB_IS_NONE, {0}, 0, {NULL, 0}, NULL};
  if (value->release != NULL) value->release(value);
  *value = none;
}

// NOLINTEND(google-readability-casting, modernize-use-nullptr)
// NOLINTEND(readability-identifier-naming)

#ifdef __cplusplus
}  // extern "C"
#endif

#include "ndbridge/host/internal/loader.h"  // IWYU pragma: export

#endif  // NDBRIDGE_HOST_H_
