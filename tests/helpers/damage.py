"""Random damage to a FlatBuffer."""

import random


def damaged(data, seed):
    """Most of a FlatBuffer is padding and high bytes, so this aims at what is not zero."""
    generator, data = random.Random(seed), bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 4])):
        offset = generator.randrange(len(data))
        while data[offset] == 0 and generator.random() < 0.9:
            offset = generator.randrange(len(data))
        nearby = (data[offset] + generator.choice([-4, -2, -1, 1, 2, 4])) % 256
        data[offset] = generator.choice([0, 1, 0x7F, 0x80, 0xFF, nearby, nearby, nearby])
    return bytes(data)
