"""Calls into a C library whose functions return an error code."""

import ctypes


class DriverError(Exception):
    def __init__(self, function, code):
        super().__init__(f"{function} returned {code}")
        self.function = function
        self.code = code


def code_of(action, *arguments, **keywords):
    """The code of the first driver call that fails in `action`, or 0."""
    try:
        action(*arguments, **keywords)
    except DriverError as error:
        return error.code
    return 0


def as_argument(value):
    # In the 64-bit calling conventions every integer argument has a register or stack slot of its own,
    # so one width serves handles, sizes and ints alike.
    if isinstance(value, int):
        return ctypes.c_uint64(value)
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, ctypes.Structure):
        return ctypes.byref(value)
    return value


class Library:
    """`library.name(...)` calls the export of exactly that name, and raises DriverError if it fails.

    Integers, strings and None pass as C would expect; structures pass by reference.
    """

    def __init__(self, name):
        self.dll = ctypes.CDLL(str(name))

    def __getattr__(self, function):
        getattr(self.dll, function)
        return lambda *arguments: self.call(function, *arguments)

    def raw(self, function, *arguments):
        """Returns the code. `function` is an export's name, or an address."""
        if isinstance(function, str):
            target = getattr(self.dll, function)
        else:
            target = ctypes.CFUNCTYPE(ctypes.c_int)(function)
        return target(*map(as_argument, arguments))

    def call(self, function, *arguments):
        if code := self.raw(function, *arguments):
            raise DriverError(function, code)

    def get(self, function, *arguments, kind=ctypes.c_uint64):
        """Returns what the function writes through its first argument, or the one given as `...`."""
        result = kind()
        if not any(argument is ... for argument in arguments):
            arguments = (..., *arguments)
        self.call(function, *(ctypes.byref(result) if each is ... else each for each in arguments))
        return result if isinstance(result, ctypes.Structure | ctypes.Array) else result.value

    def address(self, function):
        return ctypes.cast(getattr(self.dll, function), ctypes.c_void_p).value


def structure(name, *groups):
    """A C structure from (type, "field field ...") groups."""
    fields = [(field, kind) for kind, names in groups for field in names.split()]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def as_dict(record):
    return {name: getattr(record, name) for name, _ in record._fields_}
