"""LightGBM and a logistic regression on the columns that `shoal init` chose.

Each tries a few settings, keeps the one with the least log loss on the held-out rows, and is then
fitted to all rows, as Shoal's model finishes on its holdout.
"""

import itertools

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder, normalize

TREE_SETTINGS = [
    {"num_leaves": 15, "min_data_in_leaf": 100, "cat_smooth": 50},
    {"num_leaves": 63, "min_data_in_leaf": 20},
]
INVERSE_PENALTIES = [0.03, 0.2, 1]
MOST_BAG_ITEMS_FOR_TREES = 200
MOST_CATEGORIES_FOR_TREES = 100


def held_out_rows(train, holdout):
    """The very rows of a holdout of the latest. Any other is drawn anew, with the same share."""
    random = np.random.default_rng(0)
    if not isinstance(holdout, dict):
        return random.random(len(train)) < holdout
    if "last" in holdout:
        return np.arange(len(train)) >= (1 - holdout["last"]) * len(train)
    column = train[holdout["column"]]
    if "share" in holdout:
        groups, values = pd.factorize(column)
        return (random.random(len(values)) < holdout["share"])[groups]
    try:
        return (pd.to_numeric(column) >= pd.to_numeric(holdout["from"])).to_numpy()
    except (TypeError, ValueError):
        start = pd.to_datetime(holdout["from"], utc=True)
        return (pd.to_datetime(column, utc=True) >= start).to_numpy()


def read_inputs(drafted, train, test, most_bag_items=None):
    """The numbers, single ids and bags' counts of the training rows and then the test rows."""
    rows = pd.concat([train, test], ignore_index=True)
    numbers = rows[drafted["numeric"]].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    tables = drafted["tables"]
    ids = rows[[name for name in tables if not tables[name]["bag"]]].astype(str)
    bags = []
    for name in (name for name in tables if tables[name]["bag"]):
        counter = CountVectorizer(analyzer=split_bag, max_features=most_bag_items, dtype=float)
        bags.append(counter.fit(train[name]).transform(rows[name]))
    return numbers, ids, bags


def split_bag(cell):
    if cell is None:
        return []
    return [item for item in cell.split("|") if item] if isinstance(cell, str) else map(str, cell)


def fit_lightgbm(drafted, train, held_out, test):
    numbers, ids, bags = read_inputs(drafted, train, test, MOST_BAG_ITEMS_FOR_TREES)
    ids = ids.drop(columns=drafted["numeric"], errors="ignore")  # Trees split a number anywhere.
    codes = [pd.factorize(ids[name])[0] for name in ids]
    many = [i for i, column in enumerate(codes) if column.max() >= MOST_CATEGORIES_FOR_TREES]
    x = np.column_stack([*codes, numbers, *(bag.toarray() for bag in bags)]).astype(np.float32)
    labels = train[drafted["label"]].astype(float).to_numpy()

    def fit(settings, use, rows, rounds):
        """Returns the model and its inputs. `use` says what becomes of ids with many values."""
        inputs, rows = x.copy(), np.flatnonzero(rows)
        encoded = [] if use == "categories" else many
        if use == "nothing":
            inputs[:, many] = 0
        elif use == "mean labels":
            encoder = TargetEncoder(smooth=10, cv=KFold(5, shuffle=True, random_state=0))
            out_of_fold = encoder.fit_transform(x[rows][:, encoded], labels[rows])
            inputs[:, encoded] = encoder.transform(x[:, encoded])
            inputs[np.ix_(rows, encoded)] = out_of_fold
        categories = [i for i in range(len(codes)) if i not in encoded]
        data = lightgbm.Dataset(inputs[rows], labels[rows], categorical_feature=categories)
        stops = len(rows) < len(train)
        judged = data.create_valid(inputs[: len(train)][held_out], labels[held_out])
        fixed = {"objective": "binary", "learning_rate": 0.05, "feature_fraction": 0.7}
        model = lightgbm.train(
            fixed | settings | {"verbose": -1},
            data,
            rounds,
            valid_sets=[judged] if stops else [],
            callbacks=[lightgbm.early_stopping(50, verbose=False)] if stops else [],
        )
        return model, inputs

    choices = itertools.product(
        TREE_SETTINGS, ["categories", "mean labels", "nothing"][: 3 if many else 1]
    )
    tried = [(fit(*choice, ~held_out, 3000)[0], choice) for choice in choices]
    best, choice = min(tried, key=lambda each: each[0].best_score["valid_0"]["binary_logloss"])
    model, inputs = fit(*choice, np.ones(len(train), bool), best.best_iteration)
    return model.predict(inputs[len(train) :])


def fit_logistic(drafted, train, held_out, test):
    numbers, ids, bags = read_inputs(drafted, train, test)
    parts = [normalize(bag) for bag in bags]
    if numbers.size:
        logs = np.sign(numbers) * np.log1p(np.abs(numbers))
        parts.append(np.nan_to_num(StandardScaler().fit(logs[: len(train)]).transform(logs)))
    if ids.size:
        parts.append(OneHotEncoder(handle_unknown="ignore").fit(ids[: len(train)]).transform(ids))
    x = scipy.sparse.hstack([scipy.sparse.csr_matrix(part) for part in parts], format="csr")
    known, labels = x[: len(train)], train[drafted["label"]].astype(float).to_numpy()

    def fit(inverse_penalty, rows):
        return LogisticRegression(C=inverse_penalty, max_iter=500).fit(known[rows], labels[rows])

    def held_out_loss(inverse_penalty):
        model = fit(inverse_penalty, ~held_out)
        return log_loss(labels[held_out], model.predict_proba(known[held_out]))

    model = fit(min(INVERSE_PENALTIES, key=held_out_loss), slice(None))
    return model.predict_proba(x[len(train) :])[:, 1]
