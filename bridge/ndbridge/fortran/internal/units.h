// A part of ndbridge_glue.c: the open handles, and the fields of ndb_allocate.
//
// Fortran copies a derived type in ways that no procedure sees, so it cannot
// count references. It holds only a number, which is never used twice.

#ifndef NDBRIDGE_FORTRAN_INTERNAL_UNITS_H_
#define NDBRIDGE_FORTRAN_INTERNAL_UNITS_H_

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "ndbridge/fortran/internal/outcome.h"
#include "ndbridge/host.h"

// It has a `handle`, or else a `field` at an `address`.
typedef struct Unit {
  int64_t id;
  ndb_handle* handle;
  int64_t python;  // The id of a script's or a function's Python.
  bool remote;     // Whether that Python is in workers.
  ndb_tensor* field;
  const void* address;
  struct Unit* next;
} Unit;

// It guards the two variables below, and nothing blocks under it.
static atomic_flag units_lock = ATOMIC_FLAG_INIT;
static Unit* units;
static int64_t last_id;

static void LockUnits(void) {
  while (atomic_flag_test_and_set(&units_lock)) {
  }
}

static void UnlockUnits(void) { atomic_flag_clear(&units_lock); }

static void ReleaseUnit(Outcome* outcome, const Unit* unit) {
  if (unit->handle != NULL && unit->python == 0)
    Ok(outcome, host->shutdown(unit->handle));
  host->release(unit->handle);
  host->api->release(unit->field);
}

// Takes over the unit's reference, and returns its id, or 0.
static int64_t OpenUnit(Outcome* outcome, Unit unit) {
  Unit* kept = Allocate(outcome, 1, sizeof *kept);
  if (kept == NULL) {
    ReleaseUnit(outcome, &unit);
    return 0;
  }
  LockUnits();
  unit.id = ++last_id;
  unit.next = units;
  *kept = unit;
  units = kept;
  UnlockUnits();
  return unit.id;
}

// Returns whether there was a unit with that `id`, or a field at `address`.
static bool CloseUnit(Outcome* outcome, int64_t id, const void* address) {
  LockUnits();
  Unit** link = &units;
  while (*link != NULL && ((*link)->field != NULL ? (*link)->address != address
                                                  : (*link)->id != id)) {
    link = &(*link)->next;
  }
  Unit* unit = *link;
  if (unit != NULL) *link = unit->next;
  UnlockUnits();
  if (unit == NULL) return false;
  ReleaseUnit(outcome, unit);
  free(unit);
  return true;
}

// Copies an open unit, with a new reference to its handle.
static bool RetainUnit(int64_t id, Unit* copy) {
  LockUnits();
  const Unit* unit = units;
  while (unit != NULL && unit->id != id) unit = unit->next;
  if (unit != NULL) {
    *copy = *unit;
    host->retain(unit->handle);
  }
  UnlockUnits();
  return unit != NULL;
}

// The same, but `outcome` has the reference.
static Unit UseUnit(Outcome* outcome, int64_t id, const char* name) {
  Unit unit = {0};
  if (!RetainUnit(id, &unit)) {
    char text[64];
    snprintf(text, sizeof text, "`%s` is not open", name);
    Fail(outcome, NDB_CODE_FAILED_PRECONDITION, text);
  }
  outcome->handle = unit.handle;
  return unit;
}

// Returns a new reference to the field that has `address` in it, or NULL.
static ndb_tensor* RetainField(const void* address) {
  LockUnits();
  const Unit* unit = units;
  while (unit != NULL &&
         (unit->field == NULL || !host->api->contains(unit->field, address))) {
    unit = unit->next;
  }
  ndb_tensor* field = unit != NULL ? host->api->retain(unit->field) : NULL;
  UnlockUnits();
  return field;
}

// Ends each Python, so that what its scripts have written is not lost.
static void ClosePythons(void) {
  for (;;) {
    LockUnits();
    const Unit* unit = units;
    while (unit != NULL && (unit->handle == NULL || unit->python != 0))
      unit = unit->next;
    const int64_t id = unit != NULL ? unit->id : 0;
    UnlockUnits();
    if (id == 0) return;
    Outcome outcome = Begin("ndb_close");
    CloseUnit(&outcome, id, NULL);
    if (outcome.message != NULL) fprintf(stderr, "%s\n", outcome.message);
    int stat = 0;
    End(&outcome, &stat, NULL);
  }
}

static bool LoadTable(Outcome* outcome, const ndb_python_options* options) {
  char message[4096];
  const ndb_host_api* table = ndb_host_load(options, message, sizeof message);
  if (table == NULL)
    return Fail(outcome, NDB_CODE_FAILED_PRECONDITION, message);
  if (atomic_exchange(&host, table) == NULL) atexit(ClosePythons);
  return true;
}

#endif  // NDBRIDGE_FORTRAN_INTERNAL_UNITS_H_
