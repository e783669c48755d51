# The exact versions of all that .ci/run installs from conda-forge and PyPI.
# `dev` sources this file. tools/pins has a list for each registry and each such
# environment. An environment without one gets the newest versions.

# pins_of REGISTRY PREFIX: the path of the list, if there is one. The lists are
# for x86-64 Linux, and other systems have other packages.
pins_of() {
  local name=${2##*/}
  local list=$root/tools/pins/$1/${name#.}.txt
  if [[ -f $list && $(uname -sm) == "Linux x86_64" ]]; then echo "$list"; fi
}

# installed_by REGISTRY PREFIX: what is installed, in the form of a list.
installed_by() {
  if [[ $1 == conda ]]; then
    find "$2" -maxdepth 2 -path '*/conda-meta/*.json' |
      sed -E 's|.*/(.*)-(.*)-(.*)\.json|\1=\2=\3|'
  else
    find "$2" -maxdepth 5 -path '*.dist-info/INSTALLER' -exec awk '$0 == "pip" { print FILENAME }' {} + |
      sed -E 's|.*/(.*)-(.*)\.dist-info/INSTALLER|\L\1==\2|; y/_/-/'
  fi | LC_ALL=C sort
}

# check_pins REGISTRY PREFIX: fails if a package came without a pin.
check_pins() {
  local list loose
  list=$(pins_of "$1" "$2")
  [[ $list ]] || return 0
  loose=$(installed_by "$1" "$2" | awk -F= 'NR == FNR { pinned[$1]; next } !($1 in pinned)' "$list" -)
  [[ -z $loose ]] && return
  echo "dev: ${list#"$root"/} lacks" $loose "- run ./dev update-pins" >&2
  exit 1
}

# unpinned COMMAND...: runs a command of `dev` in a new copy of the work tree that
# has no pins, and so has environments and builds of its own.
unpinned() {
  rm -rf build/unpinned
  git clone -q --shared --no-checkout . build/unpinned  # For the last release.
  sources -z ':!tools/pins' | tar -c --null --ignore-failed-read -T - | tar -x -C build/unpinned
  build/unpinned/dev "$@"
}

# write_pins TREE: pins what the environments of that work tree hold.
write_pins() {
  local prefix name registry versions
  rm -rf tools/pins
  for prefix in "$1/.venv" "$1"/build/envs/*/; do
    name=$(basename "$prefix")
    for registry in conda pip; do
      versions=$(installed_by "$registry" "$prefix")
      [[ $versions ]] || continue
      mkdir -p "tools/pins/$registry"
      echo "$versions" >"tools/pins/$registry/${name#.}.txt"
    done
  done
}
