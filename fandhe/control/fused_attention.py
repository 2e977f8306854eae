"""Attention and its gradient as native kernels, which never store the scores.

The operands are those of `attend_by_parts`, which defines both primitives. It also gives forward mode and
higher derivatives.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fandhe.control.fused import Fused
from fandhe.core import dtypes
from fandhe.core.lowering import Lowering, NativeCall
from fandhe.core.ownership import Snapshots
from fandhe.core.primitive import Flags, Pullback
from fandhe.core.spec import Spec, Value
from fandhe.core.trace import Params
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import arithmetic, concatenation, layout
from fandhe.primitives.attention import attend_by_parts, batch_shape, split_options

# As FD_FEW_QUERIES in abi.h. The scores of so few queries are smaller than the keys.
_FEW_QUERIES = 3
# As EPILOGUE_ELEMENTS in gemm_block.h: the most features that the kernel for few queries takes.
_WIDEST_ROW = 4096
# With fewer queries than this, most of a block's lanes would be idle.
_LEAST_QUERIES = 12
# The scores in a head that repay the kernel's fixed costs: for a few queries, and for a block of them.
_LEAST_IN_ROWS, _LEAST_IN_BLOCKS = 64, 512
_FORMATS = {"float16": 1, "bfloat16": 2}  # as in abi.h


def reads_halves(q: Value, k: Value, v: Value, *options: Value) -> bool:
    """Whether the kernel takes these keys and values in half precision. Its rules do not."""
    is_narrow = dtypes.is_half(k.dtype) and v.dtype == k.dtype and q.dtype == dtypes.FLOAT32
    return is_narrow and q.shape[-2] <= _FEW_QUERIES and v.shape[-1] <= _WIDEST_ROW and len(options) < 3


class _Kernel(Fused):
    # The fields of `fd_attention` for the operands that come first, and for the results.
    operands: tuple[str, ...]
    results: tuple[str, ...]

    def batch(self, batched: Flags, *args: Value, **params: Any) -> tuple[list[Value], Flags]:
        operands = [
            x if flag else layout.reshape(x, (1, *x.shape)) for x, flag in zip(args, batched, strict=True)
        ]
        outs = (self if layout.batch_size(batched, args) else self.expand)(*operands, **params)
        return outs, (True,) * len(outs)

    def lower(self, *args: Spec, scale: float, causal: bool) -> Lowering:
        (q, k, v, *_), batch = args, batch_shape(args)
        mask, dropout = split_options(args[len(self.operands) :])
        options = [] if mask is None else ["allowed" if mask.dtype == dtypes.BOOL else "bias"]
        options += ["seed", "first_draw", "threshold"] if dropout else []
        sizes = {"queries": q.shape[-2], "keys": k.shape[-2], "depth": q.shape[-1], "width": v.shape[-1]}
        if k.dtype != q.dtype:
            sizes["kv_format"] = _FORMATS[k.dtype.name]
        return NativeCall(
            f"{self.name}_f{8 * q.dtype.itemsize}",
            "fd_attention",
            (*self.operands, *options, *self.results),
            {**sizes, "rank": len(batch), "scale": scale, "causal": int(causal)},
            lists={"shape": batch},
            strided=True,
            parallel=self.expand,
        )


class Attention(_Kernel):
    """The result, and for the gradient `[..., queries, 2]`: the shift and the divisor of each softmax."""

    operands, results = ("q", "k", "v"), ("out", "softmax")

    def infer(self, *args: Spec, **params: Any) -> list[Spec]:
        q, _, v, *_ = args
        return [Spec((*batch_shape(args), q.shape[-2], size), q.dtype) for size in (v.shape[-1], 2)]

    def expand(self, *args: Value, **params: Any) -> list[Value]:
        out, *softmax = attend_by_parts(*args, **params)
        columns = [layout.broadcast(arithmetic.stop_gradient(x), (*out.shape[:-1], 1)) for x in softmax]
        return [out, concatenation.concat(columns, out.ndim - 1)]

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback]:
        if any(needs[3:4]) or args[0].shape[-2] <= _FEW_QUERIES:
            return super().pull(args, needs, params, keep)
        outs = self(*args, **params)
        q, k, v, *options = map(keep, args)
        saved = [arithmetic.stop_gradient(keep(x)) for x in outs]

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            if cotangents[0] is None:
                return []
            slopes = attention_gradient_p(q, k, v, cotangents[0], *saved, *options, **params)
            each = zip(slopes, (q, k, v), needs, strict=False)
            return [layout.sum_to(slope, x.shape) if need else None for slope, x, need in each]

        return outs, pullback


class AttentionGradient(_Kernel):
    """The cotangents of `q`, `k` and `v`, before they are summed over the batch axes that were broadcast.

    The saved results of `Attention` only spare work, and have no part in derivatives.
    """

    operands, results = ("q", "k", "v", "cotangent", "saved_out", "saved_softmax"), ("dq", "dk", "dv")

    def infer(self, *args: Spec, **params: Any) -> list[Spec]:
        return [Spec((*batch_shape(args), *x.shape[-2:]), x.dtype) for x in args[:3]]

    def expand(self, *args: Value, **params: Any) -> list[Value]:
        *qkv, cotangent = (layout.broadcast(x, (*batch_shape(args), *x.shape[-2:])) for x in args[:4])
        _, backward = ReverseTrace(self.name).run(
            lambda *qkv: attend_by_parts(*qkv, *args[6:], **params)[:1], qkv
        )
        return backward([cotangent], last=True)


attention_p = Attention("attention")
attention_gradient_p = AttentionGradient("attention_gradient")


def attend(q: Value, k: Value, v: Value, *options: Value, scale: float, causal: bool) -> Value:
    """Attention, for operands of any ranks that broadcast."""
    rank = max(x.ndim for x in (q, k, v, *options))
    args = [layout.reshape(x, (1,) * (rank - x.ndim) + x.shape) for x in (q, k, v, *options)]
    queries, least = q.shape[-2], _LEAST_IN_ROWS if q.shape[-2] <= _FEW_QUERIES else _LEAST_IN_BLOCKS
    fuses = queries * k.shape[-2] >= least and not _FEW_QUERIES < queries < _LEAST_QUERIES
    fuses = fuses and all(x.size for x in args)
    return (attention_p if fuses else attend_by_parts)(*args, scale=scale, causal=causal)[0]
