// The host's own class, which knows nothing of Python.

#ifndef EXAMPLES_BINDING_ENGINE_H_
#define EXAMPLES_BINDING_ENGINE_H_

struct Engine {
  double mass = 2;
  double speed = 0;

  void Push(double impulse);
};

Engine& TheEngine();

#endif  // EXAMPLES_BINDING_ENGINE_H_
