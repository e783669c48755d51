# Building for other platforms on x86-64 Debian, and running there by emulation.
# `dev` sources this file, which uses its functions.

all_ports=(linux-aarch64 windows-x64 linux-aarch64-sve macos-arm64 macos-parts)
cross_ports=(linux-aarch64 windows-x64 macos-arm64)  # Each has an environment.
sve_processor=max,sve256=on,pauth=off  # QEMU is slow to authenticate pointers.
port_suffix= port_options=(-DCMAKE_BUILD_TYPE=Release)

# Debian's sources of Abseil and Highway stand in for the build's own downloads.
get_port_sources() (
  rm -rf build/envs/sources
  mkdir -p build/envs/sources/{lists/partial,cache,parts}
  cd build/envs/sources
  apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' \
    'Origin: Debian' 'Identifier: Packages' | sort -u >sources.list
  local options=(-qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/parts"
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o APT::Sandbox::User=root)
  apt-get "${options[@]}" update
  apt-get "${options[@]}" source abseil highway >/dev/null
  mv abseil-* abseil
  mv highway-* highway
  # Zig lacks Apple's frameworks, which Abseil wants only for the local time zone.
  sed -i 's/defined(__APPLE__)/0/' abseil/absl/time/internal/cctz/src/time_zone_lookup.cc
  sed -i /CoreFoundation/d abseil/absl/time/CMakeLists.txt
  sed -i /-latomic/d abseil/absl/copts/AbseilConfigureCopts.cmake  # Debian adds it, for GNU's linker.
)

# make_port_python NAME CONDA_PLATFORM VERSION SITE_PACKAGES PIP_ARGS...
make_port_python() {
  make_env "build/envs/$1" --platform "$2" "python=$3"
  pip_install "build/envs/$1" --no-compile --only-binary :all: --python-version "$3" \
    --target "build/envs/$1/$4" "${@:5}"
}

# Its `python` is a script, so that the tests can start it as they would any
# other, with no emulator registered in the kernel.
make_linux() {
  make_port_python linux-aarch64 linux-aarch64 3.14 lib/python3.14/site-packages \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numpy ml_dtypes apache-tvm-ffi pytest hypothesis
  local bin=$root/build/envs/linux-aarch64/bin
  mv "$bin/python3.14" "$bin/python3.14.arm"
  printf '#!/bin/bash\nexec qemu-aarch64-static -0 "$0" %q "$@"\n' "$bin/python3.14.arm" >"$bin/python3.14"
  chmod +x "$bin/python3.14"
}

make_windows() {
  make_env build/envs/mingw gxx_impl_win-64
  make_port_python windows-x64 win-64 3.14 Lib/site-packages \
    --platform win_amd64 numpy ml_dtypes apache-tvm-ffi pytest hypothesis colorama tzdata
  ln -s include build/envs/windows-x64/Include  # Python's spelling, for the compiler.
}

# conda-forge's later Pythons for macOS come without a libpython.
make_macos() {
  make_port_python macos-arm64 osx-arm64 3.12 lib/python3.12/site-packages \
    --platform macosx_14_0_arm64 numpy
  local zig=$root/build/envs/zig tool target
  rm -rf "$zig"
  pip_install "$zig" --no-compile --target "$zig" ziglang
  for tool in cc c++ ar ranlib; do
    [[ $tool == c* ]] && target='-target aarch64-macos -fno-sanitize=undefined' || target=
    printf '#!/bin/bash\nexec %q %s %s "$@"\n' "$zig/ziglang/zig" "$tool" "$target" >"$zig/$tool"
    chmod +x "$zig/$tool"
  done
}

get_port() { once "build/envs/$1.stamp" "make_${1%-*}"; }

make_wine() {
  wine winecfg -v win10 &>/dev/null
  wineserver -w
  cp --remove-destination "$WINEPATH/ucrtbase.dll" "$NDBRIDGE_DRIVE_C/windows/system32"
}

