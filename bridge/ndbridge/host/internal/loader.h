// The definition of ndb_host_load. Only host.h includes this file.
//
// It is frozen into users' programs, so it knows as little as it can. It finds
// a Python, has that run the package's _host_loader.py, and takes the steps in
// the answer. That file describes them, and must serve every release of this
// one.

#ifndef NDBRIDGE_HOST_INTERNAL_LOADER_H_
#define NDBRIDGE_HOST_INTERNAL_LOADER_H_

// NOLINTBEGIN(google-readability-casting, modernize-use-nullptr)
// NOLINTBEGIN(readability-identifier-naming)

#ifdef NDB_LINKED

static inline const ndb_host_api* ndb_host_load(
    const ndb_python_options* options, char* message, size_t size) {
  (void)options;
  if (message != NULL && size != 0) *message = 0;
  return ndb_linked_host_api();
}

#else

#include "ndbridge/platform/internal/loading.h"

typedef const ndb_host_api* (*ndbridge_loader_entry)(const char* python);

static inline int ndbridge_loader_is_set(const char* text) {
  return text != NULL && *text != 0;
}

// Sets `program`, or returns 0 and writes the error.
static inline int ndbridge_loader_choose(ndbridge_sys_work* work,
                                         const ndb_python_options* options) {
  const char* const on_path[] = {NDBRIDGE_SYS_ON_PATH, NULL};
  const char* const inside[] = {NDBRIDGE_SYS_IN_ENVIRONMENT, NULL};
  const char* folder = options->virtual_env;
  const char* source = "the option `virtual_env`";
  if (ndbridge_loader_is_set(options->python))
    return ndbridge_sys_find_python(work, options->python);
  if (ndbridge_loader_is_set(options->home)) {
    size_t size = 0;
    if (!ndbridge_sys_is_absolute(options->home)) {
      ndbridge_sys_own_file(work->variable);
      size = strlen(work->variable);
      while (size > 0 &&
             !strchr(NDBRIDGE_SYS_SLASHES, work->variable[size - 1]))
        --size;
      if (size == 0) {
        return NDBRIDGE_SYS_FAIL(work,
                                 "`home` must be absolute on this system");
      }
    }
    snprintf(work->variable + size, NDBRIDGE_SYS_PATH_SIZE, "%s",
             options->home);
    folder = work->variable;
    source = "the option `home`";
  } else if (!ndbridge_loader_is_set(folder) &&
             (options->flags & NDB_PYTHON_ISOLATED) == 0) {
    folder = ndbridge_sys_variable(work, "VIRTUAL_ENV");
    source = "VIRTUAL_ENV";
  }
  if (ndbridge_loader_is_set(folder)) {
    return ndbridge_sys_look_in(work, folder, strlen(folder), inside) ||
           NDBRIDGE_SYS_FAIL(
               work,
               "%s names '%.4000s', which has no %s or %s; it must "
               "name the folder of a Python or of its environment",
               source, folder, inside[0], inside[1]);
  }
  return ndbridge_sys_look_on_path(work, on_path) ||
         NDBRIDGE_SYS_FAIL(
             work,
             "there is no %s or %s on PATH; install Python 3.11 or "
             "later with the ndbridge package, or set VIRTUAL_ENV to "
             "an environment that has it",
             on_path[0], on_path[1]);
}

// Returns what ndb_host_table of `library` does. With a NULL `python`, that is
// NULL unless an earlier call has loaded the table.
static inline const ndb_host_api* ndbridge_loader_enter(void* library,
                                                        const char* python) {
  const ndbridge_sys_function entry =
      ndbridge_sys_find(library, "ndb_host_table");
  return entry != NULL ? ((ndbridge_loader_entry)entry)(python) : NULL;
}

