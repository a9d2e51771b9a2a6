"""Starts NVIDIA's runtime, and tells how that ended and which functions of the driver it found."""

import ctypes
import struct
from pathlib import Path

from serve import serve

LOAD, WRITABLE = 1, 2


class Place(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_size_t),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_size_t),
    )


def place_of(address):
    place = Place()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(place))
    return place


def variables(path, base):
    """The words of a loaded library's writable segments."""
    image = Path(path).read_bytes()
    table, size, count = struct.unpack_from("<32xQ14xHH", image)
    for at in range(table, table + size * count, size):
        kind, flags, start, length = struct.unpack_from("<II8xQ16xQ", image, at)
        if kind == LOAD and flags & WRITABLE:
            yield from (ctypes.c_size_t * (length // 8)).from_address(base + start)


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def start(path):
    """Returns the runtime's error."""
    return ctypes.CDLL(path).cudaFree(None)


def kept(path):
    """What the runtime's variables point to in other libraries, by their position among them."""
    base = place_of(address_of(ctypes.CDLL(path).cudaFree)).base
    places = {at: (word, place_of(word)) for at, word in enumerate(variables(path, base)) if word}
    return {
        at: {
            "address": address,
            "file": Path(place.file.decode()).name,
            "symbol": (place.symbol or b"").decode(),
        }
        for at, (address, place) in places.items()
        if place.base not in (0, base)
    }


def by_dlsym(symbols):
    driver = ctypes.CDLL("libcuda.so.1")
    return {symbol: address_of(driver[symbol]) for symbol in symbols}


serve(globals())