use_wine() {
  system_packages wine wine64
  # NumPy needs Microsoft's own C runtime. Wine's WMI crashes when Python asks it
  # for the system's version, and its debugger would hold up a crashed test.
  export WINEPREFIX=$root/build/envs/wine WINEDEBUG=-all WINEPATH=$root/build/envs/windows-x64 \
    WINEDLLOVERRIDES='ucrtbase=n,b;mscoree,mshtml,wbemprox,winedbg.exe='
  export NDBRIDGE_DRIVE_C=$WINEPREFIX/drive_c
  once "$WINEPREFIX.stamp" make_wine
  # One server for the whole run, or each program would wait for it to start.
  wineserver -w
  wineserver -p
  trap 'wineserver -k' EXIT
  wine wineboot </dev/null &>/dev/null
}

# cross_configure NAME PLATFORM [CMAKE ARGS]
cross_configure() {
  system_packages googletest dpkg-dev
  once build/envs/sources.stamp get_port_sources
  build=$root/build/$1$port_suffix
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -Wno-deprecated \
    --toolchain "$root/tools/ports/$2.cmake" \
    -DCMAKE_PROJECT_ndbridge_INCLUDE="$root/tools/ports/dependencies.cmake" \
    -DPORT_PYTHON="$root/build/envs/$2" -DNDBRIDGE_HOST_PYTHON="$root/.venv/bin/python" \
    -DNDBRIDGE_BUILD_TESTS=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DCMAKE_DISABLE_FIND_PACKAGE_{absl,hwy}=ON \
    -DFETCHCONTENT_SOURCE_DIR_ABSL="$root/build/envs/sources/abseil" \
    -DFETCHCONTENT_SOURCE_DIR_HIGHWAY="$root/build/envs/sources/highway" \
    "${port_options[@]}" "${@:3}" >/dev/null
  export PYTHONPATH=$build/python
}

# Selects a port's build folder, and the command of its Python, `port_python`.
use_port() {
  export NDBRIDGE_PORT=$1
  case $1 in
    linux-aarch64*)
      system_packages g++-aarch64-linux-gnu qemu-user-static
      get_port linux-aarch64
      export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_CPU=neoverse-n1 \
        NDBRIDGE_CC=aarch64-linux-gnu-gcc NDBRIDGE_CXX=aarch64-linux-gnu-g++
      local flags=
      [[ $1 == *-sve ]] && flags=-march=armv8.2-a+sve QEMU_CPU=$sve_processor
      cross_configure "$1" linux-aarch64 -DCMAKE_CXX_FLAGS="$flags"
      port_python=("$root/build/envs/linux-aarch64/bin/python")
      ;;
    windows-x64)
      get_port "$1"
      local mingw=$root/build/envs/mingw/bin/x86_64-w64-mingw32
      export NDBRIDGE_CC=$mingw-gcc NDBRIDGE_CXX=$mingw-g++
      cross_configure "$1" "$1"
      PYTHONPATH=Z:$PYTHONPATH  # Wine's drive for the whole file system.
      port_python=(wine "$root/build/envs/windows-x64/python.exe")
      ;;
    macos-arm64)
      get_port "$1"
      cross_configure "$1" "$1" -DNDBRIDGE_CUDA=OFF
      ;;
    macos-parts)
      configure "$1" default .venv -DCMAKE_CXX_FLAGS=-DNDBRIDGE_LINUX=0
      port_python=("$python")
      ;;
    *)
      echo "dev: the ports are ${all_ports[*]}" >&2
      exit 2
      ;;
  esac
}

# MSVC cannot run here. This is as near as Clang comes to it.
check_for_msvc() {
  system_packages clang-22 clang-tidy-22
  .venv/bin/python tools/ports/check_msvc.py "$build"
}

