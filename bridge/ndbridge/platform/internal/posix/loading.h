// The part of platform/internal/loading.h for Linux and macOS. Only that file
// includes it.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_POSIX_LOADING_H_
#define NDBRIDGE_PLATFORM_INTERNAL_POSIX_LOADING_H_

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/times.h>
#include <sys/wait.h>
#include <unistd.h>

// NOLINTBEGIN(google-readability-casting, modernize-use-nullptr)
// NOLINTBEGIN(readability-identifier-naming)

#define NDBRIDGE_SYS_SLASHES "/"
#define NDBRIDGE_SYS_LIST_SEPARATOR ":"
#define NDBRIDGE_SYS_EXE ""
#define NDBRIDGE_SYS_ON_PATH "python3", "python"
#define NDBRIDGE_SYS_IN_ENVIRONMENT "bin/python", "bin/python3"

// The system's headers hide some of what is needed here under -std=c11, and it
// is too late to ask for more once the user has included one. So those
// functions are declared under names of our own.
#ifdef __APPLE__
#define NDBRIDGE_SYS_SYMBOL(name) __asm__("_" #name)
#define NDBRIDGE_SYS_EVERY_LIBRARY ((void*)-2)
#else
#define NDBRIDGE_SYS_SYMBOL(name) __asm__(#name)
#define NDBRIDGE_SYS_EVERY_LIBRARY NULL
#endif
#ifdef O_CLOEXEC
#define NDBRIDGE_SYS_CLOEXEC O_CLOEXEC
#else
#define NDBRIDGE_SYS_CLOEXEC __O_CLOEXEC
#endif

#ifdef __cplusplus
extern "C" {
#endif
// They are in another binary, even where the user hides symbols by a pragma.
#pragma GCC visibility push(default)
int ndbridge_sys_kill(pid_t process, int number) NDBRIDGE_SYS_SYMBOL(kill);
// The file's name is the first of four pointers.
int ndbridge_sys_dladdr(const void* address, void* info)
    NDBRIDGE_SYS_SYMBOL(dladdr);
#ifdef __APPLE__
char*** ndbridge_sys_environ(void) NDBRIDGE_SYS_SYMBOL(_NSGetEnviron);
int ndbridge_sys_executable(char* path, uint32_t* size)
    NDBRIDGE_SYS_SYMBOL(_NSGetExecutablePath);
#define NDBRIDGE_SYS_ENVIRON (*ndbridge_sys_environ())
#else
extern char** ndbridge_sys_environ NDBRIDGE_SYS_SYMBOL(environ);
int ndbridge_sys_pipe2(int* ends, int flags) NDBRIDGE_SYS_SYMBOL(pipe2);
ssize_t ndbridge_sys_readlink(const char* path, char* target, size_t size)
    NDBRIDGE_SYS_SYMBOL(readlink);
#define NDBRIDGE_SYS_ENVIRON ndbridge_sys_environ
#endif
#pragma GCC visibility pop
#ifdef __cplusplus
}  // extern "C"
#endif

static inline const char* ndbridge_sys_variable(ndbridge_sys_work* work,
                                                const char* name) {
  const char* value = getenv(name);
  (void)work;
  return value != NULL ? value : "";
}

static inline int ndbridge_sys_is_absolute(const char* path) {
  return *path == '/';
}

static inline int ndbridge_sys_is_program(const char* path) {
  // Only a folder is found with a slash after its name.
  char folder[NDBRIDGE_SYS_PATH_SIZE + 1];
  snprintf(folder, sizeof folder, "%s/", path);
  return access(path, X_OK) == 0 && access(folder, F_OK) != 0;
}

static inline void ndbridge_sys_own_file(char path[NDBRIDGE_SYS_PATH_SIZE]) {
#ifdef __APPLE__
  char link[NDBRIDGE_SYS_PATH_SIZE];
  uint32_t size = sizeof link;
  if (ndbridge_sys_executable(link, &size) != 0 || realpath(link, path) == NULL)
    *path = 0;
#else
  const ssize_t size =
      ndbridge_sys_readlink("/proc/self/exe", path, NDBRIDGE_SYS_PATH_SIZE - 1);
  path[size > 0 ? size : 0] = 0;
#endif
}

static inline long ndbridge_sys_process_id(void) { return getpid(); }

// It is the lock of a file, which only on Linux can be this process's own.
static inline intptr_t ndbridge_sys_lock(void) {
  char path[NDBRIDGE_SYS_PATH_SIZE] = "/proc/self";
  if (!NDBRIDGE_LINUX) ndbridge_sys_own_file(path);
  const int file = open(path, O_RDONLY | NDBRIDGE_SYS_CLOEXEC);
  while (file >= 0 && flock(file, LOCK_EX) != 0 && errno == EINTR) {
  }
  return file;
}

