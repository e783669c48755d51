"""Shared tensors between processes: `python sharing_cases.py CASE START_METHOD`."""

import ctypes
import multiprocessing
import os
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler

import ndbridge as nb
import numpy as np
import systems

CASES = {}
MIB = 1 << 20


def case(function):
    CASES[function.__name__] = function
    return function


def shared(length, value=0):
    return nb.as_tensor(np.full(length, value, "i4"), shared=True)


def start(target, *arguments):
    process = multiprocessing.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def finish(process):
    process.join()
    assert process.exitcode == 0, process.exitcode


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def raises(kind, text, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except kind as error:
        message = str(error)
    else:
        message = "nothing was raised"
    assert text in message, message


def add_one(x):
    np.asarray(x)[...] += 1
    return x


@case
def writes_are_seen_by_every_route():
    tensor, array = shared(10), nb.empty((2, 3), "f8", shared=True)
    array[:] = 0
    finish(start(add_one, tensor[::-2]))
    finish(start(add_one, array[:, 1:].T.view(np.recarray)))
    assert tensor.numpy().tolist() == [0, 1] * 5
    assert array.tolist() == [[0, 1, 1]] * 2
    with ProcessPoolExecutor(1) as pool:
        back = pool.submit(add_one, tensor[2:4]).result()
        assert back.data_ptr == tensor[2:].data_ptr
        assert pool.submit(add_one, np.zeros(1)).result() == 1
        assert pool.submit(add_one, nb.as_tensor(np.zeros(1))).result().numpy() == 1
        made = pool.submit(shared, 4, 7).result()
    with multiprocessing.Pool(2) as pool:
        pool.map(add_one, [made[:2], made[2:]])
    assert tensor.numpy()[:5].tolist() == [0, 1, 1, 2, 0]
    assert made.numpy().tolist() == [8] * 4


def put_and_end(queue):
    queue.put([shared(3, 5), shared(MIB, 6)])


@case
def a_sender_may_end_first():
    queue = multiprocessing.Queue()
    child = start(put_and_end, queue)
    first = queue.get()
    finish(child)
    finish(start(put_and_end, queue))
    for small, large in (first, queue.get()):
        assert (small.numpy().sum(), large.numpy().sum()) == (15, 6 * MIB)
    finish(start(add_one, small))
    assert small.numpy().sum() == 18


def send_and_die(pipe):
    pipe.send(shared(3))
    os._exit(0)


@case
def a_killed_senders_tensor_is_an_error():
    ours, theirs = multiprocessing.Pipe()
    finish(start(send_and_die, theirs))
    raises(RuntimeError, "sender has ended", ours.recv)


def check_later(pipe, tensor):
    pipe.send(None)
    pipe.recv()
    assert tensor.numpy().tolist() == [1] * 100


@case
def a_holder_keeps_what_its_creator_has_dropped():
    ours, theirs = multiprocessing.Pipe()
    child = start(check_later, theirs, shared(100, 1))
    ours.recv()
    others = [shared(100, 2) for _ in range(10)]
    nb.drain()
    others += [shared(100, 2) for _ in range(10)]
    ours.send(None)
    finish(child)


@case
def a_message_keeps_what_its_sender_has_dropped():
    message = ForkingPickler.dumps(shared(100, 1))
    nb.drain()
    other = shared(100, 2)
    assert ForkingPickler.loads(message).numpy().sum() == other.numpy().sum() / 2


def produce(pipe, count):
    for value in range(count):
        pipe.send(shared(1 + value % 3000, value))
    everything = pipe.recv()
    pipe.send([int(add_one(tensor).numpy()[-1]) for tensor in everything])


@case
def ten_thousand_take_few_descriptors():
    systems.limit_descriptors(64)
    ours, theirs = multiprocessing.Pipe()
    child = start(produce, theirs, 10_000)
    tensors = [ours.recv() for _ in range(10_000)]
    tensors += [shared(16, value) for value in range(10_000, 20_000)]
    ours.send(tensors)
    assert ours.recv() == list(range(1, 20_001))
    assert [int(tensor.numpy()[0]) for tensor in tensors] == list(range(1, 20_001))
    finish(child)


def hold(pipe):
    held = pipe.recv()
    pipe.send(len(held))
    time.sleep(1000)


def holders(count, tensor):
    children = []
    for _ in range(count):
        ours, theirs = multiprocessing.Pipe()
        children.append(start(hold, theirs))
        ours.send(tensor)
        ours.recv()
    return children


def kill_all(children):
    for child in children:
        child.kill()
        child.join()


@case
def a_killed_holders_memory_comes_back():
    neighbour = shared(1)
    children = holders(2, shared(MIB))
    nb.drain()
    assert systems.shared_bytes() >= 4 * MIB
    kill_all(children)
    eventually(lambda: systems.shared_bytes() < MIB, seconds=3)
    del neighbour
    eventually(lambda: systems.shared_bytes() == 0)


@case
def memory_comes_back_from_more_holders_than_a_record_names():
    kill_all(holders(24, shared(MIB)))
    eventually(lambda: systems.shared_bytes() == 0)


@case
def memory_comes_back_after_its_creator_has_ended():
    with ProcessPoolExecutor(1) as pool:
        small, large = pool.map(shared, [1, MIB])
    del large
    eventually(lambda: systems.shared_bytes() < MIB)
    assert small.shared


@case
def memory_comes_back_before_a_killed_holder_is_joined():
    neighbour = shared(1)
    [child] = holders(1, shared(MIB))
    child.kill()
    eventually(lambda: systems.shared_bytes() < MIB)
    assert os.path.exists(f"/proc/{child.pid}")
    assert neighbour.shared


def end_first_thread(pipe):
    def report():
        eventually(lambda: systems.has_ended(os.getpid()))
        pipe.send(None)
        pipe.recv()
        pipe.send(int(held.numpy().sum()))
        os._exit(0)

    held = pipe.recv()
    threading.Thread(target=report).start()
    ctypes.CDLL(None).pthread_exit(None)


@case
def a_holder_whose_first_thread_has_ended_still_holds():
    ours, theirs = multiprocessing.Pipe()
    start(end_first_thread, theirs)
    ours.send(shared(MIB, 1))
    ours.recv()
    nb.drain()
    ours.send(None)
    assert ours.recv() == MIB


@case
def a_message_that_cannot_be_pickled_keeps_nothing():
    parts = [shared(MIB), shared(MIB).numpy(), threading.Lock()]
    raises(TypeError, "cannot pickle", ForkingPickler.dumps, parts)
    del parts
    nb.drain()
    assert systems.shared_bytes() == 0


def send_the_least(pipe):
    held = [shared(1), shared(2 * MIB)]
    pipe.send(held[0])
    time.sleep(1000)


@case
def a_dead_creators_own_memory_comes_back():
    ours, theirs = multiprocessing.Pipe()
    child = start(send_the_least, theirs)
    small = ours.recv()
    assert systems.shared_bytes() >= 8 * MIB
    kill_all([child])
    eventually(lambda: systems.shared_bytes() < MIB)
    assert small.numpy() == 0


@case
def descriptors_may_be_closed_and_used_again():
    os.close(0)
    tensor = shared(MIB, 1)
    raises(OSError, "Bad file", os.write, 0, bytes(4096))
    os.closerange(3, 100)
    with tempfile.TemporaryFile() as first, tempfile.TemporaryFile() as file:
        assert (first.fileno(), file.fileno()) == (0, 3)
        file.write(b"x" * 9 * MIB)
        file.seek(0)
        raises(MemoryError, "has closed", ForkingPickler.dumps, tensor)
        del tensor
        nb.drain()
        assert file.read() == b"x" * 9 * MIB


def hold_and_report(pipe):
    tensor = pipe.recv()
    print(os.getpid(), flush=True)
    time.sleep(1000 + len(tensor))


@case
def waits_to_be_killed():
    ours, theirs = multiprocessing.Pipe()
    child = start(hold_and_report, theirs)
    ours.send(shared(16 * MIB))
    child.join()


@case
def too_little_is_an_error():
    import resource

    raises(MemoryError, "shared memory", nb.empty, 1 << 44, "u1", shared=True)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 * MIB, 8 * MIB))
    raises(MemoryError, "too large", shared, 4 * MIB)
    kept = [shared(MIB // 2, 1)]
    systems.limit_descriptors(16)
    raises(
        MemoryError, "open files", kept.extend, (shared(MIB // 2) for _ in range(16))
    )
    assert sum(tensor.numpy().sum() for tensor in kept) == MIB // 2


def main():
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    multiprocessing.set_start_method(sys.argv[2])
    CASES[sys.argv[1]]()
    print("ok")


if __name__ == "__main__":
    main()
