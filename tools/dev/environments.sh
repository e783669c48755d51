# Installing what the commands need: Debian's packages, .venv, and the
# environments under build/envs. `dev` sources this file.

# locked NAME COMMAND...: several commands may be setting up at once.
locked() {
  mkdir -p build/locks
  (
    ! command -v flock >/dev/null || flock 9
    "${@:2}" 9>&-
  ) 9>"build/locks/${1//\//-}"
}

# Installs the Debian packages that are missing, where apt can be used.
system_packages() {
  command -v apt-get >/dev/null || return 0
  local package missing=() sudo=()
  for package; do
    dpkg-query -Wf '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { echo "dev: may need ${missing[*]}" >&2; return 0; }
    sudo=(sudo)
  fi
  echo "dev: installing with apt: ${missing[*]}" >&2
  locked apt "${sudo[@]}" apt-get update -qq
  locked apt "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
}

# once STAMP COMMAND...: runs COMMAND unless it has run with these requirements.
once() { locked "$1" unless_stamped "$@"; }
unless_stamped() {
  local stamp=$1 key
  shift
  key=$({
    sed -n '/^\[dependency-groups/,/^$/p' pyproject.toml
    find tools -name '*.yml' -o -path 'tools/pins/*.txt' | grep -v /site/ | LC_ALL=C sort | xargs cat
    declare -f "$1"
    echo "$@"
  } | cksum)
  [[ -f $stamp && $(<"$stamp") == "$key" ]] && return
  "$@"
  echo "$key" >"$stamp"
}

# make_env PREFIX MICROMAMBA_ARGS...
make_env() {
  command -v micromamba >/dev/null ||
    { echo "dev: this command installs from conda-forge, and needs micromamba" >&2; exit 1; }
  echo "dev: setting up $1" >&2
  local list
  list=$(pins_of conda "$1")
  rm -rf "$1"
  locked conda micromamba create -q -y -p "$root/$1" --override-channels -c conda-forge \
    "${@:2}" ${list:+$(<"$list")}
  check_pins conda "$1"
}

# pip_install PREFIX PIP_ARGS...: with --target, the prefix needs no Python that runs here.
pip_install() {
  local list python=$1/bin/python
  list=$(pins_of pip "$1")
  [[ " $* " == *" --target "* ]] && python=.venv/bin/python
  "$python" -m pip install -q ${list:+--constraint "$list" --only-binary :all:} "${@:2}"
  check_pins pip "$1"
}

make_venv() {
  echo "dev: setting up .venv" >&2
  "${PYTHON:-python3}" -m venv --clear .venv
  pip_install .venv 'pip>=25.1'
  pip_install .venv --group test --group bench --group lint --group site
}

make_peers() {
  make_env build/envs/peers -f tools/peers.yml
  pip_install build/envs/peers --no-compile --group peers --group package
  build/envs/peers/bin/python -m pip check >&2
  # ONNX Runtime's wheel has its library, but no header.
  make_env build/envs/onnxruntime --no-deps 'onnxruntime-cpp=*=*cpu'
}

# The peers hold NumPy back. This one is put ahead of theirs, for tests without them.
make_numpy() {
  rm -rf build/envs/numpy
  pip_install build/envs/numpy --target build/envs/numpy --only-binary :all: --python-version 3.12 numpy
}

# Beside the peers, whose packages it sees. ggml's base library needs no other.
make_formats() {
  make_env build/envs/ggml --no-deps 'llama.cpp=*=cpu*'
  make_beside_peers formats
}

# make_beside_peers GROUP
make_beside_peers() {
  build/envs/peers/bin/python -m venv --clear --without-pip --system-site-packages "build/envs/$1"
  pip_install "build/envs/$1" --no-compile --group "$1"
}

make_oldest_peers() {
  make_env build/envs/oldest-peers -f tools/oldest_peers.yml
  pip_install build/envs/oldest-peers --group oldest-peers
}

make_newest() {
  make_env build/envs/newest -f tools/newest.yml
  pip_install build/envs/newest --group test
}

# The oldest Python gets the oldest NumPy and ml_dtypes. (0.5.0 rounds
# e8m0's ties in its own way, so it cannot be the tests' reference.)
make_python() {
  local packages=("python=${1%t}" 'pip>=25.1') oldest=()
  [[ $1 == *t ]] && packages+=(python-freethreading)
  [[ $1 == 3.11 ]] && oldest=('numpy==2.0.*' 'ml_dtypes==0.5.1')
  make_env "build/envs/$1" "${packages[@]}"
  pip_install "build/envs/$1" --group test "${oldest[@]}"
}

adapted_libraries() { system_packages libeigen3-dev libopencv-core-dev; }

get_peers() {
  adapted_libraries
  once build/envs/peers/.stamp make_peers
}

make_nvcc() { make_env build/envs/nvcc cuda-nvcc-impl; }

get_nvcc() { once build/envs/nvcc/.stamp make_nvcc; }

get_numpy() { once build/envs/numpy.stamp make_numpy; }

set_up() {
  system_packages g++ gfortran cmake ninja-build ccache python3-dev python3-venv \
    libabsl-dev libhwy-dev libgtest-dev libgmock-dev python3-tk xvfb
  once .venv/.stamp make_venv
  if command -v ccache >/dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$root
  fi
}
