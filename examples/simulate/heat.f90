! Solves the heat equation on a plate of 1.5 by 1, by explicit finite
! differences. Before each step it lends the temperature to the script's
! `steer(step, time, u)`, which sets the edges and says whether to go on. When
! the script's file changes, the solver loads it again. If that version fails,
! as it loads or at a later step, the solver goes on with the one before.
program heat
  use, intrinsic :: iso_fortran_env, only: real64, output_unit, error_unit
  use ndbridge
  implicit none

  integer, parameter :: nx = 97, ny = 65
  ! The scheme is stable up to a ratio of 1/4.
  real(real64), parameter :: dx = 1.0_real64 / (ny - 1), ratio = 0.2_real64
  real(real64), parameter :: dt = ratio * dx**2

  real(real64), pointer :: u(:, :) => null()
  type(ndb_python) :: python
  type(ndb_function) :: steer, before
  character(4096) :: path, message
  character(:), allocatable :: source
  integer :: step, stat
  logical :: go_on, has_before = .false.

  if (command_argument_count() /= 1) then
    write (error_unit, '(a)') 'usage: heat SCRIPT.py, which defines steer(step, time, u)'
    stop 2, quiet=.true.
  end if
  call get_command_argument(1, path)

  call ndb_start(python)
  source = contents(path)
  call load(steer)
  if (stat /= 0) call give_up()
  call ndb_allocate(u, [nx, ny])
  u = 0
  call say('solving; you can edit '//trim(path)//' meanwhile')

  step = 0
  do
    call reload_if_edited()
    call ndb_call(steer, step, step * dt, inout=u, result=go_on, &
                  stat=stat, errmsg=message)
    if (stat /= 0) then
      call go_back()
      cycle
    end if
    if (.not. go_on) exit
    call advance(u)
    step = step + 1
  end do

  print '(a, i0, a, f8.6)', 'after ', step, ' steps the mean temperature is ', sum(u) / size(u)
  call ndb_deallocate(u)
  call ndb_close(python)

contains

  ! The edges stay as the script has set them.
  pure subroutine advance(t)
    real(real64), intent(inout) :: t(:, :)
    t(2:nx-1, 2:ny-1) = (1 - 4 * ratio) * t(2:nx-1, 2:ny-1) + ratio * ( &
      t(:nx-2, 2:ny-1) + t(3:, 2:ny-1) + t(2:nx-1, :ny-2) + t(2:nx-1, 3:))
  end subroutine

  ! ndb_reload would replace the old version, which may yet be needed.
  subroutine load(loaded)
    type(ndb_function), intent(out) :: loaded
    type(ndb_script) :: script
    call ndb_load_script(python, path, script, stat=stat, errmsg=message)
    if (stat == 0) call ndb_get_function(script, 'steer', loaded, stat, message)
    call ndb_close(script)  ! The function keeps it loaded.
  end subroutine

  subroutine reload_if_edited()
    character(:), allocatable :: now
    type(ndb_function) :: edited
    now = contents(path)
    if (now == source .or. now == '') return  ! An editor may be saving it.
    source = now
    call load(edited)
    if (stat /= 0) then
      call say(trim(message)//new_line('a')//'going on with the old version')
      return
    end if
    call ndb_close(before)
    before = steer
    steer = edited
    has_before = .true.
    call say('reloaded the script')
  end subroutine

  subroutine go_back()
    if (.not. has_before) call give_up()
    call say(trim(message)//new_line('a')//'going on with the old version')
    call ndb_close(steer)
    steer = before
    before = ndb_function()
    has_before = .false.
  end subroutine

  subroutine give_up()
    write (error_unit, '(a)') trim(message)
    stop 1, quiet=.true.
  end subroutine

  subroutine say(text)
    character(*), intent(in) :: text
    print '(a)', text
    flush (output_unit)
  end subroutine

  ! The whole file, or nothing if it cannot be read.
  function contents(file) result(text)
    character(*), intent(in) :: file
    character(:), allocatable :: text
    integer :: unit, bytes, iostat
    text = ''
    open (newunit=unit, file=file, access='stream', action='read', status='old', iostat=iostat)
    if (iostat /= 0) return
    inquire (unit, size=bytes)
    text = repeat(' ', max(bytes, 0))
    read (unit, iostat=iostat) text
    if (iostat /= 0) text = ''
    close (unit)
  end function
end program