static inline const ndb_host_api* ndbridge_loader_check(
    ndbridge_sys_work* work, const ndb_host_api* table) {
  if (table != NULL && table->version >= NDB_HOST_VERSION) return table;
  snprintf(work->error, sizeof work->error,
           "the ndbridge package that this process has opened gave no hosting "
           "table of version %d; install ndbridge %s or later",
           NDB_HOST_VERSION, NDB_VERSION);
  return NULL;
}

static inline const ndb_host_api* ndbridge_loader_follow(
    ndbridge_sys_work* work, const char* step) {
  void* library = NULL;
  for (; *step != 0 && *step != 'E'; step += strlen(step) + 1) {
    if (*step == 'D') ndbridge_sys_add_folder(step + 1);
    if (*step == 'G' || *step == 'L') {
      library = ndbridge_sys_open(work, step + 1, *step == 'G');
      if (library == NULL) return NULL;
    }
    if (*step == 'T') {
      return ndbridge_loader_check(work,
                                   ndbridge_loader_enter(library, step + 1));
    }
  }
  snprintf(work->error, sizeof work->error, "%.8000s",
           *step != 0 ? step + 1 : "Python's answer was cut short");
  return NULL;
}

// Asks another process, since this one has no Python that runs. `linked` is
// NULL, or Py_GetVersion of a libpython that it has.
static inline const ndb_host_api* ndbridge_loader_ask_program(
    ndbridge_sys_work* work, const ndb_python_options* options,
    ndbridge_sys_function linked) {
  // It runs the file by itself, because importing the package takes long.
  static const char code[] = NDBRIDGE_SYS_DEFINE_ANSWER
      "import importlib.util as u\n"
      "s=u.find_spec('ndbridge');o=s and s.origin\n"
      "f=os.path.join(os.path.dirname(o or ''),'_host_loader.py')\n"
      "if not o:answer('Ethe Python %r has no ndbridge package; install "
      "ndbridge there, or set VIRTUAL_ENV to an environment that has "
      "it'%sys.executable)\n"
      "if not os.path.exists(f):answer('Ethe ndbridge package in %r is too old "
      "for a host; install ndbridge " NDB_VERSION
      " or later for %r'%(os.path.dirname(o),sys.executable))\n"
      "s=u.spec_from_file_location('loader',f);m=u.module_from_spec(s)\n"
      "s.loader.exec_module(m);answer(*m.steps(*sys.argv[1:]))";
  if (!ndbridge_loader_choose(work, options)) return NULL;
  char version[16];
  char process[24];
  snprintf(version, sizeof version, "%d", NDB_HOST_VERSION);
  snprintf(process, sizeof process, "%ld", ndbridge_sys_process_id());
  // A Python that is shipped does not heed PYTHONHOME.
  const char* flags = (options->flags & NDB_PYTHON_ISOLATED) != 0 ? "-Ic"
                      : ndbridge_loader_is_set(options->home)     ? "-Ec"
                                                                  : "-c";
  const char* arguments[] = {
      NULL,
      NULL,
      flags,
      code,
      version,
      process,
      linked != NULL ? ((const char* (*)(void))linked)() : "",
      NULL};
  const char* steps = ndbridge_sys_ask(work, arguments,
                                       options->start_limit_ms != 0
                                           ? options->start_limit_ms
                                           : (int64_t)NDBRIDGE_SYS_LIMIT_MS);
  if (steps == NULL) return NULL;
  if (linked != NULL && *steps != 'E') ndbridge_sys_keep(linked, 1);
  return ndbridge_loader_follow(work, steps);
}

