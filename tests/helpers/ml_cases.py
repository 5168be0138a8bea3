"""Models of one ai.onnx.ml node, and random trees for them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

DOMAIN = "ai.onnx.ml"
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
MEMBER = 6


def ml_model(op, *inputs, **attributes):
    """The model and its feeds. Arrays among the attributes become tensors."""
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
    outputs = ["label", "scores"] if op.endswith("Classifier") else ["y"]
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[name] = numpy_helper.from_array(value)
    node = helper.make_node(op, list(feeds), outputs, domain=DOMAIN, **attributes)
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    graph = helper.make_graph([node], op, infos, map(helper.make_empty_tensor_value_info, outputs))
    version = 5 if op == "TreeEnsemble" else 4
    opsets = [helper.make_opsetid(DOMAIN, version), helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def features(rows, dtype=np.float32, seed=0):
    """Four small whole numbers in each row, so that many equal a threshold; and some NaNs."""
    rng = np.random.default_rng(seed)
    x = rng.integers(-3, 4, (rows, 4)).astype(dtype)
    if x.dtype.kind == "f":
        x[rng.random(x.shape) < 0.1] = np.nan
    return x


def named_trees(prefix, targets_of, trees=5, depth=4, low=-1.0, full=False):
    """The attributes of a classifier or a regressor. `targets_of(tree)` lists its leaves' targets.

    A tree's nodes after its root are listed in no order, unless the trees are `full`.
    """
    rng, nodes, weights = np.random.default_rng(depth), [], []
    for tree in range(trees):
        own, waiting, count = [], [(0, 0)], 1
        for number, level in waiting:
            if level == depth or (not full and rng.random() < 0.2):
                own.append((tree, number, "LEAF", 0, 0.0, 0, 0, 0))
                weights += [
                    (tree, number, t, rng.uniform(low, 1) / trees) for t in targets_of(tree)
                ]
                continue
            test = MODES[rng.integers(6)], int(rng.integers(4)), float(rng.integers(-2, 3))
            own.append((tree, number, *test, count, count + 1, int(rng.integers(2))))
            waiting += [(count, level + 1), (count + 1, level + 1)]
            count += 2
        nodes += own if full else [own[0], *own[:0:-1]]
    names = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
    names = [f"nodes_{name}" for name in [*names, "missing_value_tracks_true"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*weights, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


def listed_trees(dtype, targets=3, trees=4, depth=3):
    """The attributes of a TreeEnsemble, with tests of membership among the others."""
    rng, inner = np.random.default_rng(1), 2**depth - 1
    modes = rng.integers(0, 9, trees * inner).clip(max=MEMBER)
    sets = [[*rng.permutation(7)[: rng.integers(1, 7)] - 3, np.nan] for m in modes if m == MEMBER]
    attributes = {
        "n_targets": targets,
        "tree_roots": [tree * inner for tree in range(trees)],
        "nodes_modes": helper.make_tensor("modes", TensorProto.UINT8, modes.shape, modes),
        "nodes_featureids": rng.integers(0, 4, len(modes)).tolist(),
        "nodes_splits": rng.integers(-2, 3, len(modes)).astype(dtype),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(modes)).tolist(),
        "membership_values": np.concatenate(sets).astype(dtype),
        "leaf_targetids": rng.integers(0, targets, trees * 2**depth).tolist(),
        "leaf_weights": rng.uniform(-1, 1, trees * 2**depth).astype(dtype),
    }
    for side, name in enumerate(["true", "false"], 1):
        children = [(tree, 2 * i + side) for tree in range(trees) for i in range(inner)]
        attributes[f"nodes_{name}leafs"] = [int(child >= inner) for _, child in children]
        attributes[f"nodes_{name}nodeids"] = [
            tree * 2**depth + child - inner if child >= inner else tree * inner + child
            for tree, child in children
        ]
    return attributes
