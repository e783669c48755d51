"""producer x consumer x dtype x layout, and the manual's table of it."""

import gc

import ndbridge as nb
import numpy as np
import probe
import pytest
from frameworks import EVERY, FRAMEWORKS
from support import ROOT, assert_same, random_array, wait_until

LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "sliced": lambda x: x[:, ::2],
    "reversed": lambda x: x[::-1],
}
each = pytest.mark.parametrize


def values(name):
    array = random_array(nb.dtype(name), (4, 6))
    # Frameworks may rewrite a NaN's bits.
    with np.errstate(invalid="ignore"):
        array[array != array] = 1
    return array


def all_released(live):
    def check():
        nb.drain()
        return nb.stats().live == live or (gc.collect() and False)

    return wait_until(check)


@each("consumer", FRAMEWORKS, ids=lambda f: f.name)
@each("producer", FRAMEWORKS, ids=lambda f: f.name)
def test_exchange(producer, consumer):
    like = consumer.make(values("float32"))
    live = nb.stats().live
    for name in (n for n in producer.dtypes if n in consumer.dtypes):
        for layout in producer.gives:
            case = f"{name}, {layout}"
            expected = LAYOUTS[layout](values(name))
            source = LAYOUTS[layout](producer.make(values(name)))
            origin = producer.address(source)
            tensor = nb.as_tensor(source, copy=False)
            assert (tensor.dtype, tensor.data_ptr) == (name, origin), case
            # From C++, every layout arrives, by a copy if it must.
            results = [probe.like(like, source)]
            assert isinstance(results[0], type(like)), case
            if layout in consumer.takes:
                strict = consumer.name in ("JAX", "TensorFlow")
                tensor = nb.as_tensor(tensor, alignment=64 * strict)
                results.append(consumer.take(tensor))
                # These would not keep read-only memory from being written to.
                shared = consumer.address(results[1]) == tensor.data_ptr
                careless = strict or consumer.name == "torch"
                assert shared != (careless and tensor.readonly), case
            del source, tensor
            nb.drain()
            scribbles = [producer.make(np.zeros_like(values(name))) for _ in range(4)]
            while results:
                assert_same(consumer.values(results.pop()), expected)
            del scribbles
    assert all_released(live)


def table():
    lines = [
        "| Framework | Dtypes shared both ways, beside bool and the 8- to 64-bit "
        "integers and float16, 32 and 64 | Layouts that it takes |",
        "| --- | --- | --- |",
    ]
    usual = {"bool", *FRAMEWORKS[-1].dtypes}
    for f in FRAMEWORKS:
        extra = [name for name in f.dtypes if name not in usual]
        text = "all" if f.dtypes == EVERY else ", ".join(extra) or "none, and not bool"
        lines.append(f"| {f.name} | {text} | {', '.join(f.takes)} |")
    return "\n".join(lines)


def test_the_manuals_table_is_what_test_exchange_checks():
    assert table() in (ROOT / "docs/exchange.md").read_text(), table()
