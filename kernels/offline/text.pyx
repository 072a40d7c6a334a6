# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""Number the distinct texts of a long column.

pandas hashes each cell's bytes anew. This uses the hash that a str keeps, compares addresses first,
and asks for the cells' memory ahead of time.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define prefetch(address) __builtin_prefetch(address)
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const void *address)
    bint PyUnicode_CheckExact(PyObject *)
    Py_hash_t PyObject_Hash(PyObject *) except -1
    int PyUnicode_Compare(PyObject *, PyObject *) except -2

cimport numpy as cnp

cnp.import_array()

cdef enum:
    BLOCK = 64  # cells, whose reads from memory overlap

cdef struct Slot:
    Py_hash_t hash
    PyObject *text  # NULL if the slot is free
    int64_t code


cdef Slot *grown(Slot *old, size_t old_size, size_t size) except NULL:
    cdef Slot *slots = <Slot *>PyMem_Calloc(size, sizeof(Slot))
    cdef size_t k, place
    if slots == NULL:
        raise MemoryError
    for k in range(old_size):
        if old[k].text != NULL:
            place = old[k].hash & (size - 1)
            while slots[place].text != NULL:
                place = (place + 1) & (size - 1)
            slots[place] = old[k]
    PyMem_Free(old)
    return slots


def factorize(cnp.ndarray column, int64_t[::1] codes):
    """Return the distinct texts in the order of their first rows, and write each row's place.

    `column` is a contiguous array of objects, as long as `codes`. A cell that is no str gets −1.
    """
    cdef PyObject **cells = <PyObject **>cnp.PyArray_DATA(column)
    cdef Py_ssize_t n = codes.shape[0], block, row, stop
    cdef Py_hash_t hashes[BLOCK]
    cdef Py_hash_t wanted
    cdef size_t place, size = 1024
    cdef Slot *slots = grown(NULL, 0, size)
    cdef Slot *slot
    cdef list distinct = []
    try:
        for block in range(0, n, BLOCK):
            stop = min(block + BLOCK, n)
            if 2 * <size_t>(len(distinct) + BLOCK) > size:
                slots = grown(slots, size, 4 * size)
                size *= 4
            for row in range(block, stop):
                prefetch(cells[min(row + BLOCK, n - 1)])
                wanted = PyObject_Hash(cells[row]) if PyUnicode_CheckExact(cells[row]) else -1
                hashes[row - block] = wanted
                prefetch(&slots[wanted & (size - 1)])
            for row in range(block, stop):
                prefetch(slots[hashes[row - block] & (size - 1)].text)
            for row in range(block, stop):
                wanted = hashes[row - block]
                if wanted == -1:
                    codes[row] = -1
                    continue
                place = wanted & (size - 1)
                slot = &slots[place]
                while slot.text != cells[row]:
                    if slot.text == NULL:
                        slot[0] = Slot(wanted, cells[row], len(distinct))
                        distinct.append(<object>cells[row])
                    elif slot.hash == wanted and PyUnicode_Compare(slot.text, cells[row]) == 0:
                        slot.text = cells[row]  # The next rows mostly share this object.
                    else:
                        place = (place + 1) & (size - 1)
                        slot = &slots[place]
                codes[row] = slot.code
    finally:
        PyMem_Free(slots)
    return distinct
