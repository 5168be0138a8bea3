"""Long loops are unrolled, which must cost no more than their length."""

import numpy as np
from support import TARGETS, Net, check


def test_the_steps_of_a_recurrent_layer_share_their_pipelines():
    rng, net, steps = np.random.default_rng(0), Net(), 200
    x, weights, recurrence = (
        np.float32(0.3 * rng.standard_normal(shape))
        for shape in [(steps, 1, 4), (1, 4, 4), (1, 4, 4)]
    )
    _, last = net.RNN(net.input(x), weights, recurrence, hidden_size=4, outputs=2)
    plan = check(TARGETS["vulkan"], net, last)._last_plan
    assert plan.dispatches >= steps / 2 and plan.pipelines < 25
