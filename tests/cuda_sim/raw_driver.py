"""Calls the stand-in as a C program would, without the engine."""

import ctypes
import struct

import numpy as np

NOT_READY = 600


class DriverError(Exception):
    def __init__(self, name, code):
        super().__init__(f"{name} gave {code}")
        self.code = code


class RawDriver:
    def __init__(self, path):
        self._library = ctypes.CDLL(str(path))

    def code(self, name, *arguments):
        """The result of a call. Integers go as 64 bits, which suits narrower parameters too."""
        widened = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
        return getattr(self._library, name)(*widened)

    def call(self, name, *arguments):
        if code := self.code(name, *arguments):
            raise DriverError(name, code)

    def get(self, name, *arguments):
        """What a call writes through its first parameter."""
        result = ctypes.c_uint64()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value


class Gpu(RawDriver):
    """A device whose context is current, with a stream."""

    def __init__(self, path, ordinal=0):
        super().__init__(path)
        self.call("cuInit", 0)
        self.context = self.get("cuDevicePrimaryCtxRetain", ordinal)
        self.call("cuCtxPushCurrent_v2", self.context)
        self.stream = self.get("cuStreamCreate", 1)
        self.module = None

    def load(self, fatbin):
        self.module = self.get("cuModuleLoadData", fatbin)
        return self

    def allocate(self, size):
        return self.get("cuMemAlloc_v2", size)

    def pinned(self, count, dtype=np.float32):
        size = count * np.dtype(dtype).itemsize
        address = self.get("cuMemAllocHost_v2", size)
        return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)

    def upload(self, array):
        address = self.allocate(array.nbytes)
        self.call("cuMemcpyHtoD_v2", address, array.tobytes(), array.nbytes)
        return address

    def download(self, address, count, dtype=np.float32):
        array = np.empty(count, dtype)
        self.call("cuMemcpyDtoH_v2", array.ctypes.data, address, array.nbytes)
        return array

    def submit(self, kernel, parameter, grid=(1, 1, 1), block=(64, 1, 1)):
        function = self.get("cuModuleGetFunction", self.module, kernel.encode())
        parameters = (ctypes.c_char_p * 1)(parameter)
        self.call("cuLaunchKernel", function, *grid, *block, 0, self.stream, parameters, None)

    def wait(self):
        """Polls as the engine does, and gives the last answer."""
        for _ in range(10):
            if (code := self.code("cuStreamQuery", self.stream)) != NOT_READY:
                break
        return code

    def run(self, kernel, parameter, grid=(1, 1, 1), block=(64, 1, 1)):
        self.submit(kernel, parameter, grid, block)
        return self.wait()

    def add_node(self, graph, after, kernel, parameter):
        """Gives the result code and the node, which depends on `after` unless that is None."""
        buffer = ctypes.create_string_buffer(parameter)
        parameters = ctypes.c_void_p(ctypes.addressof(buffer))
        function = self.get("cuModuleGetFunction", self.module, kernel.encode())
        sizes = (1, 1, 1, 64, 1, 1, 0)
        launch = struct.pack("Q7I4Q", function, *sizes, ctypes.addressof(parameters), 0, 0, 0)
        node, before = ctypes.c_uint64(), ctypes.c_uint64(after or 0)
        arguments = (ctypes.byref(node), graph, ctypes.byref(before), int(bool(after)), launch)
        return self.code("cuGraphAddKernelNode_v2", *arguments), node.value

    def graph(self, launches):
        """An executable graph of (kernel, parameter) pairs, one after another."""
        graph, node = self.get("cuGraphCreate", 0), None
        for launch in launches:
            code, node = self.add_node(graph, node, *launch)
            assert code == 0
        executable = self.get("cuGraphInstantiateWithFlags", graph, 0)
        self.call("cuGraphDestroy", graph)
        return executable


def probe(out=0, source=0, number=0):
    """The parameter of every kernel in kernels/probes.cu."""
    return struct.pack("QQq", out, source, number)
