import numpy as np

import fandhe as fd
import fandhe.numpy as xp


def test_no_name_of_the_user_s_reaches_generated_source():
    def source(name):
        def named(function):
            function.__name__ = function.__qualname__ = function.__doc__ = name
            return function

        callback, inner = named(lambda x: x), fd.jit(named(lambda x: xp.sin(x)))
        custom = fd.custom_jvp(named(lambda x: 2 * x))

        @named
        def function(tree, label, **keywords):
            x = fd.checkpoint(inner)(custom(tree[name][keywords[name]]))
            return {label: fd.fori_loop(0, 3, named(lambda i, x: fd.pure_callback(callback, x, x)), x)}

        return fd.jit(function, static_argnums=1).lower({name: np.ones(3)}, name, **{name: 1}).source

    assert source('*/ }\n#error "injected"\n/* \\') == source("plain")
