"""Senders that stop, end or meet strangers: `python sender_cases.py CASE fork`.

Every socket here is one that a case's own child has opened.
"""

import contextlib
import importlib
import io
import itertools
import multiprocessing
import os
import re
import signal
import socket
import struct
import sys
import tempfile
import threading
import time
from multiprocessing import util
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import systems
from ndbridge import _core
from sharing_cases import case, finish, main, raises, shared, start

NOBODY = 65534


class Sender:
    """A child that has sent a tensor of sevens, and then does as it is told."""

    def __init__(self):
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = start(self.serve, theirs)
        self.message = self.pipe.recv_bytes()
        # The offer ends with a SharedHandle and an offset.
        offer = self.ask(spent_offer)
        self.secret, lender = struct.unpack_from("16sQ", offer, len(offer) - 56)
        self.address = f"\0ndbridge-{lender:016x}".encode().ljust(108, b"\0")

    @staticmethod
    def serve(pipe):
        Sender.tensor = shared(3, 7)
        pipe.send(Sender.tensor)
        while request := pipe.recv():
            pipe.send(request[0](*request[1:]))

    def ask(self, *request):
        self.pipe.send(request)
        return self.pipe.recv()

    def end(self):
        self.pipe.send(None)
        finish(self.process)

    def stop(self):
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def connect(self):
        client = socket.socket(socket.AF_UNIX)
        client.settimeout(60)
        client.connect(self.address)
        return client

    def receive(self):
        assert ForkingPickler.loads(self.message).numpy().tolist() == [7] * 3


def spent_offer():
    offer = _core._offer(Sender.tensor)
    _core._claim(offer)
    return offer


def as_nobody(function, *arguments):
    os.setuid(NOBODY)
    function(*arguments)


def answer_to(client, secret):
    """The bytes, and how many descriptors came with them."""
    with contextlib.suppress(ConnectionError):
        client.sendall(secret)
        answer, descriptors, *_ = socket.recv_fds(client, 16, 1)
        return answer, len(descriptors)
    return b"", 0


@case
def idle_clients_delay_nobody():
    sender = Sender()
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(sender.connect()) for _ in range(100)]
        clients[-2].sendall(b"half")
        sender.receive()
        # The newest was neither waited for nor dropped.
        assert answer_to(clients[-1], sender.secret) == (bytes(4), 1)
    with sender.connect() as client:
        assert answer_to(client, bytes(16))[1] == 0
    sender.end()


def try_to_borrow(sender):
    with sender.connect() as idle, sender.connect() as client:
        assert answer_to(client, sender.secret) == (b"", 0)
        assert idle.recv(1) == b""
    raises(RuntimeError, "belongs to user 0", sender.receive)


@case
def another_user_gets_nothing():
    sender = Sender()
    finish(start(as_nobody, try_to_borrow, sender))
    sender.receive()
    sender.end()


def impersonate(address, pipe):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        pipe.send(None)
        with listener.accept()[0] as victim:
            pipe.send(victim.recv(100))


@case
def an_impostor_is_told_nothing():
    for has_successor in (True, False):
        sender = Sender()
        if has_successor:
            sender.end()
        else:
            sender.process.kill()
            sender.process.join()
        ours, theirs = multiprocessing.Pipe()
        impostor = start(as_nobody, impersonate, sender.address, theirs)
        ours.recv()
        if has_successor:
            sender.receive()
        else:
            raises(RuntimeError, f"belongs to user {NOBODY}", sender.receive)
        assert ours.recv() == b""
        finish(impostor)


@case
def a_sender_may_give_up_its_privileges():
    sender = Sender()
    sender.ask(os.setuid, NOBODY)
    raises(RuntimeError, f"belongs to user {NOBODY}", sender.receive)
    finish(start(as_nobody, sender.receive))
    sender.end()


def after_signals(count, action):
    """Runs `action` in the handler of one of many frequent signals."""
    ticks = itertools.count()
    signal.signal(signal.SIGALRM, lambda *_: next(ticks) == count and action())
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)


