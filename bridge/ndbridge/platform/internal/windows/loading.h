// The part of platform/internal/loading.h for Windows. Only that file includes
// it.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_WINDOWS_LOADING_H_
#define NDBRIDGE_PLATFORM_INTERNAL_WINDOWS_LOADING_H_

// NOLINTBEGIN(google-readability-casting, modernize-use-nullptr)
// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)

#define NDBRIDGE_SYS_SLASHES "\\/"
#define NDBRIDGE_SYS_LIST_SEPARATOR ";"
#define NDBRIDGE_SYS_EXE ".exe"
#define NDBRIDGE_SYS_ON_PATH "python.exe", "python3.exe"
#define NDBRIDGE_SYS_IN_ENVIRONMENT "python.exe", "Scripts\\python.exe"

// The user is spared <windows.h> and its macros. These two are declared as it
// declares them, and all other functions are looked up through them.
#ifndef _WINDOWS_
#ifdef __cplusplus
extern "C" {
#endif
struct HINSTANCE__;
__declspec(dllimport) struct HINSTANCE__* GetModuleHandleA(const char* name);
__declspec(dllimport) long long (*GetProcAddress(struct HINSTANCE__* library,
                                                 const char* name))();
#ifdef __cplusplus
}  // extern "C"
#endif
#endif

static inline ndbridge_sys_function ndbridge_sys_kernel(const char* name) {
  return (ndbridge_sys_function)GetProcAddress(GetModuleHandleA("kernel32.dll"),
                                               name);
}

