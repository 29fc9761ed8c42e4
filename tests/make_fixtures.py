"""Write fixtures/: small models from other people's trainers and exporters, with what they were trained at.

cases.json lists each model with its data, its true hyperparameters, and its own runtime's outputs for the first rows.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import safetensors.numpy
from liblinear import liblinearutil
from libsvm import svmutil
from skl2onnx import to_onnx
from sklearn import datasets
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, PolynomialFeatures, StandardScaler, scale
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.tree import DecisionTreeClassifier

OUT = Path(__file__).with_name("fixtures")
SHOWN = 4
warnings.simplefilter("ignore")
onnxruntime.set_default_logger_severity(4)
cases = []

wine, diabetes = datasets.load_wine(), datasets.load_diabetes(scaled=False)
columns = ["alcohol", "malic_acid", "ash", "alkalinity", "magnesium"]
raw = pd.DataFrame(wine.data[:, :5], columns=columns)
standard = pd.DataFrame(scale(raw).round(3), columns=columns)
patients = pd.DataFrame(diabetes.data[:120, [0, 2, 3, 8, 9]], columns=["age", "bmi", "bp", "s5", "s6"])
progress = pd.Series(diabetes.target[:120] / 100)
kinds = pd.Series(np.array(["barolo", "grignolino", "barbera"])[wine.target])
mixed = raw[["alcohol", "ash"]].astype(np.float32)
mixed.loc[::9, "ash"] = np.nan
mixed["Colour depth"] = pd.qcut(wine.data[:, 9], 3, labels=["pale", "ruby, clear", "deep"]).astype(str)
mixed["hue"] = np.where(wine.data[:, 10] > 1, "warm", "cool")
mixed["tier"] = (wine.data[:, 12] // 500).astype(np.int64)
DATA = {
    "two.csv": (standard, pd.Series(wine.target == 2).astype(int)),
    "two_raw.csv": (raw, pd.Series(wine.target == 2).astype(int)),
    "three.csv": (standard, kinds),
    "patients.csv": (patients, progress),
    "mixed.csv": (mixed, pd.Series(np.where(wine.target == 2, "yes", "no"))),
}
for name, (x, y) in DATA.items():
    x.assign(target=y).to_csv(OUT / name, index=False)
weights = 1 + np.arange(len(standard)) % 3
standard.assign(weight=weights, target=DATA["two.csv"][1]).to_csv(OUT / "weighted.csv", index=False)
DATA["weighted.csv"] = DATA["two.csv"]


def record(model, data, objective, truth, outputs=None, tolerance=0.02, flags=(), score=None):
    loss, penalty = objective.split()
    outputs = None if outputs is None else np.asarray(outputs, float)[:SHOWN].ravel().tolist()
    entry = {"model": model, "data": data, "flags": flags, "loss": loss, "penalty": penalty, "truth": truth}
    cases.append(entry | {"tolerance": tolerance, "outputs": outputs, "score": score or {}})


def export(name, model, x, dtype=np.float32):
    last = model[-1] if hasattr(model, "steps") else model
    plain = isinstance(last, LinearSVC | RidgeClassifier)
    options = {id(last): {"nocl": False} if plain else {"zipmap": False}} if hasattr(last, "classes_") else None
    sample = x[:1] if x is mixed else x.to_numpy(dtype)[:1]
    proto = to_onnx(model, sample, name="model", options=options).SerializeToString()
    (OUT / f"{name}.onnx").write_bytes(proto)
    session = onnxruntime.InferenceSession(proto)
    if x is mixed:
        feed = {given.name: x[[column]].to_numpy() for given, column in zip(session.get_inputs(), x, strict=True)}
    else:
        feed = {"X": x.to_numpy(dtype)}
    return session.run(None, feed)[-1]


def onnx(name, data, objective, truth, *steps, dtype=np.float32, fit=None, change=None, **options):
    x, y = DATA[data]
    model = make_pipeline(*steps) if len(steps) > 1 else steps[0]
    given = x if x is mixed else x.to_numpy()
    model.fit(given, y, **(fit or {}))
    if change:
        change(steps[-1])
    if not hasattr(steps[-1], "classes_"):
        score = {"r2": r2_score(y, model.predict(given))}
    else:
        score = {"balanced_accuracy": balanced_accuracy_score(y, model.predict(given))}
        if y.nunique() == 2 and hasattr(model, "decision_function"):
            score["auc"] = roc_auc_score(y, model.decision_function(given))
    record(f"{name}.onnx", data, objective, truth, export(name, model, x, dtype), score=score, **options)


def to_int8(model):
    step = np.abs(model.coef_).max() / 127
    model.coef_ = np.round(model.coef_ / step) * step


def to_two_decimals(model):
    model.coef_, model.intercept_ = model.coef_.round(2), model.intercept_.round(2)


def logistic(c, **options):
    return LogisticRegression(C=c, random_state=0, **options)


S = StandardScaler
onnx("ridge", "patients.csv", "squared l2", {"alpha": 3}, S(), Ridge(3), tolerance=1e-5)
onnx("ridge_f64", "patients.csv", "squared l2", {"alpha": 3}, S(), Ridge(3), dtype=np.float64, tolerance=1e-8)
onnx("ridge_int8", "patients.csv", "squared l2", {"alpha": 3}, S(), Ridge(3), change=to_int8, tolerance=1e-3)
onnx("ridge_pca", "patients.csv", "squared l2", {"alpha": 3}, MinMaxScaler(), PCA(3), Ridge(3))
onnx("ridge_polynomial", "patients.csv", "squared l2", {"alpha": 3}, S(), PolynomialFeatures(2), Ridge(3))
onnx("ridge_classifier", "three.csv", "squared l2", {"alpha": 8}, RidgeClassifier(8, class_weight="balanced"))
onnx("lasso", "patients.csv", "squared l1", {"alpha": 0.04}, S(), Lasso(0.04))
onnx(
    "elastic_net",
    "patients.csv",
    "squared elastic-net",
    {"alpha": 0.1, "l1_ratio": 0.3},
    S(),
    ElasticNet(0.1, l1_ratio=0.3),
)
onnx("logistic", "two.csv", "logistic l2", {"C": 0.2}, logistic(0.2))
onnx("logistic_scaled", "two_raw.csv", "logistic l2", {"C": 0.2}, S(), logistic(0.2))
onnx("logistic_f64", "two_raw.csv", "logistic l2", {"C": 0.2}, S(), logistic(0.2), dtype=np.float64)
onnx("logistic_l1", "two.csv", "logistic l1", {"C": 0.2}, logistic(0.2, l1_ratio=1, solver="liblinear"))
onnx("logistic_balanced", "two.csv", "logistic l2", {"C": 0.1}, logistic(0.1, class_weight="balanced"))
onnx(
    "logistic_stated",
    "two.csv",
    "logistic l2",
    {"C": 0.1},
    logistic(0.1, class_weight={1: 6}),
    flags=["--class-weight", "1=6"],
)
onnx(
    "logistic_weighted",
    "weighted.csv",
    "logistic l2",
    {"C": 0.1},
    logistic(0.1),
    fit={"sample_weight": weights},
    flags=["--weight", "weight"],
)
onnx("softmax", "three.csv", "logistic l2", {"C": 0.2}, logistic(0.2))
onnx("softmax_rounded", "three.csv", "logistic l2", {"C": 0.2}, logistic(0.2), change=to_two_decimals)
onnx("one_against_rest", "three.csv", "logistic l2", {"C": 0.2}, OneVsRestClassifier(logistic(0.2)))
onnx("hinge", "two.csv", "hinge l2", {"C": 0.05}, LinearSVC(C=0.05, loss="hinge", random_state=0))
onnx("squared_hinge", "three.csv", "squared-hinge l2", {"C": 0.05}, LinearSVC(C=0.05, class_weight="balanced"))
onnx("svc", "two_raw.csv", "hinge l2", {"C": 2.5}, S(), SVC(C=2.5), tolerance=1e-6)
onnx(
    "svc_balanced",
    "three.csv",
    "hinge l2",
    {"C": 0.7},
    SVC(C=0.7, kernel="poly", coef0=1, class_weight="balanced"),
    tolerance=1e-6,
)
onnx("svr", "patients.csv", "epsilon-insensitive l2", {"C": 0.6}, S(), SVR(C=0.6), tolerance=1e-6)
small = {"hidden_layer_sizes": [4], "activation": "logistic", "solver": "lbfgs", "max_iter": 5000, "random_state": 0}
onnx("mlp_classifier", "two.csv", "logistic l2", {"alpha": 0.8}, MLPClassifier(alpha=0.8, **small))
onnx("mlp_regressor", "patients.csv", "squared l2", {"alpha": 0.8}, S(), MLPRegressor(alpha=0.8, **small))
encoders = ColumnTransformer(
    [
        ("numbers", make_pipeline(SimpleImputer(), S()), ["alcohol", "ash"]),
        ("words", OneHotEncoder(), ["Colour depth"]),
        ("ordered", OrdinalEncoder(), ["hue"]),
        ("levels", OneHotEncoder(drop="first"), ["tier"]),
    ]
)
onnx("pipeline", "mixed.csv", "logistic l2", {"C": 0.1}, encoders, logistic(0.1, class_weight="balanced"))

# Models that must not end as leaks.
x, y = DATA["two.csv"]
export("tree", DecisionTreeClassifier(max_depth=2, random_state=0).fit(x.to_numpy(), y), x)
export("svc_hard_margin", SVC(C=1e4, gamma=1).fit(x.to_numpy(), y), x)
export("least_squares", LinearRegression().fit(patients.to_numpy(), progress), patients)
broken = Ridge().fit(patients.to_numpy(), progress)
broken.coef_[2] = np.nan
export("nan", broken, patients)
np.savez(OUT / "pickled.npz", coef=np.array([{"a": 1}], dtype=object))

# Arrays, bare weights and the text formats.
x, y = standard.to_numpy(), wine.data[:, 6]
np.savez_compressed(OUT / "real.npz", x=np.asfortranarray(x), y=y)
np.savez_compressed(OUT / "words.npz", x=x.astype(">f4"), y=kinds.to_numpy(str))
np.save(OUT / "real.npy", np.column_stack([x, y]))
kernel = KernelRidge(alpha=0.3, kernel="rbf", gamma=0.15).fit(x, y)
arrays = {"dual_coef": kernel.dual_coef_, "support_vectors": x, "kernel": "rbf"}
np.savez_compressed(OUT / "kernel_ridge.npz", **arrays, gamma=0.15)
record("kernel_ridge.npz", "real.npz", "squared l2", {"alpha": 0.3}, kernel.predict(x), 1e-8)
np.savez_compressed(OUT / "kernel_ridge_no_gamma.npz", **arrays)
record("kernel_ridge_no_gamma.npz", "real.npy", "squared l2", {"alpha": 0.3, "gamma": 0.15}, None, 1e-7)
model = logistic(0.4).fit(x, kinds)
tensors = {"fc.weight": np.ascontiguousarray(model.coef_, np.float16), "fc.bias": model.intercept_.astype(np.float16)}
safetensors.numpy.save_file(tensors, OUT / "softmax.safetensors")
record("softmax.safetensors", "words.npz", "logistic l2", {"C": 0.4}, x @ tensors["fc.weight"].T + tensors["fc.bias"])

labels = wine.target + 1
datasets.dump_svmlight_file(x, labels, str(OUT / "three.libsvm"), zero_based=False)
machine = svmutil.svm_train(labels, x, "-c 0.75 -q")
svmutil.svm_save_model(str(OUT / "libsvm.model"), machine)
record("libsvm.model", "three.libsvm", "hinge l2", {"C": 0.75}, svmutil.svm_predict(labels, x, machine, "-q")[2], 1e-6)
labels = np.where(wine.target == 2, 1, -1)
datasets.dump_svmlight_file(x, labels, str(OUT / "two.libsvm"), zero_based=True)
machine = liblinearutil.train(labels, x, "-s 0 -c 0.3 -B 2 -e 1e-6 -q")
liblinearutil.save_model(str(OUT / "liblinear.model"), machine)
record(
    "liblinear.model", "two.libsvm", "logistic l2", {"C": 0.3}, liblinearutil.predict(labels, x, machine, "-q")[2], 1e-4
)

(OUT / "cases.json").write_text("[\n" + ",\n".join(json.dumps(case) for case in cases) + "\n]\n")
