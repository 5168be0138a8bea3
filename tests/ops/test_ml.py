"""The numeric operators of ai.onnx.ml, against ONNX Runtime."""

import ingot
import numpy as np
import onnx
import pytest
from ml_cases import features, listed_trees, ml_model, named_trees
from support import CPU, FULL, assert_agrees, normal, reference, refusal

TESTS_PER_DEVICE = {} if FULL else {"vulkan": 1, "opencl": 0, "metal": 0, "cuda": 1}
X, f32, i64 = features(40), np.float32, np.int64
PLAIN = normal(9, 4)


def numbers(count, seed=0):
    return normal(count, seed=seed).tolist()


def regressor(x=X, targets_of=lambda tree: [0, 2], targets=3, low=-1.0, **more):
    trees = named_trees("target", targets_of, low=low)
    return ml_model("TreeEnsembleRegressor", x, **trees | {"n_targets": targets} | more)


def classifier(labels, targets_of, low=-1.0, x=X, **more):
    trees = named_trees("class", targets_of, trees=6, low=low)
    return ml_model("TreeEnsembleClassifier", x, **trees, classlabels_int64s=labels, **more)


def linear(op, targets, x=PLAIN, **more):
    weights = {"coefficients": numbers(4 * targets), "intercepts": numbers(targets, 1)}
    return ml_model(op, x, **weights, **more)


def svm(op, vectors, kernel, **more):
    kernel = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0]}
    return ml_model(op, PLAIN, support_vectors=numbers(4 * vectors), **kernel, **more)


def svc(counts, kernel="RBF", has_probabilities=False, **more):
    classes = len(counts)
    pairs = classes * (classes - 1) // 2
    if has_probabilities:
        more |= {"prob_a": numbers(pairs, 3), "prob_b": numbers(pairs, 4)}
    more |= {"coefficients": numbers((classes - 1) * sum(counts), 1), "rho": numbers(pairs, 2)}
    labels = list(range(10, 10 + classes))
    return svm(
        "SVMClassifier",
        sum(counts),
        kernel,
        vectors_per_class=counts,
        classlabels_ints=labels,
        **more,
    )


def svr(kernel, **more):
    return svm("SVMRegressor", 5, kernel, n_supports=5, coefficients=numbers(5), rho=[0.1], **more)


def ensemble(dtype, **more):
    return ml_model("TreeEnsemble", features(40, dtype), **listed_trees(dtype), **more)


