from examples import mnist


def test_it_reads_held_out_digits():
    assert mnist.main() >= 0.95
