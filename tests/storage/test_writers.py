"""Processes that share a store."""

import multiprocessing
from contextlib import ExitStack, closing, suppress

from tests.support import writer
from tilewright.storage.store import Store


def test_eight_writers_start_on_an_empty_database_and_lose_nothing_though_one_is_killed(database_url):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([writer.__name__])
    start, processes, pipes = context.Barrier(8), [], []
    with ExitStack() as stack:
        for number in range(1, 9):
            # Each result is slower than the one before, and the first writer would never stop.
            times_us = range(number, 160 if number > 1 else 10**9, 8)
            ours, theirs = context.Pipe(duplex=False)
            processes.append(
                context.Process(target=writer.write, args=(database_url, times_us, start, theirs))
            )
            with theirs:
                processes[-1].start()
            stack.callback(processes[-1].kill)
            pipes.append(ours)
        acknowledged = {pipes[0].recv() for _ in range(5)}
        processes[0].kill()
        for process, pipe in zip(processes, pipes, strict=True):
            with suppress(EOFError):
                while True:
                    acknowledged.add(pipe.recv())
            process.join()
    assert [each.exitcode for each in processes] == [-9, *[0] * 7]
    with closing(Store(database_url)) as store:
        assert {each.time_us for each in store.record(writer.TASK).results} >= acknowledged
        assert store.best(writer.TASK).time_us == 1
