"""JAX takes up to seconds to compile each case, so most run only with FANDHE_TEST_PEERS=all."""

import os

EVERY_CASE = os.environ.get("FANDHE_TEST_PEERS") == "all"


def chosen(cases, usual):
    """The names of all the cases, or by default the `usual` ones, which are separated by commas."""
    return list(cases) if EVERY_CASE else usual.split(", ")
