# What `./dev test --peers` needs beside the newest frameworks from PyPI, which
# are the group `peers` in pyproject.toml.
dependencies:
  - python=3.12
  - pip>=25.1
  - actionlint
  - gxx  # For C++23's floating-point types.
