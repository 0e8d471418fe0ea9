import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxpend.fitting.elimination import Linearized, eliminate, triangle


@given(st.integers(1, 6), st.integers(1, 4), st.integers(0, 3), st.integers(0, 1000))
def test_the_step_equals_that_of_a_dense_solve(count, size, free, seed):
    rng, columns = np.random.default_rng(seed), size + free + 1
    data = np.array([triangle(rng.normal(size=(12, columns))) for _ in range(count)])
    joined = np.r_[rng.random(count - 1) < 0.8, False][:, None, None]
    weights = joined * rng.normal(size=(count, size, size)) * 1e3
    joins = weights @ rng.normal(size=(count, size, columns))
    priors, damping = rng.normal(size=(free, free + 1)), rng.random((count, size))

    def placed(rows, k):
        dense = np.zeros((len(rows), (count + 1) * size + free + 1))
        dense[:, k * size : (k + 1) * size], dense[:, -free - 1 :] = rows[:, :size], rows[:, size:]
        return dense

    blocks = [placed(np.pad(priors, [(0, 0), (size, 0)]), 0)]
    for k in range(count):
        blocks += [
            placed(data[k], k),
            placed(np.pad(np.diag(damping[k]), [(0, 0), (0, free + 1)]), k),
        ]
        blocks.append(
            placed(joins[k], k) - placed(np.pad(weights[k], [(0, 0), (0, free + 1)]), k + 1)
        )
    dense = np.vstack(blocks)
    expected = np.linalg.lstsq(dense[:, :-1], -dense[:, -1])[0]

    R, starts = eliminate(Linearized(data, joins, weights, priors), damping)
    step = np.linalg.solve(R[:-1, :-1], -R[:-1, -1])
    np.testing.assert_allclose(step, expected[(count + 1) * size :], atol=1e-7)
    np.testing.assert_allclose(
        (starts @ np.r_[step, 1]).ravel(), expected[: count * size], atol=1e-7
    )
