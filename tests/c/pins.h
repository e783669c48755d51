// Assertions about the C interface.

#ifndef TESTS_C_PINS_H_
#define TESTS_C_PINS_H_

#include <stddef.h>

#define SIZE(type, size) _Static_assert(sizeof(type) == (size), #type)
#define AT(type, field, offset) \
  _Static_assert(offsetof(type, field) == (offset), #field)
#define IS(constant, value) _Static_assert((constant) == (value), #constant)

#endif  // TESTS_C_PINS_H_
