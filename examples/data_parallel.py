"""Trains on handwritten digits with each batch divided among processes.

    mpiexec -n 2 python examples/data_parallel.py

Any number of processes gives the model that one process gets from whole batches, up to rounding.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import fandhe as fd
import fandhe.numpy as xp
from fandhe import distributed, nn, optim, random


def train(epochs=20, batch_size=64):
    """The parameters of an MLP, and its accuracy on held-out digits."""
    images, labels = load_digits(return_X_y=True)
    images = xp.asarray(images / 16, xp.float32)
    rng = np.random.default_rng(0)  # The same seed on every rank, so that all agree on the batches.
    held_out, seen = np.split(rng.permutation(len(labels)), [len(labels) // 5])

    # With relu, rounding can put an input on the other side of the kink, and runs then drift apart.
    model = nn.Sequential(nn.Linear(64, 256), nn.tanh, nn.Linear(256, 10))
    params = distributed.broadcast(model.init(random.key(0)))
    opt = optim.sgd(0.1, momentum=0.9)
    state = opt.init(params)

    def share_of_loss(params, x, y):
        # Summing, rather than taking the mean of means, stays right when shares differ in size.
        return nn.cross_entropy(model.apply(params, x), y, reduction="sum") / batch_size

    @fd.jit
    def step(params, state, x, y):
        loss, grads = distributed.all_reduce(fd.value_and_grad(share_of_loss)(params, x, y))
        updates, state = opt.update(optim.clip_grad_norm(grads, 1.0), state, params)
        return optim.apply_updates(params, updates), state, loss

    for epoch in range(epochs):
        order = rng.permutation(seen)
        for rows in order[: len(order) - len(order) % batch_size].reshape(-1, batch_size):
            mine = rows[distributed.rank() :: distributed.size()]
            params, state, loss = step(params, state, images[mine], labels[mine])
        if distributed.rank() == 0:
            print(f"epoch {epoch + 1}: loss {loss:.6f}")
    guesses = xp.argmax(model.apply(params, images[held_out]), axis=1)
    return params, float(xp.mean(guesses == labels[held_out]))


def main():
    parser = argparse.ArgumentParser(description="Data-parallel training on handwritten digits.")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--save", metavar="PATH", help="where to write the parameters")
    options = parser.parse_args()
    params, accuracy = train(options.epochs)
    if distributed.rank() == 0:
        print(f"held-out accuracy with {distributed.size()} process(es): {accuracy:.1%}")
        if options.save:
            fd.save(options.save, params)


if __name__ == "__main__":
    main()
