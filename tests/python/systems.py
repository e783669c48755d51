"""What the tests need from an operating system, and what each one lacks."""

import contextlib
import ctypes
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

WINDOWS = sys.platform == "win32"
# `./dev test --ports` sets this. See tools/ports/ports.sh.
PORT = os.environ.get("NDBRIDGE_PORT", "")
# With its folder, since some tests empty PATH.
QEMU = shutil.which("qemu-aarch64-static") or "qemu-aarch64-static"
EMULATOR = [QEMU] if PORT.startswith("linux-aarch64") else []
DRIVER = "nvcuda.dll" if WINDOWS else "libcuda.so.1"
SLEEPER = [sys.executable, "-S", "-c", "import time; time.sleep(1000)"]

LACKING = {}
if WINDOWS:
    LACKING["fork"] = "Windows has no fork"
    LACKING["signal masks"] = "Windows has no signal masks"
    LACKING["global symbols"] = "Windows has no RTLD_GLOBAL"
if WINDOWS or EMULATOR:
    LACKING["resource limits"] = "Windows and QEMU have no setrlimit for these"
if sys.platform != "linux" or PORT == "macos-parts":
    LACKING["shared bytes"] = "only Linux gives back a part of its shared memory"
if EMULATOR:
    LACKING["exact memory"] = "QEMU's own memory counts towards the peak"
    LACKING["freed pages"] = "QEMU ignores MADV_REMOVE"
    LACKING["quick starts"] = "under QEMU, workers are killed before they can answer"
    LACKING["moved Python"] = "a copy of Python cannot start itself under QEMU"
if sys.platform != "linux":
    LACKING["memory limit"] = "only Linux limits a process's addresses"
if sys.platform == "darwin" or PORT == "macos-parts":
    LACKING["thread settings"] = "macOS has no affinity, and no nice value for a thread"
    LACKING["thread list"] = "macOS has no /proc/self/task"

if sys.platform != "linux" or PORT == "macos-parts":
    LACKING["socket names"] = "only Linux has local sockets without a file"
if WINDOWS:
    LACKING["process signals"] = "Windows has no SIGSTOP, and no signals for a group"
if WINDOWS or os.geteuid() != 0:
    LACKING["second user"] = "only root can start a process as another user"

if WINDOWS:
    import _winapi
    from ctypes import wintypes

    kernel = ctypes.WinDLL("kernelbase")
    kernel32 = ctypes.WinDLL("kernel32")
if PORT == "windows-x64":
    vars(_winapi).pop("CopyFile2", None)  # Wine aborts in it; shutil can do without.


def threads():
    """The numbers of this process's threads."""
    if not WINDOWS:
        return [int(name) for name in os.listdir("/proc/self/task")]
    snapshot = kernel32.CreateToolhelp32Snapshot(4, 0)
    entry = (wintypes.DWORD * 7)(28)  # THREADENTRY32.
    found = []
    more = kernel32.Thread32First(snapshot, entry)
    while more:
        if entry[3] == os.getpid():
            found.append(entry[2])
        more = kernel32.Thread32Next(snapshot, entry)
    kernel.CloseHandle(snapshot)
    return found


def ask_thread(thread, function, *arguments):
    handle = kernel.OpenThread(0x800, False, thread)  # Only for queries.
    if not handle:
        raise ProcessLookupError(thread)
    result = function(handle, *arguments)
    kernel.CloseHandle(handle)
    return result


def thread_name(thread):
    if not WINDOWS:
        return Path(f"/proc/self/task/{thread}/comm").read_text("utf-8").strip()
    name = ctypes.c_wchar_p()
    ask_thread(thread, kernel.GetThreadDescription, ctypes.byref(name))
    return name.value


def count_threads_named(name):
    return [thread_name(thread) for thread in threads()].count(name)


def thread_settings(thread):
    if WINDOWS:
        return ask_thread(thread, kernel.GetThreadPriority)
    return (
        os.sched_getaffinity(thread),
        os.sched_getscheduler(thread),
        os.getpriority(os.PRIO_PROCESS, thread),
    )


def lower_this_thread():
    if WINDOWS:
        assert kernel.SetThreadPriority(ctypes.c_void_p(-2), -15)
        return
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.setpriority(os.PRIO_PROCESS, 0, 19)
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def peak_memory():
    """In bytes."""
    if WINDOWS:
        counters = (ctypes.c_size_t * 9)(72)  # PROCESS_MEMORY_COUNTERS.
        assert kernel.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, 72)
        return counters[1]
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = Path("/proc/self/status").read_text("utf-8")
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def limit_memory(spare):
    """From outside, because QEMU ignores a process's own request."""
    pages = int(Path("/proc/self/statm").read_text("utf-8").split()[0])
    limit = pages * os.sysconf("SC_PAGESIZE") + spare
    subprocess.run(["prlimit", f"--pid={os.getpid()}", f"--as={limit}"], check=True)


def limit_descriptors(count):
    """Windows has no such limit."""
    if not WINDOWS:
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def shared_files(process="self"):
    """The stat of each of ndbridge's shared files that a process has open."""
    found = []
    for path in Path(f"/proc/{process}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(path).startswith("/memfd:ndbridge"):
                found.append(path.stat())
    return found


def shared_bytes():
    return sum(512 * file.st_blocks for file in shared_files())


def has_ended(process):
    """It is true of a zombie too, which the first process may never reap."""
    if WINDOWS:
        handle = kernel.OpenProcess(0x100000, False, process)  # Only to wait for.
        ended = not handle or kernel.WaitForSingleObject(handle, 0) == 0
        kernel.CloseHandle(handle)
        return ended
    try:
        return (
            Path(f"/proc/{process}/stat").read_text("utf-8").rpartition(") ")[2][0]
            == "Z"
        )
    except (FileNotFoundError, ProcessLookupError):
        return True


def driver_is_loaded():
    if WINDOWS:
        return kernel.GetModuleHandleW(DRIVER) != 0
    return "libcuda" in Path("/proc/self/maps").read_text("utf-8")


# Where the CUDA double is named. On Windows, its folder has a sitecustomize.py.
DRIVER_PATH = "PYTHONPATH" if WINDOWS else "LD_LIBRARY_PATH"


def with_driver_from(folder):
    """The environment for a Python that loads the driver in `folder`."""
    folders = [str(folder), *filter(None, [os.environ.get(DRIVER_PATH)])]
    return os.environ | {DRIVER_PATH: os.pathsep.join(folders)}


def run_compiler(command, folder):
    """Under Wine it is a Linux program, which can be started but not awaited."""
    if PORT != "windows-x64":
        subprocess.run(command, check=True, timeout=120)
        return

    def outside(text):
        text = str(text).replace("\\", "/").replace("Z:/", "/")
        return text.replace("C:/", os.environ["NDBRIDGE_DRIVE_C"] + "/")

    script, log, code = (folder / name for name in ("build.sh", "log", "code"))
    code.unlink(missing_ok=True)
    line = shlex.join(map(outside, command))
    script.write_bytes(
        f"cd {shlex.quote(outside(folder))}; PATH=/usr/bin:/bin TMPDIR=/tmp {line} "
        ">log 2>&1; echo $? >ended; mv ended code".encode()
    )
    shell = subprocess.list2cmdline(["Z:/bin/sh", outside(script)])
    _winapi.CreateProcess(
        None, shell, None, None, False, 0, None, None, subprocess.STARTUPINFO()
    )
    deadline = time.monotonic() + 120
    while not code.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert code.read_text("utf-8") == "0\n", log.read_text("utf-8")