// The system's function `name`, with that result and those parameters.
#define NDBRIDGE_SYS_CALL(result, name, ...) \
  ((result (*)(__VA_ARGS__))ndbridge_sys_kernel(#name))

// Each of these two stores "" if the text does not fit in `size` units.
static inline wchar_t* ndbridge_sys_widen(const char* text, wchar_t* wide,
                                          int size) {
  if (!NDBRIDGE_SYS_CALL(int, MultiByteToWideChar, uint32_t, uint32_t,
                         const char*, int, wchar_t*,
                         int)(65001, 0, text, -1, wide, size)) {
    *wide = 0;
  }
  return wide;
}

static inline char* ndbridge_sys_narrow(const wchar_t* wide, char* text,
                                        int size) {
  if (!NDBRIDGE_SYS_CALL(int, WideCharToMultiByte, uint32_t, uint32_t,
                         const wchar_t*, int, char*, int, void*,
                         void*)(65001, 0, wide, -1, text, size, NULL, NULL)) {
    *text = 0;
  }
  return text;
}

static inline void ndbridge_sys_close(void* handle) {
  if (handle != NULL) NDBRIDGE_SYS_CALL(int, CloseHandle, void*)(handle);
}

// Returns whether the object was signalled in time.
static inline int ndbridge_sys_wait(void* handle, uint32_t limit_ms) {
  return NDBRIDGE_SYS_CALL(uint32_t, WaitForSingleObject, void*, uint32_t)(
             handle, limit_ms) != 258;
}

static inline const char* ndbridge_sys_variable(ndbridge_sys_work* work,
                                                const char* name) {
  wchar_t wide[32];
  wchar_t* value = (wchar_t*)calloc(32768, sizeof(wchar_t));
  if (value == NULL) return "";
  NDBRIDGE_SYS_CALL(uint32_t, GetEnvironmentVariableW, wchar_t*, wchar_t*,
                    uint32_t)
  (ndbridge_sys_widen(name, wide, 32), value, 32768);
  ndbridge_sys_narrow(value, work->variable, NDBRIDGE_SYS_VARIABLE_SIZE);
  free(value);
  return work->variable;
}

static inline int ndbridge_sys_is_absolute(const char* path) {
  return strspn(path, NDBRIDGE_SYS_SLASHES) >= 2 ||
         (path[0] != 0 && path[1] == ':' &&
          strspn(path + 2, NDBRIDGE_SYS_SLASHES) != 0);
}

static inline int ndbridge_sys_is_program(const char* path) {
  // Any other kind of program, such as a batch file, would be run by a shell.
  const char* ending = strrchr(path, '.');
  if (ending == NULL || strlen(ending) != 4 || (ending[1] | 32) != 'e' ||
      (ending[2] | 32) != 'x' || (ending[3] | 32) != 'e') {
    return 0;
  }
  wchar_t wide[NDBRIDGE_SYS_PATH_SIZE];
  // The bit for a folder is also set if there is no such file.
  return (NDBRIDGE_SYS_CALL(uint32_t, GetFileAttributesW, wchar_t*)(
              ndbridge_sys_widen(path, wide, NDBRIDGE_SYS_PATH_SIZE)) &
          16) == 0;
}

static inline void ndbridge_sys_own_file(char path[NDBRIDGE_SYS_PATH_SIZE]) {
  wchar_t wide[NDBRIDGE_SYS_PATH_SIZE] = L"";
  NDBRIDGE_SYS_CALL(uint32_t, GetModuleFileNameW, void*, wchar_t*, uint32_t)
  (NULL, wide, NDBRIDGE_SYS_PATH_SIZE);
  ndbridge_sys_narrow(wide, path, NDBRIDGE_SYS_PATH_SIZE);
}

static inline long ndbridge_sys_process_id(void) {
  return NDBRIDGE_SYS_CALL(long, GetCurrentProcessId, void)();
}

static inline intptr_t ndbridge_sys_lock(void) {
  char name[48];
  snprintf(name, sizeof name, "ndbridge-loader-%ld", ndbridge_sys_process_id());
  void* mutex =
      NDBRIDGE_SYS_CALL(void*, CreateMutexA, void*, int, char*)(NULL, 0, name);
  if (mutex != NULL) ndbridge_sys_wait(mutex, UINT32_MAX);
  return (intptr_t)mutex;
}

static inline void ndbridge_sys_unlock(intptr_t lock) {
  if (lock != 0) NDBRIDGE_SYS_CALL(int, ReleaseMutex, void*)((void*)lock);
  ndbridge_sys_close((void*)lock);
}

// Starts a child that inherits only `streams`, which are its input and its
// output. No argument has a quote, or ends in a backslash. Returns the process.
static inline void* ndbridge_sys_spawn(ndbridge_sys_work* work,
                                       const char* const* arguments,
                                       void** streams) {
  struct {  // STARTUPINFOEXW.
    uint32_t size;
    void* texts[3];
    uint32_t window[7], flags, show;
    void *reserved, *input, *output, *errors, *attributes;
  } startup;
  void* attributes[32];
  size_t size = sizeof attributes;
  memset(&startup, 0, sizeof startup);
  startup.size = sizeof startup;
  startup.flags = 0x100;  // STARTF_USESTDHANDLES.
  startup.input = streams[0];
  startup.output = startup.errors = streams[1];
  startup.attributes = (void*)attributes;
  char* line = work->variable;
  for (const char* const* each = arguments; *each != NULL; ++each)
    line += snprintf(line, NDBRIDGE_SYS_PATH_SIZE + 4, "\"%.4096s\" ", *each);
  wchar_t program[NDBRIDGE_SYS_PATH_SIZE];
  wchar_t wide[2 * NDBRIDGE_SYS_PATH_SIZE];
  void* child[3] = {NULL, NULL, NULL};  // PROCESS_INFORMATION.
  if (!NDBRIDGE_SYS_CALL(int, InitializeProcThreadAttributeList, void*,
                         uint32_t, uint32_t,
                         size_t*)(startup.attributes, 1, 0, &size)) {
    return NULL;
  }
  // The numbers are PROC_THREAD_ATTRIBUTE_HANDLE_LIST, and CREATE_NO_WINDOW
  // with EXTENDED_STARTUPINFO_PRESENT.
  if (NDBRIDGE_SYS_CALL(int, UpdateProcThreadAttribute, void*, uint32_t, size_t,
                        void**, size_t, void*,
                        void*)(startup.attributes, 0, 0x20002, streams,
                               2 * sizeof(void*), NULL, NULL) &&
      NDBRIDGE_SYS_CALL(int, CreateProcessW, wchar_t*, wchar_t*, void*, void*,
                        int, uint32_t, void*, void*, void*, void**)(
          ndbridge_sys_widen(arguments[0], program, NDBRIDGE_SYS_PATH_SIZE),
          ndbridge_sys_widen(work->variable, wide, 2 * NDBRIDGE_SYS_PATH_SIZE),
          NULL, NULL, 1, 0x08080000, NULL, NULL, &startup, child)) {
    ndbridge_sys_close(child[1]);
  }
  NDBRIDGE_SYS_CALL(void, DeleteProcThreadAttributeList,
                    void*)(startup.attributes);
  return child[0];
}

static inline int ndbridge_sys_run(ndbridge_sys_work* work,
                                   const char* const* arguments,
                                   int64_t limit_ms) {
  // SECURITY_ATTRIBUTES, for a handle that can be inherited.
  size_t inherited[3] = {sizeof inherited, 0, 1};
  void* streams[2] = {NULL, NULL};
  void* ours[2] = {NULL, NULL};
  int (*const make_pipe)(void**, void**, size_t*, uint32_t) =
      NDBRIDGE_SYS_CALL(int, CreatePipe, void**, void**, size_t*, uint32_t);
  uint64_t (*const now)(void) =
      NDBRIDGE_SYS_CALL(uint64_t, GetTickCount64, void);
  int (*const last_error)(void) = NDBRIDGE_SYS_CALL(int, GetLastError, void);
  void* child = make_pipe(&streams[0], &ours[0], inherited, 0) &&
                        make_pipe(&ours[1], &streams[1], inherited, 65536)
                    ? ndbridge_sys_spawn(work, arguments, streams)
                    : NULL;
  int ended = child != NULL ? 0 : -last_error();
  ndbridge_sys_close(streams[0]);
  ndbridge_sys_close(streams[1]);
  ndbridge_sys_close(ours[0]);
  const uint64_t start = now();
  for (uint32_t size = 0; child != NULL;) {
    ended = ndbridge_sys_wait(child, size != 0 ? 0 : 10);
    const int late = (int64_t)(now() - start) >= limit_ms;
    size = 0;
    NDBRIDGE_SYS_CALL(int, PeekNamedPipe, void*, void*, uint32_t, void*,
                      uint32_t*, void*)
    (ours[1], NULL, 0, NULL, &size, NULL);
    if (size != 0) {
      const uint32_t room = (uint32_t)ndbridge_sys_room(work);
      NDBRIDGE_SYS_CALL(int, ReadFile, void*, char*, uint32_t, uint32_t*, void*)
      (ours[1], work->output + work->output_size, room, &size, NULL);
      work->output_size += size;
    }
    if (late || (ended && size == 0)) break;
  }
  if (child != NULL && !ended)
    NDBRIDGE_SYS_CALL(int, TerminateProcess, void*, uint32_t)(child, 1);
  ndbridge_sys_close(child);
  ndbridge_sys_close(ours[1]);
  return ended;
}

static inline void* ndbridge_sys_open(ndbridge_sys_work* work, const char* path,
                                      int global) {
  (void)global;  // Here each import names its library.
  int (*const last_error)(void) = NDBRIDGE_SYS_CALL(int, GetLastError, void);
  wchar_t wide[NDBRIDGE_SYS_PATH_SIZE];
  // What it needs is looked for beside it and in the system's safe places.
  void* library =
      NDBRIDGE_SYS_CALL(void*, LoadLibraryExW, wchar_t*, void*, uint32_t)(
          ndbridge_sys_widen(path, wide, NDBRIDGE_SYS_PATH_SIZE), NULL, 0x1100);
  if (library == NULL) {
    snprintf(work->error, sizeof work->error,
             "this program cannot open '%.4000s' (system error %d)", path,
             last_error());
  }
  return library;
}

static inline void ndbridge_sys_add_folder(const char* folder) {
  wchar_t wide[NDBRIDGE_SYS_PATH_SIZE];
  NDBRIDGE_SYS_CALL(void*, AddDllDirectory, wchar_t*)
  (ndbridge_sys_widen(folder, wide, NDBRIDGE_SYS_PATH_SIZE));
}

static inline ndbridge_sys_function ndbridge_sys_find(void* library,
                                                      const char* name) {
  void* libraries[2048] = {library};
  uint32_t size = sizeof library;
  if (library == NULL) {
    // It may fail while another thread loads a library. -1 is this process.
    for (int tries = 0; tries < 8; ++tries) {
      if (NDBRIDGE_SYS_CALL(int, K32EnumProcessModules, intptr_t, void**,
                            uint32_t, uint32_t*)(-1, libraries,
                                                 sizeof libraries, &size)) {
        break;
      }
    }
  }
  ndbridge_sys_function found = NULL;
  for (size_t i = 0; !found && i < 2048 && i < size / sizeof library; ++i) {
    found = (ndbridge_sys_function)GetProcAddress(
        (struct HINSTANCE__*)libraries[i], name);
  }
  return found;
}

static inline void ndbridge_sys_keep(ndbridge_sys_function function,
                                     int global) {
  void* library = NULL;
  (void)global;
  // The flags are GET_MODULE_HANDLE_EX_FLAG_PIN and _FROM_ADDRESS.
  NDBRIDGE_SYS_CALL(int, GetModuleHandleExW, uint32_t, ndbridge_sys_function,
                    void**)
  (5, function, &library);
}

// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
// NOLINTEND(google-readability-casting, modernize-use-nullptr)

#endif  // NDBRIDGE_PLATFORM_INTERNAL_WINDOWS_LOADING_H_
