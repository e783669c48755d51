"""Lists, strings and columns of lists, against the libraries' own conversions."""

import harness
import ndbridge as nb
import numpy as np
import pyarrow as pa

COUNT = 100_000


def measure() -> list[harness.Row]:
    rng = np.random.default_rng(0)
    floats = rng.random(COUNT)
    words = [f"word {n}" for n in rng.integers(10**9, size=COUNT)]
    mixed = [word * (1 + n % 8) + "é" * (n % 4 == 0) for n, word in enumerate(words)]
    matrix = rng.random((COUNT // 10, 128), np.float32)
    column = pa.array(list(matrix))
    numpy, arrow = {"`np.asarray`": np.asarray}, {"`pa.array`": pa.array}
    stack = {"`np.stack`": lambda rows: np.stack(rows.to_numpy(zero_copy_only=False))}
    cases = [
        ("A list of 3 floats", [0.5, 1.5, 2.5], numpy, 2, 1000),
        ("A list of 100,000 floats", floats.tolist(), numpy, 2, 1),
        ("The same in lists of 4", floats.reshape(-1, 4).tolist(), numpy, 2, 1),
        ("A list of 100,000 integers", list(range(COUNT)), numpy, 2, 1),
        ("A list of 64 arrays of 512 bytes", list(matrix[:64]), numpy, 1, 100),
        ("The same of 80 KB", list(matrix.reshape(64, -1)), numpy, 1, 1),
        ("A list of 100,000 short strings", words, arrow, 1, 1),
        ("The same in an array of objects", np.array(words, object), arrow, 1, 1),
        ("Longer strings, some not ASCII", mixed, arrow, 1, 1),
        ("An Arrow column of 10,000 lists of 128", column, stack, None, 1),
    ]
    return [
        harness.row(
            title,
            harness.per_call(nb.as_tensor, values, number=number),
            {
                name: harness.per_call(rival, values, number=number)
                for name, rival in rivals.items()
            },
            target,
            rounds=100,
        )
        for title, values, rivals, target, number in cases
    ]
