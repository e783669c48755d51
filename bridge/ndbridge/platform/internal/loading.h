// What a host's loader needs from the system: finding a Python, asking it a
// question, and opening libraries. This is C that is compiled into users'
// programs, so it keeps no state and needs no library. Text is as in paths.h.
// Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_LOADING_H_
#define NDBRIDGE_PLATFORM_INTERNAL_LOADING_H_

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ndbridge/platform/internal/system.h"

// NOLINTBEGIN(google-readability-casting, modernize-use-nullptr)
// NOLINTBEGIN(readability-identifier-naming)

enum {
  NDBRIDGE_SYS_PATH_SIZE = 4096,
  NDBRIDGE_SYS_VARIABLE_SIZE = 3 * 32768,
  NDBRIDGE_SYS_OUTPUT_SIZE = 65536,
  // How long Python may take to answer, unless the host says otherwise.
  NDBRIDGE_SYS_LIMIT_MS = 120000,
};

// The buffers of one attempt, which are too large for a small thread's stack.
typedef struct ndbridge_sys_work {
  char program[NDBRIDGE_SYS_PATH_SIZE];
  char variable[NDBRIDGE_SYS_VARIABLE_SIZE];
  // The end of what the program wrote. Two NULs follow it.
  char output[NDBRIDGE_SYS_OUTPUT_SIZE + 2];
  size_t output_size;
  char error[2 * NDBRIDGE_SYS_PATH_SIZE];
} ndbridge_sys_work;

typedef void (*ndbridge_sys_function)(void);

// Writes the error, from the arguments of printf, and gives 0.
#define NDBRIDGE_SYS_FAIL(work, ...) \
  (snprintf((work)->error, sizeof((work)->error), __VA_ARGS__) > 0 && 0)

// Returns how many more bytes fit in the output, which may lose its older half.
static inline size_t ndbridge_sys_room(ndbridge_sys_work* work) {
  if (work->output_size == NDBRIDGE_SYS_OUTPUT_SIZE) {
    work->output_size /= 2;
    memcpy(work->output, work->output + work->output_size, work->output_size);
  }
  return NDBRIDGE_SYS_OUTPUT_SIZE - work->output_size;
}

// ---- Each system defines the functions from here to the includes.

// Returns the value of a variable, or "". The next call may overwrite it.
static inline const char* ndbridge_sys_variable(ndbridge_sys_work* work,
                                                const char* name);

// Whether `path` means the same from every working folder.
static inline int ndbridge_sys_is_absolute(const char* path);

// Whether `path` is a file that can be run.
static inline int ndbridge_sys_is_program(const char* path);

// Stores the path of the running program in `path`, or else "".
static inline void ndbridge_sys_own_file(char path[NDBRIDGE_SYS_PATH_SIZE]);

static inline long ndbridge_sys_process_id(void);

// A lock that all the binaries of this process share. Where the system cannot
// give one, these do nothing.
static inline intptr_t ndbridge_sys_lock(void);
static inline void ndbridge_sys_unlock(intptr_t lock);

// Runs `arguments[0]` without a shell or any input, and keeps its output and
// its errors. Returns 1 once it has ended, 0 if it was killed at the limit, and
// the negative of the system's error code if it could not start.
static inline int ndbridge_sys_run(ndbridge_sys_work* work,
                                   const char* const* arguments,
                                   int64_t limit_ms);

// Opens a library for good, or else returns NULL and writes the error. With
// `global`, later libraries see its symbols.
static inline void* ndbridge_sys_open(ndbridge_sys_work* work, const char* path,
                                      int global);

// Lets later libraries find those in `folder`, on a system that has a way.
static inline void ndbridge_sys_add_folder(const char* folder);

// Returns a function of `library`, or NULL. If `library` is NULL, it looks in
// all those that the caller can see.
static inline ndbridge_sys_function ndbridge_sys_find(void* library,
                                                      const char* name);

// Keeps the library that has `function` loaded for good. `global` is as above.
static inline void ndbridge_sys_keep(ndbridge_sys_function function,
                                     int global);

// They also define NDBRIDGE_SYS_SLASHES, NDBRIDGE_SYS_LIST_SEPARATOR and
// NDBRIDGE_SYS_EXE, and the names of Python on PATH and in an environment, in
// order of preference.
#if NDBRIDGE_WINDOWS
#include "ndbridge/platform/internal/windows/loading.h"
#else
#include "ndbridge/platform/internal/posix/loading.h"
#endif

