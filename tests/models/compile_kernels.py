"""Compiles each form of the Triton kernels for a GPU, which needs none. Prints those compiled.

It is a program of its own, since the tests' process has Triton's interpreter in their place.
"""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from spillover.models.kernels import maps, triton_source

AMPERE = GPUTarget("cuda", 80, 32)
POINTERS = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.uint8: "*u8"}


def compile_in_place_of_launch(name, _written, tensors, *others):
    kernel, signature, constants = getattr(triton_source, name), {}, {}
    for parameter, value in zip(kernel.params, (*tensors, 1, 1, *others, 256), strict=True):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            signature[parameter.name] = POINTERS[value.dtype] if torch.is_tensor(value) else "i32"
    assert triton.compile(ASTSource(kernel, signature, constants), AMPERE).asm["cubin"]
    print(name)


def both_ways(*outputs):
    torch.autograd.backward(outputs, [torch.ones_like(output) for output in outputs])


if __name__ == "__main__":
    maps._launch = compile_in_place_of_launch
    half, full = (
        torch.ones(1, 8, 4, 4, dtype=dtype).to(memory_format=torch.channels_last).requires_grad_()
        for dtype in (torch.bfloat16, torch.float32)
    )
    ones = torch.ones(8)
    both_ways(*maps.finish(half, None, ones, half, "relu"))
    both_ways(maps.finish(full, ones, ones, None, "relu6")[0])
    both_ways(maps.finish(half, ones, ones, None, "silu")[0])
    both_ways(maps.finish(full, None, ones, None, "hardswish")[0])
    maps.finish(full.detach(), None, ones, None, "relu")
    both_ways(maps.slide(half, maps.Window(3, 2, 1)))
    both_ways(maps.slide(full, maps.Window(3, 1, 1), torch.ones(9, 8)))
