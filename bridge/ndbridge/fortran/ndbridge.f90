! Hosting Python from Fortran 2018, with no library to link. Compile this file
! and ndbridge_glue.c with your own, and name ndbridge's include folder with -I.
!
! Errors. Each procedure ends with the optional `stat` and `errmsg`, as ALLOCATE
! does. On failure `stat` is one of host.h's ndb_code, and `errmsg` has the
! message, with Python's traceback. Without `stat`, a failure prints the message
! and ends the program.
!
! Handles. Like a unit number, a handle can be copied freely, and is open until
! you close any one copy, or the program ends. Using it afterwards is an error.
!
! Any thread may call these procedures. Text is UTF-8, and its trailing blanks
! are dropped. A `timeout` is a number of seconds, of any kind.
module ndbridge
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: ndb_start, ndb_load_script, ndb_reload, ndb_get_function, ndb_call
  public :: ndb_define, ndb_procedure, ndb_close, ndb_allocate, ndb_deallocate

  ! Some values of `stat`: the time ran out, a worker's process ended, or the
  ! script kept an array that it was lent.
  integer, parameter, public :: ndb_stat_timeout = 4
  integer, parameter, public :: ndb_stat_worker_ended = 14
  integer, parameter, public :: ndb_stat_array_kept = 100

  type, bind(c), public :: ndb_python
    integer(c_int64_t), private :: id = 0
  end type
  type, bind(c), public :: ndb_script
    integer(c_int64_t), private :: id = 0
  end type
  type, bind(c), public :: ndb_function
    integer(c_int64_t), private :: id = 0
  end type

  abstract interface
    ! What ndb_define takes. It may run on another thread, or on several.
    function ndb_procedure(x) bind(c)
      import
      real(c_double), intent(in) :: x(:)
      real(c_double) :: ndb_procedure
    end function
  end interface

  interface
    ! Starts Python in this process, or in that many child processes. It is that
    ! of `virtual_env`, or the `program`, or else that of the variable
    ! VIRTUAL_ENV, or else the one on PATH.
    subroutine ndb_start(python, workers, virtual_env, program, stat, errmsg) &
        bind(c, name='ndb_fortran_start')
      import
      type(ndb_python), intent(out) :: python
      integer(c_int), intent(in), optional :: workers
      character(*, c_char), intent(in), optional :: virtual_env, program
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine

    ! Runs the file at `path`.
    subroutine ndb_load_script(python, path, script, timeout, stat, errmsg) &
        bind(c, name='ndb_fortran_load_script')
      import
      type(ndb_python), intent(in) :: python
      character(*, c_char), intent(in) :: path
      type(ndb_script), intent(out) :: script
      type(*), intent(in), optional :: timeout(..)
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine

    ! Runs the file again. If that fails, the old version stays in use.
    subroutine ndb_reload(script, timeout, stat, errmsg) &
        bind(c, name='ndb_fortran_reload')
      import
      type(ndb_script), intent(in) :: script
      type(*), intent(in), optional :: timeout(..)
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine

    ! Gives a function that always calls `name` in the current version.
    subroutine ndb_get_function(script, name, function, stat, errmsg) &
        bind(c, name='ndb_fortran_get_function')
      import
      type(ndb_script), intent(in) :: script
      character(*, c_char), intent(in) :: name
      type(ndb_function), intent(out) :: function
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine

    ! Calls the function with the arguments that it may only read, and then with
    ! those that it may change. Each is a scalar or an array of integers, reals,
    ! complex numbers or logicals. The first group may also be text.
    !
    ! `result` receives a copy of what the function returns, and may be absent
    ! only if that is None. It must have the same shape, but with `count` it may
    ! be a longer array of rank 1, and `count` says how much of it was filled.
    !
    ! Python sees an array in place, for this call. If the script keeps one that
    ! is not from ndb_allocate, Python is shut down before it can read freed
    ! memory, and the call fails with ndb_stat_array_kept. A worker gets a copy
    ! of an array that is not in shared memory, so that cannot be `inout`.
    !
    ! gfortran 12 gives any bind(c) procedure a wrong address for `q(2:3)` after
    ! `q => particles%id`, so pass `particles(2:3)%id` instead.
    subroutine ndb_call(function, in1, in2, in3, in4, in5, in6, in7, in8, &
        inout, inout2, inout3, inout4, inout5, inout6, inout7, inout8, &
        result, count, timeout, stat, errmsg) bind(c, name='ndb_fortran_call')
      import
      type(ndb_function), intent(in) :: function
      type(*), dimension(..), intent(in), optional :: &
        in1, in2, in3, in4, in5, in6, in7, in8, timeout
      type(*), dimension(..), intent(inout), optional :: &
        inout, inout2, inout3, inout4, inout5, inout6, inout7, inout8, result
      integer(c_int), intent(inout), optional :: count
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine

    ! Makes `import module` give a module that has `procedure` under `name`.
    ! Define it before you load a script that imports it.
    subroutine ndb_define(python, module, name, procedure, stat, errmsg) &
        bind(c, name='ndb_fortran_define')
      import
      type(ndb_python), intent(in) :: python
      character(*, c_char), intent(in) :: module, name
      procedure(ndb_procedure) :: procedure
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine

    ! Closes any of the three handles, and does nothing if it is not open.
    ! Closing a Python waits for its calls, and ends it.
    subroutine ndb_close(handle, stat, errmsg) bind(c, name='ndb_fortran_close')
      import
      type(*), intent(in) :: handle(..)
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine

    ! Gives back a whole field from ndb_allocate. Pointers to it become
    ! undefined, but the memory stays for as long as a script keeps it.
    subroutine ndb_deallocate(field, stat, errmsg) &
        bind(c, name='ndb_fortran_deallocate')
      import
      type(*), intent(inout) :: field(..)
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine
  end interface

  ! Points `field` at new, undefined elements, whose indices start at 1. A script
  ! may keep such a field, or any section of it. If the logical `shared` is true,
  ! workers see it in place too. Call ndb_start first.
  interface ndb_allocate
    subroutine allocate_int32(field, shape, shared, stat, errmsg) &
        bind(c, name='ndb_fortran_allocate_int32')
      import
      integer(c_int32_t), pointer, intent(out) :: field(..)
      integer(c_int), intent(in) :: shape(:)
      type(*), intent(in), optional :: shared(..)
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine
    subroutine allocate_int64(field, shape, shared, stat, errmsg) &
        bind(c, name='ndb_fortran_allocate_int64')
      import
      integer(c_int64_t), pointer, intent(out) :: field(..)
      integer(c_int), intent(in) :: shape(:)
      type(*), intent(in), optional :: shared(..)
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine
    subroutine allocate_real32(field, shape, shared, stat, errmsg) &
        bind(c, name='ndb_fortran_allocate_real32')
      import
      real(c_float), pointer, intent(out) :: field(..)
      integer(c_int), intent(in) :: shape(:)
      type(*), intent(in), optional :: shared(..)
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine
    subroutine allocate_real64(field, shape, shared, stat, errmsg) &
        bind(c, name='ndb_fortran_allocate_real64')
      import
      real(c_double), pointer, intent(out) :: field(..)
      integer(c_int), intent(in) :: shape(:)
      type(*), intent(in), optional :: shared(..)
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine
    subroutine allocate_complex32(field, shape, shared, stat, errmsg) &
        bind(c, name='ndb_fortran_allocate_complex32')
      import
      complex(c_float_complex), pointer, intent(out) :: field(..)
      integer(c_int), intent(in) :: shape(:)
      type(*), intent(in), optional :: shared(..)
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine
    subroutine allocate_complex64(field, shape, shared, stat, errmsg) &
        bind(c, name='ndb_fortran_allocate_complex64')
      import
      complex(c_double_complex), pointer, intent(out) :: field(..)
      integer(c_int), intent(in) :: shape(:)
      type(*), intent(in), optional :: shared(..)
      integer(c_int), intent(out), optional :: stat
      character(*, c_char), intent(inout), optional :: errmsg
    end subroutine
  end interface
end module
