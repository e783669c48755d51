// Operators as a target of XLA's foreign function interface.

#include "python_ext/operators/frameworks.h"

namespace ndbridge::python_ext {

PyMethodDef xla_operator_functions[] = {{}};

}  // namespace ndbridge::python_ext
