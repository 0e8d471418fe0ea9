"""A stand-in for NVIDIA's driver library, behind the real `cuda.bindings`.

A few lines of C make a libcuda.so.1 that hands each entry point to a method here, so arguments
arrive as the bindings marshal them. The methods enforce the driver's rules: a current context,
memory and kernels that belong to it, and no result before its stream is synchronised. A launch
runs the kernel's own device function, compiled for the host, once for each thread of the grid.
"""

import ctypes
import itertools
import re
import subprocess
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_void_p

import llvmlite.binding as llvm
import numpy as np

from jaxpend.kernel import cpu, frame

SHIM = """
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    *found = resolve(name);
    if (status) *status = !*found;
    return 0;
}
"""
OUT_OF_MEMORY, UNKNOWN = 2, 999
GUARD, JUNK = 64, 0xAB
INT, HANDLE, SIZE = POINTER(c_int), POINTER(c_void_p), POINTER(c_size_t)
SIGNATURES = {
    "cuDriverGetVersion": [INT],
    "cuInit": [c_uint],
    "cuDeviceGetCount": [INT],
    "cuDeviceGet": [INT, c_int],
    "cuDeviceGetName": [c_void_p, c_int, c_int],
    "cuDeviceGetAttribute": [INT, c_int, c_int],
    "cuDeviceTotalMem": [SIZE, c_int],
    "cuDevicePrimaryCtxRetain": [HANDLE, c_int],
    "cuCtxPushCurrent": [c_void_p],
    "cuCtxPopCurrent": [HANDLE],
    "cuMemGetInfo": [SIZE, SIZE],
    "cuMemAlloc": [HANDLE, c_size_t],
    "cuMemFree": [c_void_p],
    "cuMemsetD8Async": [c_void_p, c_ubyte, c_size_t, c_void_p],
    "cuMemcpyHtoDAsync": [c_void_p, c_void_p, c_size_t, c_void_p],
    "cuMemcpyDtoHAsync": [c_void_p, c_void_p, c_size_t, c_void_p],
    "cuStreamCreate": [HANDLE, c_uint],
    "cuStreamSynchronize": [c_void_p],
    "cuStreamDestroy": [c_void_p],
    "cuModuleLoadData": [HANDLE, c_char_p],
    "cuModuleUnload": [c_void_p],
    "cuModuleGetFunction": [HANDLE, c_void_p, c_char_p],
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": [INT, c_void_p, c_int, c_size_t],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, HANDLE, c_void_p],
}


class HostKernel:
    """A device function whose thread indices are global variables."""

    def __init__(self, code):
        code = re.sub(r"^target .*|ptx_kernel |^declare .*nvvm.*", "", code, flags=re.M)
        for name in ("tid", "ntid", "ctaid"):
            code = re.sub(
                rf'call i32 @"llvm.nvvm.read.ptx.sreg.{name}.x"\(\)', f"load i32, ptr @{name}", code
            )
            code += f"\n@{name} = global i32 0"
        host = cpu.host()
        machine = llvm.Target.from_triple(host.triple).create_target_machine(
            host.name, host.features, opt=1, jit=True
        )
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(code), machine)
        self.engine.finalize_object()
        self.function = ctypes.CFUNCTYPE(None, *frame.C_TYPES)(
            self.engine.get_function_address("jaxpend_kernel")
        )
        self.lock = threading.Lock()

    def launch(self, blocks, block, arguments):
        tid, ntid, ctaid = (
            c_int.from_address(self.engine.get_global_value_address(name))
            for name in ("tid", "ntid", "ctaid")
        )
        with self.lock:
            ntid.value = block
            for thread in np.random.default_rng(0).permutation(blocks * block).tolist():
                ctaid.value, tid.value = divmod(thread, block)
                self.function(*arguments)


