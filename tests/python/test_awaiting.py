"""`await tensor`, while a runtime is still computing the elements."""

import asyncio
import threading

import callback_linked
import callback_probe
import ndbridge as nb
import numpy as np
import probe
import pytest
import systems
from support import need, wait_until


@pytest.fixture(params=[callback_probe, callback_linked])
def m(request):
    return request.param


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 60))


async def start(tensors):
    tasks = [asyncio.ensure_future(tensor) for tensor in tensors]
    await asyncio.sleep(0.01)
    assert not any(task.done() for task in tasks)
    return tasks


def test_a_defined_tensor_is_its_own_result():
    async def main():
        tensor = nb.as_tensor(np.ones(3))
        assert await tensor is tensor

    run(main())


def test_a_thousand_tensors_need_no_thread(m):
    need("thread list")

    async def main():
        threads = len(systems.threads())
        tasks = await start(m.promised(key)[None] for key in range(1000))
        assert len(systems.threads()) <= threads + 1  # The reaper may have started.
        for key in reversed(range(1000)):
            m.finish(key)
            assert (await tasks[key]).numpy() == [key]

    live = nb.stats().live
    run(main())
    assert wait_until(lambda: nb.drain() == 0 and nb.stats().live <= live)


def test_an_error_reaches_everyone_who_waits(m):
    async def main():
        tensor = m.promised(1)
        tasks = await start([tensor, tensor])
        m.finish(1, False)
        for waiter in [*tasks, tensor]:
            with pytest.raises(ValueError, match="the kernel failed"):
                await waiter

    run(main())


def test_a_wait_can_be_given_up(m):
    async def give_up(tensor):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(tensor, 0.01)

    async def and_finish(tensor):
        await give_up(tensor)
        m.finish(5)
        assert float(await tensor) == 5

    tensor = m.promised(5)
    run(give_up(tensor))  # Its loop is closed by the time of the notice.
    run(and_finish(tensor))


def test_events_that_cannot_notify_share_a_few_threads():
    need("thread list")
    done = threading.Event()

    async def main():
        tasks = await start(probe.pending(np.full(1, n), done.wait) for n in range(50))
        # The probe's event starts one more thread, which may inherit the name.
        assert 1 <= systems.count_threads_named("ndbridge-pool") <= 2 * 8
        done.set()
        assert [t.numpy()[0] for t in await asyncio.gather(*tasks)] == list(range(50))

    try:
        run(main())
    finally:
        done.set()
