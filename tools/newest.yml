# conda-forge's newest compilers and libraries, for `./dev test --toolchains`.
dependencies:
  - python=3.14
  - pip>=25.1
  - gxx
  - clangxx
  - libabseil
  - libhwy
  - dlpack
  - gtest
  - gmock