class Driver:
    def __init__(self, folder):
        (folder / "shim.c").write_text(SHIM)
        command = [
            "cc",
            "-shared",
            "-fPIC",
            "-Wl,-soname,libcuda.so.1",
            "shim.c",
            "-o",
            "libcuda.so.1",
        ]
        subprocess.run(command, cwd=folder, check=True)
        self.callbacks = {name: self.callback(name) for name in SIGNATURES}
        addresses = {
            name.encode(): ctypes.cast(f, c_void_p).value for name, f in self.callbacks.items()
        }
        self.resolver = ctypes.CFUNCTYPE(c_void_p, c_char_p)(addresses.get)
        self.library = ctypes.CDLL(str(folder / "libcuda.so.1"))
        c_void_p.in_dll(self.library, "resolve").value = ctypes.cast(self.resolver, c_void_p).value
        self.handles, self.local = itertools.count(1000), threading.local()
        self.sources, self.kernels, self.modules = {}, {}, {}
        self.reset()

    def reset(self):
        self.version, self.count, self.capability, self.free = 13000, 2, (9, 0), 10**9
        self.failing, self.tamper = {}, lambda values: None
        self.memory, self.streams, self.launches, self.violations = {}, {}, [], []
        self.downloaded = self.pushed = 0

    def callback(self, name):
        def call(*arguments):
            try:
                return self.failing.get(name) or getattr(self, name)(*arguments) or 0
            except Exception as error:
                self.violations.append(f"{name}: {error!r}")
                return UNKNOWN

        return ctypes.CFUNCTYPE(c_int, *SIGNATURES[name])(call)

    @property
    def stack(self):
        return vars(self.local).setdefault("stack", [])

    @property
    def context(self):
        assert self.stack, "no current context"
        return self.stack[-1]

    def enqueue(self, stream, work):
        context, pending = self.streams[stream]
        assert context == self.context, "the stream belongs to another context"
        pending.append(work)

    def check_range(self, address, size):
        context, block = self.memory[address]
        assert context == self.context and size <= len(block) - 2 * GUARD, (
            "not this context's memory"
        )

    def cuDriverGetVersion(self, version):
        version[0] = self.version

    def cuInit(self, flags):
        assert flags == 0

    def cuDeviceGetCount(self, count):
        count[0] = self.count

    def cuDeviceGet(self, device, ordinal):
        assert 0 <= ordinal < self.count
        device[0] = ordinal

    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Emulated GPU\0junk", 17)

    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = {13: 10**6, 16: 2, 75: self.capability[0], 76: self.capability[1]}[attribute]

    def cuDeviceTotalMem(self, total, device):
        total[0] = 8 * 10**9

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = device + 1

    def cuCtxPushCurrent(self, context):
        assert 1 <= context <= 2
        self.stack.append(context)
        self.pushed += 1

    def cuCtxPopCurrent(self, context):
        context[0] = self.stack.pop()
        self.pushed -= 1

    def available(self):
        return self.free - sum(
            len(x) for owner, x in list(self.memory.values()) if owner == self.context
        )

    def cuMemGetInfo(self, free, total):
        assert self.context
        free[0], total[0] = self.available(), 8 * 10**9

    def cuMemAlloc(self, address, size):
        assert size > 0
        if size > self.available():
            return OUT_OF_MEMORY
        block = np.full(size + 2 * GUARD, JUNK, np.uint8)
        address[0] = block.ctypes.data + GUARD
        self.memory[address[0]] = self.context, block

    def cuMemFree(self, address):
        self.check_range(address, 0)
        assert not any(
            owner == self.context and pending for owner, pending in list(self.streams.values())
        )
        _, block = self.memory.pop(address)
        assert (block[:GUARD] == JUNK).all() and (block[-GUARD:] == JUNK).all(), (
            "written out of bounds"
        )

    def cuMemsetD8Async(self, address, byte, size, stream):
        self.check_range(address, size)
        self.enqueue(stream, lambda: ctypes.memset(address, byte, size))

    def cuMemcpyHtoDAsync(self, address, host, size, stream):
        self.check_range(address, size)
        self.enqueue(stream, lambda: ctypes.memmove(address, host, size))

    def cuMemcpyDtoHAsync(self, host, address, size, stream):
        self.check_range(address, size)
        self.downloaded += size
        self.enqueue(stream, lambda: ctypes.memmove(host, address, size))

    def cuStreamCreate(self, stream, flags):
        stream[0] = next(self.handles)
        self.streams[stream[0]] = self.context, []

    def cuStreamSynchronize(self, stream):
        _, pending = self.streams[stream]
        while pending:
            pending.pop(0)()

    def cuStreamDestroy(self, stream):
        assert not self.streams.pop(stream)[1]

    def cuModuleLoadData(self, module, image):
        ptx = image.decode()
        assert (
            int(re.search(r"\.target sm_(\d+)", ptx)[1])
            <= 10 * self.capability[0] + self.capability[1]
        )
        if ptx not in self.kernels:
            self.kernels[ptx] = HostKernel(self.sources[ptx])
        module[0] = next(self.handles)
        self.modules[module[0]] = self.context, ptx

    def cuModuleUnload(self, module):
        assert self.modules.pop(module)[0] == self.context

    def cuModuleGetFunction(self, function, module, name):
        assert f".entry {name.decode()}(" in self.modules[module][1]
        function[0] = module

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, blocks, function, block, shared):
        assert self.modules[function][0] == self.context
        blocks[0] = 1

    def cuLaunchKernel(
        self, function, blocks, gy, gz, block, by, bz, shared, stream, parameters, extra
    ):
        context, ptx = self.modules[function]
        assert (
            context == self.context and blocks > 0 and (gy, gz, by, bz, extra) == (1, 1, 1, 1, None)
        )
        assert re.findall(r"\.param \.[ubf](\d+) [^\n]*jaxpend_kernel_param", ptx) == ["64"] * len(
            frame.C_TYPES
        )
        values = {
            name: kind.from_address(parameters[k]).value
            for k, (name, kind) in enumerate(zip(frame.PARAMETERS, frame.C_TYPES, strict=True))
        }
        for name in frame.POINTERS:
            if values[name]:
                self.check_range(values[name], 1)
        assert values["all_lanes"] == blocks * block
        self.tamper(values)
        self.launches.append(values | {"gpu": context - 1})
        self.enqueue(stream, lambda: self.kernels[ptx].launch(blocks, block, list(values.values())))
