"""In a world of one. tests/distributed checks the same rules between processes."""

from fandhe import distributed
from tests.primitives.table import Row, real

ROWS = [
    Row("all_reduce", distributed.all_reduce, lambda x: x, (real(2, 3),)),
    Row("from_root", distributed.broadcast, lambda x: x, (real(2, 3),)),
    Row("all_gather", distributed.all_gather, lambda x: x[None], (real(2, 3),)),
]