// A function of CPython's stable interface, with that result and parameters.
#define NDBRIDGE_LOADER_PYTHON(result, name, ...) \
  ((result (*)(__VA_ARGS__))ndbridge_sys_find(NULL, #name))

// Asks the Python that runs in this process.
static inline const ndb_host_api* ndbridge_loader_ask_running(
    ndbridge_sys_work* work) {
  const int gil = NDBRIDGE_LOADER_PYTHON(int, PyGILState_Ensure, void)();
  void* file = NDBRIDGE_LOADER_PYTHON(void*, PyImport_ImportModule,
                                      const char*)("ndbridge._host_loader");
  void* steps = NULL;
  if (file != NULL) {
    steps = NDBRIDGE_LOADER_PYTHON(void*, PyObject_CallMethod, void*,
                                   const char*, const char*, ...)(
        file, "steps_here", "i", NDB_HOST_VERSION);
  }
  const ndb_host_api* table = NULL;
  if (steps != NULL) {
    table = ndbridge_loader_follow(
        work,
        NDBRIDGE_LOADER_PYTHON(const char*, PyBytes_AsString, void*)(steps));
  } else {
    NDBRIDGE_LOADER_PYTHON(void, PyErr_Clear, void)();
    snprintf(work->error, sizeof work->error,
             "the Python that runs in this process cannot import "
             "ndbridge._host_loader; install ndbridge %s or later for it",
             NDB_VERSION);
  }
  NDBRIDGE_LOADER_PYTHON(void, Py_DecRef, void*)(steps);
  NDBRIDGE_LOADER_PYTHON(void, Py_DecRef, void*)(file);
  NDBRIDGE_LOADER_PYTHON(void, PyGILState_Release, int)(gil);
  return table;
}

static inline const ndb_host_api* ndbridge_loader_load(
    ndbridge_sys_work* work, const ndb_python_options* given) {
  ndb_python_options options;
  memset(&options, 0, sizeof options);
  if (given != NULL) {
    memcpy(&options, given,
           given->struct_size < sizeof options ? given->struct_size
                                               : sizeof options);
  }
  const int named = ndbridge_loader_is_set(options.virtual_env) +
                    ndbridge_loader_is_set(options.python) +
                    ndbridge_loader_is_set(options.home);
  if (named > 1 || (given != NULL && given->struct_size < sizeof(size_t))) {
    snprintf(work->error, sizeof work->error, "%s",
             named > 1 ? "give only one of `virtual_env`, `python` and `home`"
                       : "set `struct_size` in the ndb_python_options");
    return NULL;
  }
  const intptr_t lock = ndbridge_sys_lock();
  const ndb_host_api* table = ndbridge_loader_enter(NULL, NULL);
  const ndbridge_sys_function linked = ndbridge_sys_find(NULL, "Py_GetVersion");
  const ndbridge_sys_function runs =
      ndbridge_sys_find(NULL, "Py_IsInitialized");
  const int ask_here = !table && runs && ((int (*)(void))runs)() != 0;
  if (table != NULL) {
    table = ndbridge_loader_check(work, table);
  } else if (!ask_here) {
    table = ndbridge_loader_ask_program(work, &options, linked);
  }
  ndbridge_sys_unlock(lock);  // Never wait for the GIL under it.
  return ask_here ? ndbridge_loader_ask_running(work) : table;
}

static inline const ndb_host_api* ndb_host_load(
    const ndb_python_options* options, char* message, size_t size) {
  ndbridge_sys_work* work =
      (ndbridge_sys_work*)malloc(sizeof(ndbridge_sys_work));
  const ndb_host_api* table = work ? ndbridge_loader_load(work, options) : NULL;
  // Python may call the caller's functions at any later time.
  if (table != NULL)
    ndbridge_sys_keep((ndbridge_sys_function)ndbridge_loader_is_set, 0);
  if (message != NULL && size != 0) {
    const char* text = table ? "" : work ? work->error : "out of memory";
    size_t length = strlen(text) < size ? strlen(text) : size - 1;
    while (length > 0 && (text[length] & 0xC0) == 0x80) --length;
    memcpy(message, text, length);
    message[length] = 0;
  }
  free(work);
  return table;
}

#endif  // NDB_LINKED

// NOLINTEND(readability-identifier-naming)
// NOLINTEND(google-readability-casting, modernize-use-nullptr)

#endif  // NDBRIDGE_HOST_INTERNAL_LOADER_H_
