// As host.c, in C++17.

#include "ndbridge/ndb/host.h"

#include <cstdio>
#include <string>

template <class T>
bool Failed(const ndb::Result<T>& result) {
  if (!result) std::fputs(result.error().message(), stderr);
  return !result;
}

template <class Python>
bool Print(const ndb::Result<Python>& python, const char* code) {
  if (Failed(python)) return false;
  const auto eval = python->FunctionFromModule("builtins", "eval");
  if (Failed(eval)) return false;
  const auto value = (*eval)(code, ndb::Dict{});
  if (Failed(value)) return false;
  const auto text = value->template As<std::string>();
  return !Failed(text) && std::puts(text->c_str()) >= 0;
}

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape)
  ndb::PythonOptions options;
  if (count > 2) options.home = words[2];
  return Print(ndb::Interpreter::Start(options), words[1]) &&
                 Print(ndb::Worker::Start(options), words[1])
             ? 0
             : 1;
}
