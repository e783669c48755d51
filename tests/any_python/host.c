// Prints what the expression in its first argument gives in this process, and
// then in a worker. A second argument is the option `home`.

#include "ndbridge/host.h"

#include <stdio.h>
#include <string.h>

int main(int count, char** words) {
  char message[1000];
  const ndb_python_options options = {sizeof options,
                                      .home = count > 2 ? words[2] : NULL};
  const ndb_host_api* host = ndb_host_load(&options, message, sizeof message);
  if (host == NULL) return fputs(message, stderr) < 0 ? 2 : 1;
  for (int in_worker = 0; in_worker < 2; ++in_worker) {
    ndb_handle* python = NULL;
    ndb_handle* eval = NULL;
    const ndb_value arguments[] = {
        {.kind = NDB_IS_TEXT, .text = words[1], .size = strlen(words[1])},
        {.kind = NDB_IS_DICT}};
    ndb_value result = {0};
    ndb_error* error = in_worker ? host->start_workers(&options, 1, &python)
                                 : host->start(&options, &python);
    if (!error)
      error = host->function_from_module(python, "builtins", "eval", &eval);
    if (!error) error = host->call(eval, arguments, 2, NULL, &result);
    if (error)
      return fputs(host->api->error_message(error), stderr) < 0 ? 2 : 1;
    puts(result.text);
    ndb_value_free(&result);
    host->release(eval);
    host->release(python);
  }
  return 0;
}