# One of each kind of kernel runs on every device.
EVERYWHERE = {
    "regressor": regressor(targets_of=lambda tree: [0, 1, 2], base_values=[1.0, 2.0, 3.0]),
    "boosted classes": classifier([4, 9, 2], lambda tree: [tree % 3], post_transform="SOFTMAX"),
    "encoder": ml_model(
        "LabelEncoder",
        i64([[2**40, 3, 7], [-5, 0, 2**40 + 1]]),
        keys_int64s=[7, 2**40 + 1, -5, 9, 0],
        values_floats=numbers(5),
        default_float=8.0,
    ),
    "svc probabilities": svc([2, 3, 1, 2], has_probabilities=True),
}
CASES = {
    **{name: regressor(aggregate_function=name) for name in ("AVERAGE", "MIN", "MAX")},
    **{name: regressor(post_transform=name) for name in ("LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")},
    "PROBIT": regressor(targets_of=lambda tree: [0], targets=1, low=0.1, post_transform="PROBIT"),
    "one target": regressor(targets_of=lambda tree: [0], targets=1, post_transform="LOGISTIC"),
    "uneven groups": regressor(targets_of=lambda tree: [tree % 3], aggregate_function="MIN"),
    "doubles": regressor(features(20, np.float64) + 1e-12),
    "no rows": regressor(X[:0]),
    "forest": classifier([3, 1, 2], lambda tree: [0, 1, 2], low=0),
    "integers": classifier([3, 1, 2], lambda tree: [0, 1, 2], x=features(20, i64)),
    "binary forest": classifier([5, 7], lambda tree: [0], low=0),
    "binary margin": classifier([5, 7], lambda tree: [0]),
    "binary boosting": classifier(
        [5, 7], lambda tree: [0], base_values=[0.1], post_transform="LOGISTIC"
    ),
    "second class alone": classifier([5, 7], lambda tree: [1], post_transform="SOFTMAX"),
    "ensemble": ensemble(f32),
    "ensemble of doubles": ensemble(np.float64, aggregate_function=3, post_transform=3),
    "linear regressor": ml_model(
        "LinearRegressor", PLAIN, coefficients=numbers(12), intercepts=numbers(3), targets=3
    ),
    "linear classes": linear(
        "LinearClassifier", 3, classlabels_ints=[4, 2, 7], post_transform="SOFTMAX"
    ),
    "linear binary": linear(
        "LinearClassifier", 1, classlabels_ints=[4, 2], post_transform="LOGISTIC"
    ),
    "linear integers": linear(
        "LinearClassifier", 1, features(9, np.int32), classlabels_ints=[4, 2]
    ),
    **{f"svr {kernel}": svr(kernel) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")},
    "one class": svr("RBF", one_class=1),
    "linear svr": ml_model(
        "SVMRegressor", PLAIN, coefficients=numbers(4), rho=[0.5], kernel_params=[0.0] * 3
    ),
    "svc": svc([2, 3, 2], "POLY"),
    "binary svc": svc([3, 2]),
    "binary svc probabilities": svc([3, 2], has_probabilities=True),
    "scaler": ml_model("Scaler", features(3, i64), offset=numbers(4), scale=numbers(4, 1)),
    "one scale": ml_model("Scaler", PLAIN, offset=[0.5], scale=[3.0]),
    **{
        norm: ml_model("Normalizer", f32([[-4, 2], [0, 0], [-1, -2]]), norm=norm)
        for norm in ("L1", "L2")
    },
    "largest": ml_model("Normalizer", f32([[-4, 2], [0, 0], [-1, -2]]), norm="MAX"),
    "binarizer": ml_model("Binarizer", PLAIN, threshold=0.25),
    "imputer": ml_model("Imputer", X, imputed_value_floats=numbers(4), replaced_value_float=np.nan),
    "integer imputer": ml_model(
        "Imputer", features(9, i64), imputed_value_int64s=[9], replaced_value_int64=-1
    ),
    "float keys": ml_model(
        "LabelEncoder", X, keys_floats=[2.0, np.nan, -1.0], values_int64s=[5, 6, 7]
    ),
    "one key": ml_model(
        "LabelEncoder",
        i64([1, 2]),
        keys_tensor=i64([2]),
        values_tensor=i64([5]),
        default_tensor=i64([3]),
    ),
    "one-hot": ml_model("OneHotEncoder", features(5, i64), cats_int64s=[2, -1, 0]),
    "extractor": ml_model("ArrayFeatureExtractor", normal(2, 3, 4), i64([[3, 0], [1, 1]])),
    "extractor of a vector": ml_model("ArrayFeatureExtractor", i64([5, 6, 7]), i64([2, 0])),
    "vectorizer": ml_model("FeatureVectorizer", PLAIN, PLAIN[:, :2], inputdimensions=[3, 4]),
}


def check(target, model, feeds, f16=False):
    for actual, expected in zip(
        target.run(model, feeds, f16), reference(model, feeds), strict=True
    ):
        assert_agrees(actual, expected)


@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(cpu, name):
    check(cpu, *CASES[name])


@pytest.mark.parametrize("name", [*EVERYWHERE, *(CASES if FULL else ())])
def test_on_each_device_whatever_the_precision(target, name):
    check(target, *(EVERYWHERE | CASES)[name], f16=True)


def chain(length):
    """One tree, which gives the first whole number that x does not exceed."""
    count = 2 * length + 1
    return {
        "n_targets": 1,
        "nodes_treeids": [0] * count,
        "nodes_nodeids": list(range(count)),
        "nodes_featureids": [0] * count,
        "nodes_modes": ["BRANCH_LEQ", "LEAF"] * length + ["LEAF"],
        "nodes_values": [float(i // 2) for i in range(count)],
        "nodes_truenodeids": [i + 1 for i in range(count)],
        "nodes_falsenodeids": [i + 2 for i in range(count)],
        "target_treeids": [0] * (length + 1),
        "target_nodeids": [*range(1, count, 2), count - 1],
        "target_ids": [0] * (length + 1),
        "target_weights": [float(i) for i in range(length + 1)],
    }


def test_a_very_deep_tree_is_a_loop(target):
    model, feeds = ml_model("TreeEnsembleRegressor", f32([[-1], [77.5], [500]]), **chain(200))
    runner = target.runner(model)
    assert runner.run(feeds)[0].tolist() == [[0], [78], [200]]
    assert runner._last_plan.dispatches < 10


def test_the_work_follows_the_depth_and_not_the_number_of_nodes():
    def plan(**trees):
        model, feeds = ml_model("TreeEnsembleRegressor", features(512), **trees)
        return CPU.runner(model).plan(feeds)

    thin = plan(**chain(10))
    bushy = plan(**named_trees("target", lambda tree: [0], 1, 10, full=True), n_targets=1)
    assert sum(x.flops for x in bushy.kernels) < 2 * sum(x.flops for x in thin.kernels)
    assert bushy.scratch_bytes < 2 * thin.scratch_bytes


def test_batches_of_similar_sizes_share_a_plan(target):
    model, _ = EVERYWHERE["boosted classes"]
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    runner = target.runner(model)
    for rows in 40, 33, 37:
        feeds = {"x0": X[:rows]}
        for actual, expected in zip(runner.run(feeds), reference(model, feeds), strict=True):
            assert_agrees(actual, expected)
    # A size becomes dynamic once it has changed, unless the target asks for a plan for each.
    assert runner._last_plan.plans == (3 if target.flags else 2)


def test_a_float64_threshold_is_not_rounded_to_the_features_type():
    trees = chain(1) | {"nodes_values": None, "nodes_values_as_tensor": np.array([0.1, 0, 0])}
    x = f32([[0.1], [np.nextafter(f32(0.1), 0)]])  # the first is just above a tenth
    assert CPU.run(*ml_model("TreeEnsembleRegressor", x, **trees))[0].tolist() == [[1], [0]]


def test_two_classes_that_both_have_weights_go_by_the_higher_score():
    """ONNX Runtime gives 1 for any positive score of the second, whatever the labels are."""
    model, feeds = classifier([5, 7], lambda tree: [0, 1], low=0)
    labels, scores = CPU.run(model, feeds)
    assert_agrees(scores, reference(model, feeds)[1])
    np.testing.assert_array_equal(labels, i64([5, 7])[scores.argmax(1)])


def test_a_half_precision_ensemble_with_a_logistic_transform():
    """ONNX Runtime has no float16 form, and takes the specification's 2 for a softmax."""
    (margins,) = reference(*ensemble(f32))
    (y,) = CPU.run(*ensemble(np.float16, post_transform=2))
    assert_agrees(y, np.float16(1 / (1 + np.exp(-margins))))


def test_an_unknown_category_fails_the_run_if_zeros_are_not_allowed():
    model, _ = ml_model("OneHotEncoder", i64([1, 4]), cats_int64s=[4, 1], zeros=0)
    assert CPU.run(model, [i64([1, 4])])[0].tolist() == [[0, 1], [1, 0]]
    assert "OneHotEncoder" in refusal(ingot.InputError, CPU.run, model, [i64([1, 2])])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_falsenodeids": [2, 0, 0, 0, 0]}, "a tree has a cycle"),
        ({"nodes_truenodeids": [0, 0, 3, 0, 0]}, "a tree has a cycle"),
        ({"nodes_truenodeids": [1, 0, 9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_featureids": [0, 0, 4, 0, 0]}, "tests feature 4, but the input has 4"),
        ({"nodes_featureids": [0, 0]}, "nodes_featureids"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF", "LEAF", "LEAF"]}, "unknown mode 'BRANCH'"),
        ({"target_ids": [0, 1, 0]}, "a weight for target 1, but there are 1"),
        ({"target_nodeids": [1, 3, -1]}, "tree 0 has no node -1"),
        ({"base_values": [1.0, 2.0]}, "base_values"),
    ],
)
def test_a_damaged_tree_is_refused(change, message):
    model, _ = ml_model("TreeEnsembleRegressor", X, **chain(2) | change)
    assert message in refusal(ingot.ModelError, CPU.load, model)


def test_labels_that_are_strings_are_refused_with_the_remedy():
    model, _ = linear("LinearClassifier", 2, classlabels_strings=["a", "b"])
    assert "export the model without strings" in refusal(ingot.UnsupportedError, CPU.load, model)