# Compiles the sources for the three platforms, unoptimized, and links nothing.
# GoogleTest's programs would take half of the time. They hardly depend on the
# system, so they are compiled only for Windows, which differs most.
compile_ports() {
  port_suffix=-objects
  port_options=(-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS_NONE='-O0 -DNDBRIDGE_X86_TARGETS=HWY_AVX2')
  local port objects skipped
  for port in "${cross_ports[@]}"; do
    (
      skipped='^(_deps|googletest)/|/docs/|/probe_twin\.dir/'
      [[ $port == windows-x64 ]] || skipped+='|(_test|/scenarios)\.dir/'
      # Or CMake's probes of the compiler would have Zig build a C++ library.
      [[ $port != macos-arm64 ]] ||
        port_options+=(-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY -DCMAKE_C{,XX}_FLAGS=-c)
      use_port "$port"
      mapfile -t objects < <(ninja -C "$build" -t targets all |
        sed -nE 's/^(.*\.(o|obj)): .*/\1/p' | grep -vE "$skipped")
      ninja -C "$build" --quiet -j "$(nproc)" -k 0 "${objects[@]}"
      [[ $port != windows-x64 ]] || check_for_msvc
      echo "$port: ${#objects[@]} objects compiled"
    )
  done
}

# counted LABEL COMMAND...: runs tests, and adds their counts to the summary.
counted() {
  local log=$build/last-run.log
  # Python under Wine needs an input, and a pipe to write to.
  "${@:2}" </dev/null 2>&1 | tee "$log" || suites_failed=1
  printf '%-18s %-22s %s\n' "$NDBRIDGE_PORT" "$1" \
    "$(grep -aE 'tests passed|^=.* (passed|failed)' "$log" | tail -n 1 | tr -d '=\r' | xargs)" >>"$summary"
}

test_port() {
  use_port "$1"
  compile
  if [[ $1 == macos-arm64 ]]; then
    local linked
    linked=$(find "$build"/{python,examples,docs,tests} -type f -executable -exec file {} + |
      grep -c 'Mach-O 64-bit arm64')
    printf '%-18s %-22s %s\n' "$1" "Not run" "$linked modules and programs linked" >>"$summary"
    return 0
  fi
  local pytest=("${port_python[@]}" -m pytest -p no:cacheprovider)
  if [[ $1 == windows-x64 ]]; then
    check_for_msvc || suites_failed=1
    use_wine
  fi
  counted C++ run_ctest
  if [[ $1 == *-sve ]]; then
    # The rest would only repeat the first port, for a quarter of an hour.
    counted "Python, the SIMD loops" "${pytest[@]}" tests/python/test_{casts,copies,layouts,platforms,quantize}.py
    return
  fi
  counted Python "${pytest[@]}"
  if [[ $1 == windows-x64 ]]; then
    PYTHONPATH="Z:$build/double;$PYTHONPATH" counted "CUDA double" "${pytest[@]}" tests/gpu
  else
    LD_LIBRARY_PATH=$build/double counted "CUDA double" "${pytest[@]}" tests/gpu
  fi
  if [[ $1 == linux-aarch64 ]]; then
    # The same binary, on a processor where it chooses SVE.
    export QEMU_CPU=$sve_processor
    "${port_python[@]}" -c 'from ndbridge._core import _use_target as t; assert t(0) == "N_SVE"'
    counted "C++, choosing SVE" ctest --test-dir "$build" --output-on-failure -R core
    counted "Python, choosing SVE" "${pytest[@]}" -k N_SVE
  fi
}

# Two at a time, because tests use one core. A failure stops nothing else.
test_ports() {
  (($#)) || set -- "${all_ports[@]}"
  system_packages file
  local port failed=0
  for port; do
    while (($(jobs -rp | wc -l) >= 2)); do sleep 1; done
    echo "dev: testing $port, with its output in build/$port.log" >&2
    summary=$root/build/$port.summary
    : >"$summary"
    (
      suites_failed=0
      test_port "$port"
      ((suites_failed)) || echo passed >>"$summary"
    ) &>"build/$port.log" &
  done
  wait
  for port; do
    grep -vx passed "build/$port.summary" || true
    grep -qx passed "build/$port.summary" ||
      { failed=1 && printf '%-18s FAILED; see build/%s.log\n' "$port" "$port"; }
  done
  return $failed
}