// Looks in the folder that is the first `size` bytes of `folder` for one of
// `names`, which end with NULL. Returns whether it set `program` to one.
static inline int ndbridge_sys_look_in(ndbridge_sys_work* work,
                                       const char* folder, size_t size,
                                       const char* const* names) {
  for (; *names != NULL; ++names) {
    for (int bare = NDBRIDGE_SYS_EXE[0] == 0; bare < 2; ++bare) {
      if (snprintf(work->program, NDBRIDGE_SYS_PATH_SIZE, "%.*s%.*s%s%.*s",
                   (int)size, folder, size != 0, NDBRIDGE_SYS_SLASHES, *names,
                   bare ? 0 : 4, NDBRIDGE_SYS_EXE) < NDBRIDGE_SYS_PATH_SIZE &&
          ndbridge_sys_is_program(work->program)) {
        return 1;
      }
    }
  }
  return 0;
}

// The same for each folder on PATH. A relative one is skipped, because it
// depends on the working folder, where anybody's file may be.
static inline int ndbridge_sys_look_on_path(ndbridge_sys_work* work,
                                            const char* const* names) {
  const char* rest = ndbridge_sys_variable(work, "PATH");
  while (*rest != 0) {
    const size_t size = strcspn(rest, NDBRIDGE_SYS_LIST_SEPARATOR);
    const size_t quoted = size > 1 && rest[0] == '"' && rest[size - 1] == '"';
    if (ndbridge_sys_is_absolute(rest + quoted) &&
        ndbridge_sys_look_in(work, rest + quoted, size - 2 * quoted, names)) {
      return 1;
    }
    rest += size + (rest[size] != 0);
  }
  return 0;
}

// Sets `program` from the option `python`, or returns 0 and writes the error.
static inline int ndbridge_sys_find_python(ndbridge_sys_work* work,
                                           const char* python) {
  const char* const names[] = {python, NULL};
  const int is_path = strpbrk(python, NDBRIDGE_SYS_SLASHES) != NULL;
  return (is_path ? ndbridge_sys_look_in(work, "", 0, names)
                  : ndbridge_sys_look_on_path(work, names)) ||
         NDBRIDGE_SYS_FAIL(
             work,
             "there is no program '%.4000s'%s; set the option `python` "
             "to the path of a Python",
             python, is_path ? "" : " on PATH");
}

// Python code that defines `answer`. That takes texts, and ends the process.
#define NDBRIDGE_SYS_DEFINE_ANSWER                                            \
  "import os,sys\n"                                                           \
  "def answer(*a):\n"                                                         \
  " os.write(1,os.fsencode('\\0'.join(['','ndbridge',*a,'',''])));os._exit(0" \
  ")\n"

// Runs `program` with `arguments`, whose first two places it fills in. They
// must give Python code that calls `answer`. Returns the texts, each of which
// ends with a NUL, and the last of which is empty. Otherwise it returns NULL
// and writes the error.
static inline const char* ndbridge_sys_ask(ndbridge_sys_work* work,
                                           const char** arguments,
                                           int64_t limit_ms) {
  // Whatever else Python and its site's code print comes before this mark.
  static const char mark[] = "\0ndbridge";
  arguments[0] = work->program;
  // It keeps the working folder off the module path, and came with 3.11.
  arguments[1] = "-P";
  work->output_size = 0;
  const int ended = ndbridge_sys_run(work, arguments, limit_ms);
  size_t size = work->output_size;
  work->output[size] = work->output[size + 1] = 0;
  for (size_t i = 0; ended == 1 && i + sizeof mark < size; ++i) {
    if (memcmp(work->output + i, mark, sizeof mark) == 0)
      return work->output + i + sizeof mark;
  }
  while (size > 0 && (unsigned char)work->output[size - 1] <= ' ') --size;
  work->output[size] = 0;
  const char* said = work->output + (size > 500 ? size - 500 : 0);
  while ((*said & 0xC0) == 0x80) ++said;  // The middle of a character.
  char problem[80] = "did not answer as a Python does";
  if (ended < 0) {
    snprintf(problem, sizeof problem, "cannot be run (system error %d)",
             -ended);
  } else if (ended == 0) {
    snprintf(problem, sizeof problem, "did not answer within %g s",
             limit_ms > 0 ? (double)limit_ms / 1000 : 0);
  } else if (strstr(work->output, "Unknown option: -P") != NULL) {
    snprintf(problem, sizeof problem, "is older than Python 3.11");
    said = "";
  }
  snprintf(work->error, sizeof work->error,
           "'%s' %s; choose a working Python 3.11 or later, with VIRTUAL_ENV "
           "or the host's options%s%.500s",
           work->program, problem, *said != 0 ? ". It said:\n" : "", said);
  return NULL;
}

// NOLINTEND(readability-identifier-naming)
// NOLINTEND(google-readability-casting, modernize-use-nullptr)

#endif  // NDBRIDGE_PLATFORM_INTERNAL_LOADING_H_
