# What `./dev test --peers` needs beside the frameworks from PyPI, which
# are the group `peers` in pyproject.toml.
dependencies:
  - python=3.12
  - pip>=25.1
  - actionlint
  - cmake>=3.26  # For modules on the limited API.
  - gxx  # For C++23's floating-point types.
