// A host in C that links nothing. It takes the steps in the file that its
// argument names, one on each line, and replaces them with what they gave. A
// file serves even when the standard streams are closed, and is always UTF-8.

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ndbridge/host.h"

// NOLINTBEGIN(google-readability-casting, readability-identifier-naming)

#ifdef WITH_LIBPYTHON
// The linker drops a library that nothing refers to.
int Py_IsInitialized(void);
int (*const keep_libpython)(void) = Py_IsInitialized;
#endif

typedef struct Attempt {
  ndb_python_options options;
  const ndb_host_api* table;
  char message[2000];
  size_t size;
  pthread_t thread;
} Attempt;

static const ndb_host_api* host;
static char report[1 << 16];

// A NUL ends each item of the report.
static size_t report_size;
static void Report(const char* text) {
  report_size += 1 + snprintf(report + report_size, 4000, "%.3999s", text);
}

static void* Load(void* argument) {
  Attempt* attempt = argument;
  attempt->table =
      ndb_host_load(&attempt->options, attempt->message, attempt->size);
  return NULL;
}

static void ReportLoad(const Attempt* attempt) {
  if (host == NULL) host = attempt->table;
  Report(attempt->table == NULL   ? attempt->message
         : attempt->table == host ? "loaded"
                                  : "another table");
}

// Reports the text that the expression `code` gives, or the error.
static void Evaluate(const ndb_python_options* options, const char* code,
                     int in_worker) {
  static ndb_handle* interpreter;
  ndb_handle* workers = NULL;
  ndb_handle* function = NULL;
  const ndb_value arguments[] = {
      {.kind = NDB_IS_TEXT, .text = code, .size = strlen(code)},
      {.kind = NDB_IS_DICT}};
  ndb_value result = {0};
  ndb_error* error = in_worker ? host->start_workers(options, 1, &workers)
                     : interpreter == NULL ? host->start(options, &interpreter)
                                           : NULL;
  if (error == NULL) {
    error = host->function_from_module(in_worker ? workers : interpreter,
                                       "builtins", "eval", &function);
  }
  if (error == NULL) error = host->call(function, arguments, 2, NULL, &result);
  Report(error != NULL ? host->api->error_message(error) : result.text);
  if (error != NULL) host->api->error_free(error);
  ndb_value_free(&result);
  host->release(function);
  host->release(workers);
}

// A step that sets an option holds for the next one that uses options.
static void TakeSteps(char* steps) {
  static Attempt racing[8];
  size_t racers = 0;
  const Attempt fresh = {.options = {sizeof fresh.options}, .size = 2000};
  Attempt next = fresh;
  for (char *end, *step = steps; (end = strchr(step, '\n')); step = end + 1) {
    *end = 0;
    char* value = step + strcspn(step, "=");
    if (*value != 0) *value++ = 0;
    const long number = strtol(value, NULL, 10);
#define IS(name) (strcmp(step, name) == 0)
    if (IS("virtual_env")) next.options.virtual_env = value;
    if (IS("python")) next.options.python = value;
    if (IS("home")) next.options.home = value;
    if (IS("isolated")) next.options.flags = NDB_PYTHON_ISOLATED;
    if (IS("limit")) next.options.start_limit_ms = number;
    if (IS("struct_size")) next.options.struct_size = number;
    if (IS("message_size")) next.size = number;
    if (IS("close"))
      fclose(number == 0 ? stdin : number == 1 ? stdout : stderr);
#ifdef SIGCHLD
    if (IS("ignore_children")) signal(SIGCHLD, SIG_IGN);
#endif
    if (IS("load")) {
      Load(&next);
      ReportLoad(&next);
    } else if (IS("race")) {
      Attempt* racer = &racing[racers++];
      *racer = next;
      if (pthread_create(&racer->thread, NULL, Load, racer) != 0) abort();
    } else if (IS("join")) {
      for (; racers > 0; --racers) {
        pthread_join(racing[racers - 1].thread, NULL);
        ReportLoad(&racing[racers - 1]);
      }
    } else if (host != NULL && (IS("eval") || IS("worker"))) {
      Evaluate(&next.options, value, IS("worker"));
    } else {
      continue;
    }
    next = fresh;
  }
}

// It has this name for the sake of loader.cc, which runs it as a plug-in.
int RunScenarios(int count, char** arguments) {
  static char steps[1 << 16];
  FILE* file = count == 2 ? fopen(arguments[1], "rb") : NULL;
  if (file == NULL) {
    puts("usage: c_host FILE");
    return 2;
  }
  steps[fread(steps, 1, sizeof steps - 1, file)] = 0;
  fclose(file);
  TakeSteps(steps);
  file = fopen(arguments[1], "wb");
  if (file == NULL) return 2;
  fwrite(report, 1, report_size, file);
  return fclose(file) != 0;
}

int main(int count, char** arguments) { return RunScenarios(count, arguments); }

// NOLINTEND(google-readability-casting, readability-identifier-naming)
