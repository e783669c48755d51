"""Prints the manual's dtype table, from the library's own."""

import ndbridge as nb

COLUMNS = {
    "numpy": "NumPy",
    "dlpack": "DLPack code",
    "buffer": "Buffer",
    "tensorflow": "TensorFlow",
    "onnx": "ONNX",
    "safetensors": "safetensors",
}


def table() -> str:
    lines = [["Name", "Bits", *COLUMNS.values()], ["---"] * (2 + len(COLUMNS))]
    for dtype in nb.dtypes():
        row = dtype._row()
        if str(row["numpy"]).endswith("longdouble"):  # It has a table of its own.
            continue
        if row["dlpack"] in (0, 1) and dtype.bits == 64:
            row["buffer"] = ("l or q", "L or Q")[row["dlpack"]]
        cells = ["" if row[key] in (None, -1) else str(row[key]) for key in COLUMNS]
        lines.append([dtype.name, str(dtype.bits), *cells])
    return "".join("| " + " | ".join(line) + " |\n" for line in lines)


if __name__ == "__main__":
    print(table(), end="")
