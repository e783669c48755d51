// A part of ndbridge_glue.c: how a procedure begins, fails and ends. A function
// that takes an Outcome and returns false or NULL has put its failure there.

#ifndef NDBRIDGE_FORTRAN_INTERNAL_OUTCOME_H_
#define NDBRIDGE_FORTRAN_INTERNAL_OUTCOME_H_

#include <ISO_Fortran_binding.h>
#include <fenv.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ndbridge/host.h"

// NULL until ndb_start has found a Python.
static const ndb_host_api* _Atomic host;

enum { kTheResult = -1 };

typedef struct {
  const char* procedure;
  int argument;  // What is being read: a position from 1, kTheResult, or 0.
  int code;      // For `stat`.
  char* message;
  fenv_t floats;
  // End frees these.
  char* texts[2];
  ndb_handle* handle;
} Outcome;

// Python expects that no floating-point exception traps, and the solver should
// not see the flags that Python raises.
static Outcome Begin(const char* procedure) {
  Outcome outcome = {.procedure = procedure};
  feholdexcept(&outcome.floats);
  return outcome;
}

// An earlier failure stays in the message, before this one.
static bool Fail(Outcome* outcome, int code, const char* text) {
  char where[32] = "";
  if (outcome->argument > 0)
    snprintf(where, sizeof where, "argument %d: ", outcome->argument);
  if (outcome->argument == kTheResult)
    snprintf(where, sizeof where, "`result`: ");
  const char* before = outcome->message != NULL ? outcome->message : "";
  const size_t size = strlen(before) + strlen(text) + 64;
  char* message = malloc(size);
  if (message != NULL) {
    snprintf(message, size, "%s%s%s: %s%s", before, *before != 0 ? "\n" : "",
             outcome->procedure, where, text);
  }
  free(outcome->message);
  outcome->message = message;
  outcome->code = code;
  return false;
}

static bool Refuse(Outcome* outcome, const char* text) {
  return Fail(outcome, NDB_CODE_INVALID_ARGUMENT, text);
}

// Takes over `error`, which may hold a traceback, and through that an argument.
static bool Ok(Outcome* outcome, ndb_error* error) {
  if (error == NULL) return true;
  Fail(outcome, host->error_code(error), host->api->error_message(error));
  host->api->error_free(error);
  return false;
}

// The memory is zeroed.
static void* Allocate(Outcome* outcome, size_t count, size_t size) {
  void* memory = calloc(count != 0 ? count : 1, size);
  if (memory == NULL)
    Fail(outcome, NDB_CODE_RESOURCE_EXHAUSTED, "out of memory");
  return memory;
}

// A message that is too long loses its middle, since a traceback ends with its
// cause.
static void WriteMessage(const char* message, CFI_cdesc_t* errmsg) {
  char* out = errmsg->base_addr;
  const size_t room = errmsg->elem_len;
  const size_t size = strlen(message);
  memset(out, ' ', room);
  memcpy(out, message, size < room ? size : room);
  if (size <= room || room < 16) return;
  size_t head = room / 3;
  size_t tail = room - head - 5;
  while (head > 0 && (message[head] & 0xC0) == 0x80) --head;
  while ((message[size - tail] & 0xC0) == 0x80) --tail;
  memset(out + head, ' ', room - head);
  memset(out + head + 1, '.', 3);
  memcpy(out + head + 5, message + size - tail, tail);
}

static void End(Outcome* outcome, int* stat, CFI_cdesc_t* errmsg) {
  if (outcome->handle != NULL) host->release(outcome->handle);
  free(outcome->texts[0]);
  free(outcome->texts[1]);
  const char* message =
      outcome->message != NULL ? outcome->message : "out of memory";
  if (outcome->code != 0 && stat == NULL) {
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
  }
  if (stat != NULL) *stat = outcome->code;
  if (outcome->code != 0 && errmsg != NULL) WriteMessage(message, errmsg);
  free(outcome->message);
  fesetenv(&outcome->floats);
}

#endif  // NDBRIDGE_FORTRAN_INTERNAL_OUTCOME_H_
