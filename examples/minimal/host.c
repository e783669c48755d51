#include <ndbridge/host.h>
#include <stdio.h>
#include <stdlib.h>

static const ndb_host_api* host;

static void check(ndb_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", host->api->error_message(error));
  exit(1);
}

// Has NumPy measure a vector, which it sees without a copy.
int main(void) {
  char message[1024];
  host = ndb_host_load(NULL, message, sizeof message);
  if (host == NULL) {
    fprintf(stderr, "%s\n", message);
    return 1;
  }
  ndb_handle *python, *norm;
  check(host->start(NULL, &python));
  check(host->function_from_module(python, "numpy.linalg", "norm", &norm));

  static double elements[] = {3, 4};  // Static, so that it outlives Python.
  const ndb_view view = {.struct_size = sizeof view,
                         .data = elements,
                         .shape = (int64_t[]){2},
                         .rank = 1,
                         .dtype = NDB_FLOAT64};
  ndb_value vector = {.kind = NDB_IS_TENSOR}, result, length;
  check(host->api->wrap(&view, NULL, NULL, NULL, &vector.tensor));
  check(host->call(norm, &vector, 1, NULL, &result));
  check(host->value_as(&result, NDB_IS_REAL, 0, &length));
  printf("the length is %g\n", length.real);

  ndb_value_free(&result);
  host->api->release(vector.tensor);
  host->release(norm);
  host->release(python);  // This ends Python.
}
