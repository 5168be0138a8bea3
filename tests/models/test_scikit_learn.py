"""Forests, boosted trees and pipelines as skl2onnx exports them, against ONNX Runtime."""

import ingot
import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import datasets, ensemble, linear_model, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from support import CPU, assert_agrees, reference, refusal

FEW = {"n_estimators": 20, "random_state": 0}


def scaled(*steps):
    return make_pipeline(preprocessing.StandardScaler(), *steps)


def mixed_columns(last):
    signs = preprocessing.Binarizer(threshold=13.0)
    rest = make_pipeline(SimpleImputer(), preprocessing.RobustScaler())
    columns = make_column_transformer((signs, [0, 1]), (rest, [2, 3, 4]))
    return make_pipeline(columns, preprocessing.Normalizer(), last)


CLASSIFIERS = {
    "tree": lambda: tree.DecisionTreeClassifier(random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(n_estimators=21, random_state=0),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(min_samples_leaf=3, **FEW),
    "boosting": lambda: ensemble.GradientBoostingClassifier(**FEW),
    "AdaBoost": lambda: ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
    "logistic": lambda: scaled(PCA(5), linear_model.LogisticRegression()),
    "ridge": lambda: scaled(SelectKBest(k=6), linear_model.RidgeClassifier()),
    "columns": lambda: mixed_columns(linear_model.LogisticRegression()),
    "linear SVM": svm.LinearSVC,
    "SVM": lambda: scaled(svm.SVC()),
}
REGRESSORS = {
    "forest": lambda: ensemble.RandomForestRegressor(**FEW),
    "boosting": lambda: ensemble.GradientBoostingRegressor(**FEW),
    "isolation": lambda: ensemble.IsolationForest(n_estimators=4, random_state=0),
    "ridge": lambda: scaled(preprocessing.PolynomialFeatures(), linear_model.Ridge()),
    "columns": lambda: mixed_columns(linear_model.LinearRegression()),
    "SVM": lambda: scaled(svm.SVR()),
}


def export(estimator, x, y, options=None):
    x = x.astype(np.float32)
    estimator.fit(x[::2], y[::2])
    opsets = {"": 21, "ai.onnx.ml": 3}
    return to_onnx(estimator, x[:1], options=options, target_opset=opsets), {"X": x}


def check(device, model, feeds):
    loaded = device.load(model)
    for rows in slice(None), slice(1):
        part = {"X": feeds["X"][rows]}
        for actual, expected in zip(loaded.run(part), reference(model, part), strict=True):
            assert_agrees(actual, expected)


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("data", [datasets.load_breast_cancer, datasets.load_wine])
def test_classifiers(device, data, name):
    estimator = CLASSIFIERS[name]()
    last = estimator[-1] if hasattr(estimator, "steps") else estimator
    options = None if isinstance(last, svm.LinearSVC) else {id(last): {"zipmap": False}}
    check(device, *export(estimator, *data(return_X_y=True), options))


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressors(device, name):
    check(device, *export(REGRESSORS[name](), *datasets.load_diabetes(return_X_y=True)))


def test_the_default_export_is_refused_with_the_remedy():
    model, _ = export(CLASSIFIERS["tree"](), *datasets.load_wine(return_X_y=True))
    assert "options={'zipmap': False}" in refusal(ingot.UnsupportedError, CPU.load, model)
