"""The main thread waits for `needed`, which runs elsewhere, and never for `needless`. The argument says how."""

import asyncio
import hashlib
import inspect
import multiprocessing
import os
import queue
import socket
import sys
import threading
import time

BLOCK, TURNS = bytes(8 << 20), 6


def needed():
    # Hashing lets go of the GIL.
    for _ in range(4):
        hashlib.md5(BLOCK)


def needless():
    hashlib.md5(BLOCK[: 4 << 20])


def receive(take):
    take()


def hand_over(start, give, take):
    def work():
        for _ in range(TURNS):
            needed()
            give()

    worker = start(target=work)
    worker.start()
    for _ in range(TURNS):
        needless()
        receive(take)
    worker.join()


def watch(stop):
    while not stop:
        time.sleep(0.05)


def together(work):
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def hold(lock=threading.Lock()):  # noqa: B008
    for _ in range(10):
        with lock:
            time.sleep(0.01)


def count():
    for _ in range(3_000_000): pass  # fmt: skip  # noqa: E701


how, fork = sys.argv[1], multiprocessing.get_context("fork")
if how == "child":
    for _ in range(TURNS):
        child = fork.Process(target=needed)
        child.start()
        needless()
        receive(child.join)
elif how in ("pipe", "socket"):
    reader, writer = os.pipe() if how == "pipe" else [end.detach() for end in socket.socketpair()]
    hand_over(fork.Process, lambda: os.write(writer, b"x"), lambda: os.read(reader, 1))
elif how.endswith("queue"):
    start, items = (fork.Process, fork.Queue()) if how == "process_queue" else (threading.Thread, queue.Queue())
    hand_over(start, lambda: items.put(1), lambda: items.get(timeout=60))
elif how == "asyncio":
    loop = asyncio.new_event_loop()
    for _ in range(TURNS):
        receive(lambda: loop.run_until_complete(asyncio.to_thread(needed)))
elif how == "monitor":
    stop = []
    monitor = threading.Thread(target=watch, args=[stop])
    monitor.start()
    until = time.monotonic() + 0.4
    while time.monotonic() < until:
        needed()
    stop.append(True)
    receive(monitor.join)
else:
    work, offset = (hold, 2) if how == "lock" else (count, 1)
    together(work)
    print(f"line={inspect.getsourcelines(work)[1] + offset}")
