"""DLPack's stream rules, on a double of the CUDA driver. It runs queued work only when something waits."""

import os

from conftest import python

PRELUDE = """
        import ctypes, os
        cuda = ctypes.CDLL(os.environ["OPDOCK_CUDA_LIBRARY"])
        add, x = opdock.op("base::add"), opdock.copy(np.ones(4, "f4"), "cuda:0")
        context = ctypes.c_void_p()
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 70), cuda.cuCtxSetCurrent(context)
        def new_stream():
            stream = ctypes.c_void_p()
            assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
            return stream.value
        def read(tensor, asked, stream):
            capsule, get = tensor.__dlpack__(stream=asked), ctypes.pythonapi.PyCapsule_GetPointer
            get.restype = ctypes.POINTER(ctypes.c_void_p)
            data, host = get(ctypes.py_object(capsule), b"dltensor")[0], np.zeros(4, "f4")
            to, stream = ctypes.c_void_p(host.ctypes.data), ctypes.c_void_p(stream)
            cuda.cuMemcpyDtoHAsync_v2(to, ctypes.c_void_p(data), ctypes.c_size_t(16), stream)
            cuda.cuStreamSynchronize(stream)
            return host[0]
        class Producer:
            def __init__(self, tensor):
                self.tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__
            def __dlpack__(self, *, stream, max_version):
                self.stream = stream
                return self.tensor.__dlpack__(stream=stream, max_version=max_version)
"""


def on_the_double(script):
    return python(PRELUDE + script, OPDOCK_CUDA_LIBRARY=os.environ["OPDOCK_TEST_CUDA_DOUBLE"])


def test_a_consumer_waits_for_a_result_unless_it_says_not_to():
    script = """
        ours, theirs = new_stream(), new_stream()
        y = add(x, x, stream=ours)
        print(y.device, read(y, -1, theirs) == 2, read(y, theirs, theirs))
        print(read(add(y, add(y, x, stream=ours), stream=theirs), None, None))
    """
    assert on_the_double(script).split() == ["cuda:0", "False", "2.0", "5.0"]


def test_a_producer_is_told_the_stream_and_its_tensor_is_finished_with():
    script = """
        ours, theirs, a, out = new_stream(), new_stream(), Producer(x), Producer(add(x, x))
        add(a, a, stream=ours)
        print(a.stream == ours)
        add(a, add(a, a), out=out)
        print(a.stream, read(out.tensor, -1, theirs), np.asarray(opdock.copy(out, "cpu"))[0])
        try:
            add(x, np.ones(4, "f4"))
        except opdock.ArgumentError as error:
            print("cpu" in str(error))
    """
    assert on_the_double(script).split() == ["True", "1", "3.0", "3.0", "True"]
