// Operators as an op of TensorFlow's.

#include "python_ext/operators/frameworks.h"

namespace ndbridge::python_ext {

PyMethodDef tensorflow_operator_functions[] = {{}};

}  // namespace ndbridge::python_ext
