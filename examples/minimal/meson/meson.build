project('twice', 'c', meson_version: '>=1.3', default_options: ['c_std=c11'])

python = import('python').find_installation(pure: false)
include_dir = run_command(python, '-m', 'ndbridge', '--include-dir', check: true)

python.extension_module(
  'twice',
  '../twice.c',
  c_args: '-I' + include_dir.stdout().strip(),
  limited_api: '3.11',
  install: true,
)
