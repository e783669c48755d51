#include <ndbridge/ndb/host.h>

#include <cstdio>

// Has NumPy measure a vector, which it sees without a copy.
static ndb::Result<double> Length() {
  const auto python = ndb::Interpreter::Start();
  if (!python) return python.error();
  const auto norm = python->FunctionFromModule("numpy.linalg", "norm");
  if (!norm) return norm.error();
  const auto vector = ndb::Array<double>::Allocate({2});
  if (!vector) return vector.error();
  vector->data()[0] = 3;
  vector->data()[1] = 4;
  const auto length = (*norm)(*vector);
  if (!length) return length.error();
  return length->As<double>();
}

int main() {
  const ndb::Result<double> length = Length();
  if (!length) {
    std::fprintf(stderr, "%s\n", length.error().message());
    return 1;
  }
  std::printf("the length is %g\n", *length);
}
