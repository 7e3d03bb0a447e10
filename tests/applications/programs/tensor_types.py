"""Work with and without matrix products, in CuPy and PyTorch.

The arguments are how often it is launched, and then its kinds.
"""

import sys
from functools import partial

import cupy
from phases import main_ends, wait_for_turn

ELEMENTS, SIDE = 1 << 26, 1024

# An instruction's shape and types, the type of its registers, and how many its operands have.
INSTRUCTIONS = {
    "fp64": ("m8n8k4.row.col.f64.f64.f64.f64", "double", 2, 1, 1),
    "tf32": ("m16n8k8.row.col.f32.tf32.tf32.f32", "int", 4, 4, 2),
    "bf16": ("m16n8k16.row.col.f32.bf16.bf16.f32", "int", 4, 4, 2),
    "fp16": ("m16n8k16.row.col.f32.f16.f16.f32", "int", 4, 4, 2),
    "half": ("m16n8k16.row.col.f16.f16.f16.f16", "int", 2, 4, 2),
    "int8": ("m16n8k32.row.col.s32.s8.s8.s32", "int", 4, 4, 2),
}

# All warps load constants through the tensor pipe, and only the first does one product. That is in
# a loop, since a lone one under an `if` can be counted for the warps that skip it too.
SOURCE = """
extern "C" __global__ void %(name)s(int4 *out, %(type)s *r, int products) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    #pragma unroll 1
    for (int done = i / 32; done < products; done++)
        asm volatile("mma.sync.aligned.%(shape)s %(operands)s;" : %(registers)s);
    for (int part = 0; part < 4; part++)
        out[4 * i + part] = make_int4(4 * part + 1, 4 * part + 2, 4 * part + 3, 4 * part + 4);
}
"""


def one_instruction(kind):
    shape, register_type, *sizes = INSTRUCTIONS[kind]
    numbers = iter(range(sum(sizes)))
    sums, left, right = (",".join(f"%{next(numbers)}" for _ in range(size)) for size in sizes)
    constraint = "d" if register_type == "double" else "r"
    parts = {
        "name": f"one_{kind}",
        "type": register_type,
        "shape": shape,
        "operands": ",".join(f"{{{each}}}" for each in [sums, left, right, sums]),
        "registers": ",".join(f'"+{constraint}"(r[{index}])' for index in range(sum(sizes))),
    }
    kernel = cupy.RawKernel(SOURCE % parts, parts["name"])
    arguments = cupy.empty(ELEMENTS, "int32"), cupy.zeros(16), cupy.int32(1)
    return partial(kernel, (ELEMENTS // 16 // 256,), (256,), arguments)


def multiply():
    left, right, product = (cupy.zeros(ELEMENTS, "float32") for _ in range(3))
    return partial(cupy.multiply, left, right, out=product)


def dgemm():
    matrix = cupy.zeros((4 * SIDE, 4 * SIDE))
    return partial(cupy.matmul, matrix, matrix)


def softmax():
    import torch

    types = [torch.float64, torch.float32, torch.bfloat16, torch.float16]
    rows = [torch.randn(SIDE, 16 * SIDE, device="cuda", dtype=each) for each in types]
    return lambda: [torch.softmax(each * each + each, 1).exp().sum() for each in rows]


def gemms():
    """On Hopper, these use warpgroup instructions."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = True
    matrix, scale = torch.ones(SIDE, SIDE, device="cuda"), torch.ones((), device="cuda")
    matrices, fp8 = [matrix, matrix.bfloat16(), matrix.half()], matrix.to(torch.float8_e4m3fn)

    def launch():
        torch._scaled_mm(fp8, fp8.t(), scale, scale, out_dtype=torch.bfloat16)
        return [each @ each for each in matrices]

    return launch


def main():
    others = {work.__name__: work for work in [multiply, dgemm, softmax, gemms]}
    wait_for_turn()
    step = [others[kind]() if kind in others else one_instruction(kind) for kind in sys.argv[2:]]
    for launch in int(sys.argv[1]) * step:
        launch()
    cupy.cuda.Device().synchronize()
    main_ends()


if __name__ == "__main__":
    main()