@case
def a_stopped_sender_is_awaited_until_ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sender = Sender()
    sender.stop()
    # This one goes to another thread, and so interrupts no wait.
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    raises(KeyboardInterrupt, "", sender.receive)
    after_signals(20, lambda: signal.raise_signal(signal.SIGINT))
    raises(KeyboardInterrupt, "", sender.receive)
    after_signals(20, lambda: os.kill(sender.process.pid, signal.SIGCONT))
    sender.receive()
    signal.alarm(0)
    sender.end()


@case
def a_sender_that_is_killed_while_awaited_is_an_error():
    sender = Sender()
    sender.stop()
    after_signals(20, sender.process.kill)
    raises(RuntimeError, "its sender has ended", sender.receive)
    signal.alarm(0)


def use_up_descriptors():
    systems.limit_descriptors(64)
    opened = []
    with contextlib.suppress(OSError):
        while True:
            opened.append(os.dup(2))
    return opened


@case
def a_sender_needs_no_free_descriptor():
    sender = Sender()
    sender.ask(use_up_descriptors)
    for _ in range(3):
        finish(start(sender.receive))
        sender.ask(use_up_descriptors)
    sender.end()


@case
def a_receiver_without_descriptors_says_so():
    sender = Sender()
    opened = use_up_descriptors()
    for _ in range(2):
        raises(MemoryError, "this process has no file descriptor", sender.receive)
        os.close(opened.pop())
    sender.receive()
    sender.end()


def replace_shared_file():
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"/proc/self/fd/{number}").startswith("/memfd:ndbridge"):
                os.dup2(2, number)


@case
def a_descriptor_that_was_used_again_is_not_lent():
    sender = Sender()
    sender.ask(replace_shared_file)
    raises(RuntimeError, "its sender has closed its file descriptor", sender.receive)
    sender.end()


def move_into(folder):
    os.chdir(folder)
    sys.path[:0] = ["", folder]
    os.environ |= {"PYTHONPATH": f"{os.pathsep}{folder}", "PYTHONUSERBASE": folder}


@case
def a_successor_runs_no_file_of_the_users():
    with tempfile.TemporaryDirectory() as folder:
        names = {*sys.stdlib_module_names, "sitecustomize", "numpy", "ndbridge"}
        code = f"open({os.path.join(folder, 'ran')!r}, 'w').close()"
        for name in names:
            Path(folder, f"{name}.py").write_text(code, "utf-8")
        sender = Sender()
        sender.ask(move_into, folder)
        sender.end()
        sender.receive()
        assert not Path(folder, "ran").exists()


def lose_the_module(errors):
    _core.__file__ += ".moved.so"
    sys.stderr = open(errors, "w", 1, "utf-8")  # noqa: SIM115


@case
def a_successor_that_fails_says_why():
    with tempfile.NamedTemporaryFile() as errors:
        sender = Sender()
        sender.ask(lose_the_module, errors.name)
        sender.end()
        assert re.search(b"(?s)has sent end with it.*moved.so", errors.read())
    raises(RuntimeError, "its sender has ended", sender.receive)


def interrupt_at_exit(priority):
    """As if the key were pressed while the queues are flushed, or after that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stderr = io.StringIO()
    if priority is None:
        time.sleep = lambda _: signal.raise_signal(signal.SIGINT)
    else:
        util.Finalize(None, signal.raise_signal, [signal.SIGINT], exitpriority=priority)


@case
def tensors_outlive_ctrl_c():
    os.setpgid(0, 0)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    senders = [Sender() for _ in range(3)]
    senders[1].ask(interrupt_at_exit, -5)
    senders[2].ask(interrupt_at_exit, None)
    for sender in senders:
        sender.pipe.send(None)
    for sender in senders:
        sender.process.join()
    for number in (signal.SIGINT, signal.SIGTERM):
        os.killpg(os.getpid(), number)
    for sender in senders:
        sender.receive()


if __name__ == "__main__":
    # Another user, or a process without descriptors, may be unable to load it.
    importlib.import_module("ndbridge._sharing")
    main()
