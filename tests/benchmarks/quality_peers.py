"""LightGBM and a logistic regression on the columns that `shoal init` chose.

Each tries a few settings, keeps the one with the least log loss on the held-out rows, and is then
fitted to all rows, as Shoal's model finishes on its holdout.
"""

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder, StandardScaler, normalize

TREE_SETTINGS = [
    {"num_leaves": 15, "min_data_in_leaf": 100, "cat_smooth": 50},
    {"num_leaves": 63, "min_data_in_leaf": 20},
]
INVERSE_PENALTIES = [0.03, 0.2, 1]
MOST_BAG_ITEMS_FOR_TREES = 200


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
    x = np.column_stack([*codes, numbers, *(bag.toarray() for bag in bags)]).astype(np.float32)
    known, labels = x[: len(train)], train[drafted["label"]].astype(float).to_numpy()

    def fit(settings, rows, rounds, stops):
        kinds = {"categorical_feature": list(range(len(codes)))}
        data = lightgbm.Dataset(known[rows], labels[rows], **kinds)
        fixed = {"objective": "binary", "learning_rate": 0.05, "feature_fraction": 0.7}
        return lightgbm.train(
            fixed | settings | {"verbose": -1},
            data,
            rounds,
            valid_sets=[data.create_valid(known[held_out], labels[held_out])] if stops else [],
            callbacks=[lightgbm.early_stopping(50, verbose=False)] if stops else [],
        )

    tried = [(fit(settings, ~held_out, 3000, stops=True), settings) for settings in TREE_SETTINGS]
    best, settings = min(tried, key=lambda each: each[0].best_score["valid_0"]["binary_logloss"])
    return fit(settings, slice(None), best.best_iteration, stops=False).predict(x[len(train) :])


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
