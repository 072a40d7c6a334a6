import io
import json
import tracemalloc
import zipfile

import numpy as np

import fastrl
from fastrl._io.writing import save


def reloaded(value, folder, **given):
    save(value, folder / "saved")
    return fastrl.load(folder / "saved", **given)


def unpacked(path):
    """A file's header and arrays, as the standard library and NumPy read them."""
    with np.load(path, allow_pickle=False) as archive:
        arrays = {f"{name}.npy": archive[name] for name in archive if name != "fastrl.json"}
        return json.loads(archive["fastrl.json"]), arrays


def pack(path, header, arrays, compression=zipfile.ZIP_STORED):
    """A file with good checksums, whatever it holds."""
    path.unlink(missing_ok=True)  # overwriting would wait for the disk
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("fastrl.json", json.dumps(header))
        for name, array in arrays.items():
            np.save(stream := io.BytesIO(), array)
            archive.writestr(name, stream.getvalue())
    return path


def edited(source, target, **fields):
    """A copy of a file with other fields. A function gets the old array, and gives the new."""
    header, arrays = unpacked(source)
    for name, value in fields.items():
        if callable(value):
            array = arrays[f"{name}.npy"] = np.asarray(value(arrays[f"{name}.npy"]))
            value = {"$array": f"{name}.npy", "dtype": array.dtype.str, "shape": array.shape}
        header["content"][name] = value
    return pack(target, header, arrays)


def with_entry(position, value):
    def change(array):
        array[position] = value
        return array

    return change


def contents(path):
    header, arrays = unpacked(path)
    return header, {name: (x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()}


def peak_of(function):
    """A function's result, and the most memory that it held."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
