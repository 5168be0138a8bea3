"""A decoder with its KV cache linked, beside ONNX Runtime with the cache passed by hand."""

import decoder_nets as nets
import numpy as np
from support import assert_agrees, reference


class Conversation:
    """Feeds tokens to a runner and to ONNX Runtime, and compares."""

    def __init__(self, runner, net, batch=1, capacity=8, f16=False):
        self.runner, self.net, self.batch, self.f16 = runner, net, batch, f16
        self.model, self.random = net.model(), np.random.default_rng(2)
        self.names = [output.name for output in self.model.graph.output]
        runner.link_cache(capacity)
        self.forget()

    def forget(self):
        self.length, self.past = 0, {}
        for value in self.model.graph.input:
            if value.name.startswith("past"):
                dynamic = {"batch": self.batch}
                dims = value.type.tensor_type.shape.dim
                shape = [d.dim_value or dynamic.get(d.dim_param, 0) for d in dims]
                self.past[value.name] = np.zeros(shape, np.float32)

    def feeds(self, new):
        mask = np.ones((self.batch, self.length + new), np.int64)
        mask[1:, 1:2] = not self.net.has_padding
        tokens = self.random.integers(nets.VOCABULARY, size=(self.batch, new))
        extra = self.net.extra_feeds(self.length, new, self.batch)
        return {"input_ids": tokens, "attention_mask": mask} | extra

    def say(self, *counts):
        for new in counts:
            feeds = self.feeds(new)
            expected = reference(self.model, feeds | self.past)
            for name, actual, wanted in zip(
                self.names, self.runner.run(feeds), expected, strict=True
            ):
                source = name.replace("present", "past_key_values")
                if source in self.past:
                    wanted = self.past[source] = wanted if wanted.size else self.past[source]
                assert_agrees(actual, wanted, self.f16)
            self.length += new
        return self.runner._last_plan
