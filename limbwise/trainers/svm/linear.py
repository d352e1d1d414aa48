"""Fitting one linear SVM."""

import numpy as np
from sklearn.svm import LinearSVC


def fit_linear_svm(features: np.ndarray, positive: np.ndarray, c: float) -> np.ndarray:
    """The weights and then the bias. With only one class, the classifier is constant."""
    if positive.all() or not positive.any():
        return np.append(np.zeros(features.shape[1]), 1 if positive.any() else -1)
    # liblinear regularises the bias too; a larger constant feature makes that matter less.
    svm = LinearSVC(C=c, dual=False, intercept_scaling=3).fit(features, positive)
    return np.append(svm.coef_[0], svm.intercept_)
