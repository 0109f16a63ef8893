"""Triton kernels for feature maps with channels last. A thread takes a run of eight channels.

Only `maps.py` imports this, and late: Triton comes with torch's CUDA builds for Linux alone.
"""

import triton
import triton.language as tl


@triton.jit
def _runs(count: tl.tensor, block: tl.constexpr) -> tl.tensor:
    run = tl.program_id(0) * block + tl.arange(0, block)[:, None]
    return run, run < count


@triton.jit
def _places(run: tl.tensor) -> tl.tensor:
    return run.to(tl.int64) * 8 + tl.arange(0, 8)[None, :]


@triton.jit
def _read(values: tl.tensor, run: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    return tl.load(values + _places(run), wanted, 0.0).to(tl.float32)


@triton.jit(do_not_specialize=["count", "width"])
def finish(
    raw: tl.tensor,
    scale: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    output: tl.tensor,
    marks: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    activation: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """activation(raw · scale + bias + shortcut), and a bit for each value that a ReLU passed."""
    run, inside = _runs(count, block)
    x = _read(raw, run, inside)
    if scale is not None:
        x *= _read(scale, run % width, inside)
    x += _read(bias, run % width, inside)
    if shortcut is not None:
        x += _read(shortcut, run, inside)
    if activation == "silu":
        x *= tl.sigmoid(x)
    elif activation == "hardswish":
        x *= tl.minimum(tl.maximum(x + 3, 0.0), 6.0) / 6
    else:
        # Spelled so that NaN comes through, as in torch.
        passed = ~(x <= 0)
        x = tl.where(passed, x, 0.0)
        if activation == "relu6":
            passed &= ~(x >= 6)
            x = tl.where(x >= 6, 6.0, x)
        if marks is not None:
            bits = passed.to(tl.int32) << tl.arange(0, 8)[None, :]
            tl.store(marks + run, tl.sum(bits, 1, keep_dims=True), inside)
    tl.store(output + _places(run), x, inside)


@triton.jit(do_not_specialize=["count", "width", "pitch"])
def finish_backward(
    slopes: tl.tensor,
    more_slopes: tl.tensor,
    kept: tl.tensor,
    scale: tl.tensor,
    bias: tl.tensor,
    output: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    activation: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """`kept` is the marks, or else the raw values. Pixels of `slopes` lie `pitch` runs apart."""
    run, inside = _runs(count, block)
    slope = _read(slopes, (run // width).to(tl.int64) * pitch + run % width, inside)
    if more_slopes is not None:
        slope += _read(more_slopes, run, inside)
    if activation == "relu" or activation == "relu6":
        bits = tl.load(kept + run, inside, 0).to(tl.int32) >> tl.arange(0, 8)[None, :]
        slope = tl.where((bits & 1) == 1, slope, 0.0)
    else:
        x = _read(kept, run, inside)
        if scale is not None:
            x *= _read(scale, run % width, inside)
        x += _read(bias, run % width, inside)
        if activation == "silu":
            gate = tl.sigmoid(x)
            slope *= gate * (1 + x * (1 - gate))
        else:
            slope *= tl.where(x <= -3, 0.0, tl.where(x < 3, x / 3 + 0.5, 1.0))
    if scale is not None:
        slope *= _read(scale, run % width, inside)
    tl.store(output + _places(run), slope, inside)


@triton.jit(do_not_specialize=["count", "width", "high", "wide", "read_high", "read_wide", "pad"])
def slide(
    source: tl.tensor,
    weights: tl.tensor,
    winners: tl.tensor,
    output: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    high: tl.tensor,
    wide: tl.tensor,
    read_high: tl.tensor,
    read_wide: tl.tensor,
    pad: tl.tensor,
    side: tl.constexpr,
    stride: tl.constexpr,
    backward: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Each square window's weighted sum or, without weights, its maximum and where that lies.

    Going backward, a pixel gathers from the windows that hold it, so sums have a fixed order.
    """
    run, inside = _runs(count, block)
    pixel = run // width
    channels, x, y, image = run % width, pixel % wide, pixel // wide % high, pixel // wide // high
    greatest: tl.constexpr = weights is None and not backward
    result = tl.full((block, 8), float("-inf") if greatest else 0.0, tl.float32)
    winner = tl.full((block, 8), -1, tl.int32)
    reach: tl.constexpr = (side + stride - 1) // stride if backward else side
    for i in range(reach):
        for j in tl.static_range(reach):
            if backward:
                read_y, down = (y + pad) // stride - i, (y + pad) % stride + i * stride
                read_x, across = (x + pad) // stride - j, (x + pad) % stride + j * stride
            else:
                read_y, down = y * stride - pad + i, i
                read_x, across = x * stride - pad + j, j
            wanted = inside & (read_y >= 0) & (read_y < read_high) & (down < side)
            wanted &= (read_x >= 0) & (read_x < read_wide) & (across < side)
            there = ((image * read_high + read_y) * read_wide + read_x) * width + channels
            value, place = _read(source, there, wanted), down * side + across
            if weights is not None:
                result += value * _read(weights, place * width + channels, wanted)
            elif backward:
                result += tl.where(
                    tl.load(winners + _places(there), wanted, 0) == place, value, 0.0
                )
            else:
                wins = wanted & ((value > result) | (value != value) | (winner < 0))
                result, winner = tl.where(wins, value, result), tl.where(wins, place, winner)
    tl.store(output + _places(run), result, inside)
    if greatest:
        tl.store(winners + _places(run), winner, inside)
