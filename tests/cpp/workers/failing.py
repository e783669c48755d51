"""A worker that tampers with its channel. It runs as `sitecustomize`, on Linux."""

import array
import ctypes
import mmap
import os
import random
import socket
import threading
import time

# It looks at what the host has sent before the worker's program does.
channel = socket.socket(fileno=os.dup(0))
numbers = array.array("i", channel.recvmsg(1, 100, socket.MSG_PEEK)[1][0][2])
side, alarm, file = numbers
memory = mmap.mmap(file, 0)
for number in numbers:
    os.set_inheritable(number, False)


def reply_with(count_at, ring_at, junk, extra, then_exit):
    """Sends bytes of its own, and claims `extra` more."""
    count = ctypes.c_uint64.from_buffer(memory, count_at)
    memory.seek(ring_at + count.value)
    memory.write(junk.tobytes())
    count.value += junk.nbytes + extra
    channel.send(b"w")
    os._exit(0) if then_exit else time.sleep(1000)


def overwrite(byte):
    if byte == 0:
        memory.madvise(mmap.MADV_REMOVE)
    else:
        memory[:] = bytes([byte]) * len(memory)
    return byte


def truncate():
    os.ftruncate(file, 0)


def write_to_sockets():
    return channel.send(bytes(1000)) + os.write(alarm, bytes(1000))


def keep_scribbling(places, seed):
    chance = random.Random(seed)

    def scribble():
        while True:
            place = chance.choice([*places, chance.randrange(len(memory))])
            memory[place] = chance.randrange(256)
            time.sleep(0.0005)

    threading.Thread(target=scribble, daemon=True).start()


def inheritable():
    """The descriptors of the channels that a child's program would get."""
    files = {os.fstat(number).st_ino for number in [channel.fileno(), *numbers]}
    paths = {number: f"/proc/self/fd/{number}" for number in range(100)}
    return [
        number
        for number, path in paths.items()
        if os.path.exists(path)
        and os.stat(path).st_ino in files
        and os.get_inheritable(number)
    ]