static inline void ndbridge_sys_unlock(intptr_t lock) {
  if (lock < 0) return;
  flock((int)lock, LOCK_UN);  // A forked child may have the file open too.
  close((int)lock);
}

// Starts a child in a group of its own. Returns 0 or the system's error code.
static inline int ndbridge_sys_spawn(const char* const* arguments, int output,
                                     pid_t* child) {
  // In a host that has closed its streams, `output` may itself be 0, 1 or 2.
  const int first = output == 1 ? 2 : 1;
  char* const* list = NULL;
  memcpy((void*)&list, (const void*)&arguments, sizeof list);
  posix_spawn_file_actions_t files;
  posix_spawnattr_t settings;
  int error = posix_spawn_file_actions_init(&files);
  if (error != 0) return error;
  error = posix_spawnattr_init(&settings);
  if (error == 0) {
    error =
        posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETPGROUP) ||
                posix_spawn_file_actions_adddup2(&files, output, first) ||
                posix_spawn_file_actions_adddup2(&files, first, 3 - first) ||
                posix_spawn_file_actions_addopen(&files, 0, "/dev/null",
                                                 O_RDONLY, 0)
            ? ENOMEM
            : posix_spawn(child, list[0], &files, &settings, list,
                          NDBRIDGE_SYS_ENVIRON);
    posix_spawnattr_destroy(&settings);
  }
  posix_spawn_file_actions_destroy(&files);
  return error;
}

static inline int ndbridge_sys_run(ndbridge_sys_work* work,
                                   const char* const* arguments,
                                   int64_t limit_ms) {
  int ends[2];
#ifdef __APPLE__
  if (pipe(ends) != 0) return -errno;
  fcntl(ends[0], F_SETFD, FD_CLOEXEC);
  fcntl(ends[1], F_SETFD, FD_CLOEXEC);
#else
  if (ndbridge_sys_pipe2(ends, NDBRIDGE_SYS_CLOEXEC) != 0) return -errno;
#endif
  pid_t child = 0;
  const int error = ndbridge_sys_spawn(arguments, ends[1], &child);
  close(ends[1]);
  // The end of the pipe tells nothing for sure, since other processes may have
  // inherited it. Nor does the exit code, which the host may reap or ignore.
  struct pollfd output = {ends[0], POLLIN, 0};
  struct tms unused;
  const clock_t start = times(&unused);
  int ended = 0;
  while (error == 0) {
    ended = ended || waitpid(child, NULL, WNOHANG) != 0;
    const int64_t ticks = (int64_t)(times(&unused) - start);
    const int late = ticks * 1000 / sysconf(_SC_CLK_TCK) >= limit_ms;
    const int ready = poll(&output, 1, ended ? 0 : output.fd < 0 ? 1 : 20);
    if (ready > 0) {
      const size_t room = ndbridge_sys_room(work);
      const ssize_t size =
          read(output.fd, work->output + work->output_size, room);
      if (size > 0) work->output_size += (size_t)size;
      if (size == 0) output.fd = -1;
    }
    if (late || (ended && ready == 0)) break;
  }
  if (error == 0 && !ended) {
    ndbridge_sys_kill(-child, 9);  // SIGKILL, also for what a shim has started.
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR) {
    }
  }
  close(ends[0]);
  return error != 0 ? -error : ended;
}

static inline void* ndbridge_sys_open(ndbridge_sys_work* work, const char* path,
                                      int global) {
  void* library = dlopen(path, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
  if (library == NULL) {
    snprintf(work->error, sizeof work->error,
             "this program cannot open '%.4000s': %.4000s", path, dlerror());
  }
  return library;
}

static inline void ndbridge_sys_add_folder(const char* folder) { (void)folder; }

static inline ndbridge_sys_function ndbridge_sys_find(void* library,
                                                      const char* name) {
  void* address =
      dlsym(library != NULL ? library : NDBRIDGE_SYS_EVERY_LIBRARY, name);
  ndbridge_sys_function function = NULL;
  memcpy((void*)&function, (const void*)&address, sizeof function);
  return function;
}

static inline void ndbridge_sys_keep(ndbridge_sys_function function,
                                     int global) {
  const void* address = NULL;
  const char* info[4];
  memcpy((void*)&address, (const void*)&function, sizeof address);
  if (ndbridge_sys_dladdr(address, (void*)info) == 0) return;
  dlopen(info[0], RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE |
                      (global ? RTLD_GLOBAL : RTLD_LOCAL));
}

// NOLINTEND(readability-identifier-naming)
// NOLINTEND(google-readability-casting, modernize-use-nullptr)

#endif  // NDBRIDGE_PLATFORM_INTERNAL_POSIX_LOADING_H_
