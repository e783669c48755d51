! Uses the module ndbridge as a solver would. test_fortran.py runs it as
! `checks SCENARIO SCRIPT.py`, and it prints "passed" unless a check fails.
module checks_support
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env
  use, intrinsic :: ieee_exceptions
  use ndbridge
  implicit none

  type(ndb_python) :: python
  type(ndb_script) :: script
  type(ndb_function) :: describe, evaluate, execute
  character(2000) :: path, text, message
  integer :: stat

contains

  subroutine start(workers)
    integer, intent(in), optional :: workers
    call ndb_start(python, workers)
    call ndb_load_script(python, path, script)
    describe = named('describe')
    evaluate = named('evaluate')
    execute = named('execute')
  end subroutine

  type(ndb_function) function named(name)
    character(*), intent(in) :: name
    call ndb_get_function(script, name, named)
  end function

  real(c_double) function total(x) bind(c)
    real(c_double), intent(in) :: x(:)
    total = sum(x) + 100 * size(x)
  end function

  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (.not. holds) error stop 'wrong: '//what
  end subroutine

  subroutine gave(expected)
    character(*), intent(in) :: expected
    call check(text == expected, trim(text)//' is not '//expected)
  end subroutine

  subroutine failed(part)
    character(*), intent(in) :: part
    call check(stat /= 0, 'no failure with '//part)
    call check(index(message, part) > 0, trim(message)//' lacks '//part)
    message = ''
  end subroutine

  subroutine arguments()
    type :: particle
      real :: mass
      integer :: id
    end type
    type(particle) :: particles(2) = [particle(1.5, 7), particle(2.5, 8)]
    character(4) :: names(2, 2) = reshape(['a   ', 'b   ', 'c d ', '    '], [2, 2])
    integer :: grid(-1:2, 3), i
    real, allocatable, save :: missing(:), empty(:)
    grid = reshape([(i, i=1, 12)], shape(grid))

    call ndb_call(describe, -1_int8, 2_int16, 3, huge(1_int64), 0.5, 0.1d0, .true., 'é  ', result=text)
    call gave("-1 2 3 9223372036854775807 0.5 0.1 True 'é'")
    call ndb_call(describe, (1., 2.), .false._c_bool, '', names, result=text)
    call gave("complex64(1+2j) False '' [['a', 'c d'], ['b', '']]")
    call ndb_call(describe, [1_int8], [2_int16], [3_int64], [.5], [.5d0], [(1d0, 2d0)], result=text)
    call gave('int8[1] int16[2] int64[3] float32[0.5] float64[0.5] complex128[(1+2j)]')
    call ndb_call(describe, [.true., .false., .true.], [.false._c_bool], result=text)
    call gave('bool[True, False, True] bool[False]')
    call ndb_call(describe, grid(2:-1:-2, ::2), grid(0, :) * 2, (grid([2, 0], 1)), grid(1:0, :), result=text)
    call gave('int32[[4, 12], [2, 10]] int32[4, 12, 20] int32[4, 2] int32[]')
    allocate (empty(0))
    call ndb_call(describe, [real ::], empty, empty * 2, pack([1], [stat < 0]), names(:0, 1), result=text)
    call gave('float32[] float32[] float32[] int32[] []')
    call ndb_call(describe, particles%id, transpose(grid(:0, :2)), result=text)
    call gave('int32[7, 8] int32[[1, 2], [5, 6]]')
    call ndb_call(evaluate, 'str(x.shape)', reshape([1], [(1, i=1, 15)]), result=text)
    call gave('('//repeat('1, ', 14)//'1)')

    call ndb_call(execute, 'x[0] = 0', [1, 2], stat=stat, errmsg=message)
    call failed('read-only')
    call ndb_call(execute, 'x[0] = 0', grid, timeout=100, stat=stat, errmsg=message)
    call failed('read-only')
    call ndb_call(describe, 1, particles, stat=stat, errmsg=message)
    call failed('ndb_call: argument 2: Python takes')
    call ndb_call(describe, [1.0_real128], stat=stat, errmsg=message)
    call failed('argument 1: Python takes')
    call ndb_call(describe, 1, missing, 3, stat=stat, errmsg=message)
    call failed('argument 2: it is not allocated')
    call ndb_call(describe, 1, in3=3, stat=stat, errmsg=message)
    call failed('argument 2: it is absent')
    call ndb_call(describe, inout=text, stat=stat, errmsg=message)
    call failed('text cannot be')
    call assumed_size(grid)
    call ndb_call(execute, 'kept.append(x)', (1., 2.))
  end subroutine

  subroutine assumed_size(x)
    integer :: x(*)
    call ndb_call(describe, x, stat=stat, errmsg=message)
    call failed('assumed size')
  end subroutine

  subroutine results()
    integer :: number, pair(2), grid(2, 4), count
    integer(int8) :: small
    real :: single
    complex :: z
    logical :: flag, flags(3)
    character(3) :: short, words(2)
    real, allocatable, save :: missing(:)

    call ndb_call(evaluate, 'np.int64(6) * 7', result=number)
    call ndb_call(evaluate, '1', result=single)
    call ndb_call(evaluate, 'np.complex128(1+2j)', result=z)
    call check(number == 42 .and. abs(single - 1) + abs(z - (1, 2)) < 1e-30, 'numbers')
    number = -256  ! As an undefined variable may be.
    flag = transfer(number, flag)
    flags = transfer([number, number, number], flags)
    call ndb_call(evaluate, 'False', result=flag)
    call ndb_call(evaluate, 'np.arange(3) != 1', result=flags)
    call check(all(transfer([flag, flags], [0]) == [0, 1, 0, 1]), 'logicals')
    call ndb_call(evaluate, '["ab", "cde"]', result=words)
    call check(all(words == ['ab ', 'cde']), 'words')
    grid = 0
    call ndb_call(evaluate, 'np.array([[1, 2], [3, 4]])', result=grid(:, ::2))
    call check(all([grid] == [1, 3, 0, 0, 2, 4, 0, 0]), 'a section as a result')
    call ndb_call(evaluate, 'np.flatnonzero(x)', flags, result=grid(1, :), count=count)
    call check(count == 2 .and. all(grid(1, :) == [0, 2, 2, 0]), 'count')
    call ndb_call(evaluate, '[]', result=words, count=count)
    call check(count == 0, 'a count of nothing')
    call ndb_call(evaluate, 'x[::-1]', [1, 2], result=pair)
    call check(all(pair == [2, 1]), 'a view of an argument')
    call ndb_call(evaluate, '5, 6', result=pair)

    call ndb_call(evaluate, '7, 0.5', result=pair, stat=stat, errmsg=message)
    call failed('`result`: ')
    call ndb_call(evaluate, 'np.array([7, 2**40])', result=pair, stat=stat, errmsg=message)
    call failed('`result`: ')
    call ndb_call(evaluate, 'np.ones(2)', result=pair, stat=stat, errmsg=message)
    call failed('float64')
    call ndb_call(evaluate, 'np.arange(3)', result=pair, stat=stat, errmsg=message)
    call failed('shape')
    call ndb_call(evaluate, '[1]', result=pair, stat=stat, errmsg=message)
    call failed('shape')
    call ndb_call(evaluate, '1, 2, 3', result=pair, count=count, stat=stat, errmsg=message)
    call failed('too short for 3 elements')
    call check(all(pair == [5, 6]), 'a failure changed the result')
    call ndb_call(evaluate, '200', result=small, stat=stat, errmsg=message)
    call failed('got 200')
    call ndb_call(evaluate, 'None', result=number, stat=stat, errmsg=message)
    call failed('None')
    call ndb_call(evaluate, '"long"', result=short, stat=stat, errmsg=message)
    call failed('too short')
    call ndb_call(evaluate, '[1]', result=missing, stat=stat, errmsg=message)
    call failed('not allocated')
  end subroutine

  subroutine errors()
    character(90) :: brief
    logical :: halts
    real(real64) :: x
    call ndb_call(evaluate, '1 / 0', [1], stat=stat, errmsg=message)
    call check(index(message, 'script.py", line') > 0, 'a traceback')
    call failed('ZeroDivisionError')
    call ndb_call(evaluate, '1 / 0', stat=stat, errmsg=brief)
    call check(index(brief, 'ndb_call: ') == 1 .and. index(brief, 'by zero') > 0, brief)
    call ndb_call(named('spin'), [1, 2], timeout=0.02, stat=stat)
    call check(stat == ndb_stat_timeout, 'a timeout')
    call ndb_call(execute, 'pass', timeout='soon', stat=stat, errmsg=message)
    call failed('number of seconds')
    call ndb_define(python, 'solver', 'total', total)
    message = 'as it was'
    call ndb_call(evaluate, '__import__("solver").total([1, 2])', result=x, stat=stat, errmsg=message)
    call check(stat == 0 .and. message == 'as it was', message)
    call check(nint(x) == 203, 'a procedure')
    call ndb_call(evaluate, '__import__("solver").total([[1]])', stat=stat, errmsg=message)
    call failed("'x'")
    if (.not. ieee_support_halting(ieee_divide_by_zero)) return
    call ieee_set_halting_mode(ieee_divide_by_zero, .true.)
    call ndb_call(execute, 'with np.errstate(all="ignore"): np.ones(3) / 0')
    call ieee_get_halting_mode(ieee_divide_by_zero, halts)
    call check(halts, 'a trap of the solver')
  end subroutine

  subroutine fields(shared)
    logical, intent(in) :: shared
    real(real64), pointer :: u(:, :), none(:)
    integer, pointer :: cells(:)
    real(real64) :: x, plain(2)
    nullify (u, none, cells)
    call ndb_allocate(u, [3, 4], shared=shared)
    call ndb_allocate(cells, [2], shared)
    call ndb_allocate(none, [0], shared)
    call check(all(lbound(u) == 1) .and. all(shape(u) == [3, 4]) .and. size(none) == 0, 'bounds')
    u = 0
    cells = 0
    call ndb_call(execute, 'x[0, 1] = 5; y[1] = 6; kept.append(x)', inout=u(3:1:-1, ::2), inout2=cells)
    call check(nint(u(3, 3)) == 5 .and. nint(sum(u)) == 5 .and. cells(2) == 6, 'a write')
    call ndb_call(execute, 'x[0] = 1', u, stat=stat, errmsg=message)
    call failed('read-only')
    call ndb_call(execute, 'assert x.size == 0', inout=none)
    u(3, 3) = 7
    call ndb_deallocate(u)
    call ndb_deallocate(cells)
    call ndb_deallocate(none)
    call ndb_call(evaluate, 'kept.pop().sum()', result=x)
    call check(nint(x) == 7, 'a kept field')
    call ndb_deallocate(plain, stat, message)
    call failed('not a field')
    call ndb_allocate(u, [3], stat=stat, errmsg=message)
    call failed('one extent for each')
    call ndb_allocate(u, [huge(1), huge(1)], stat=stat, errmsg=message)
    call failed('ndb_allocate: ')
  end subroutine

  subroutine in_place()
    real(real64), allocatable, target :: u(:, :)
    integer(int64) :: address
    integer :: number
    logical :: mask(3)
    allocate (u(0:3, 5), source=0d0)
    call ndb_call(evaluate, 'x.ctypes.data * x.flags.f_contiguous', u, result=address)
    call check(address == transfer(c_loc(u), address), 'no copy')
    call ndb_call(evaluate, 'x.ctypes.data', inout=u(3:0:-2, 2:), result=address)
    call check(address == transfer(c_loc(u(3, 2)), address), 'no copy of a section')
    mask = .false.
    number = 1
    call ndb_call(execute, 'x[1, 2] = 9; y[1] = True', inout=u, inout2=mask)
    call ndb_call(execute, 'x += 1', inout=number)
    call check(nint(u(1, 3)) == 9 .and. all(mask .eqv. [.false., .true., .false.]), 'writes')
    call check(number == 2, 'a scalar')
    call ndb_call(named('old_garbage'), u)
  end subroutine

  subroutine handles()
    type(ndb_function) :: copies(2), never
    integer :: unit, number
    copies = named('evaluate')
    call ndb_close(copies(1))
    call ndb_close(copies(2))
    call ndb_call(copies(2), '1', stat=stat, errmsg=message)
    call failed('`function` is not open')
    call ndb_call(never, stat=stat, errmsg=message)
    call failed('`function` is not open')
    call ndb_close(3, stat, message)
    call failed('it takes one')
    call ndb_get_function(script, 'absent', never, stat, message)
    call failed('absent')

    open (newunit=unit, file='edited.py')
    write (unit, '(a)') 'def version(): return 1'
    flush (unit)
    call ndb_load_script(python, 'edited.py', script)
    never = named('version')
    write (unit, '(a)') 'def version(): return 2'
    flush (unit)
    call ndb_reload(script, timeout=100)
    write (unit, '(a)') 'def version(: return 3'
    close (unit)
    call ndb_reload(script, stat=stat, errmsg=message)
    call failed('SyntaxError')
    call ndb_call(never, result=number)
    call check(number == 2, 'a reload')

    call ndb_close(python)
    call ndb_call(never, result=number, stat=stat)
    call check(stat /= 0, 'a call after the end')
    call ndb_close(never)
  end subroutine
end module

program checks
  use checks_support
  implicit none
  character(20) :: scenario
  real, allocatable :: own(:)
  real, pointer :: field(:) => null()

  call get_command_argument(1, scenario)
  call get_command_argument(2, path)
  own = [1, 2, 3]
  select case (scenario)
  case ('here')
    call ndb_allocate(field, [1], stat=stat, errmsg=message)
    call failed('ndb_start first')
    call ndb_start(python, program='no-such-python', stat=stat, errmsg=message)
    call failed('no-such-python')
    call start()
    call arguments()
    call results()
    call errors()
    call fields(shared=.false.)
    call in_place()
    call handles()
  case ('worker')
    call start(workers=1)
    call arguments()
    call results()
    call errors()
    call fields(shared=.true.)
    call ndb_allocate(field, [1])
    call ndb_call(execute, 'pass', inout=field, stat=stat, errmsg=message)
    call failed('shared=.true.')
    call ndb_call(execute, 'pass', inout=own, stat=stat, errmsg=message)
    call failed('shared=.true.')
    call ndb_call(execute, 'kept.append(x)', own)
    call ndb_call(named('crash'), stat=stat)
    call check(stat == ndb_stat_worker_ended, 'a crash')
    call handles()
  case ('kept')
    call start()
    call ndb_call(named('read_at_exit'), own, stat=stat, errmsg=message)
    call check(stat == ndb_stat_array_kept, 'a kept array')
    call failed('argument 1: the script kept this array')
    own = 0
    deallocate (own)
    call ndb_call(execute, 'print(kept)', stat=stat)
    call check(stat /= 0, 'a call after a kept array')
  case ('unclosed')
    call start()
    call ndb_call(execute, 'atexit.register(print, "ended")')
  case ('no stat')
    call start()
    call ndb_call(evaluate, '1 / 0', own, errmsg=message)
  end select
  print '(a)', 'passed'
end program
