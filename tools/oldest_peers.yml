# The oldest frameworks that ndbridge supports, for `./dev test --oldest-peers`.
dependencies:
  - python=3.12
  - pip>=25.1
  - dlpack=1.3
  - pytorch-cpu=2.10
  - jax=0.9
  - tensorflow-cpu=2.19
  - onnx
  - onnxruntime=1.24
  - onnxruntime-cpp=1.24
  - pyarrow=23
  - pandas=2
  - gxx
