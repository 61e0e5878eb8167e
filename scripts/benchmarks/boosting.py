"""What a notebook does with LightGBM or CatBoost. It prints the held-out log loss.

Arguments: the library, the file, the seed, the target, then the numbers and the categories as JSON.
"""

import json
import sys

import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

library, file, seed, target = sys.argv[1:5]
numbers, categories = map(json.loads, sys.argv[5:])
table = pd.read_csv(
    file,
    sep="\t" if file.endswith(".tsv") else ",",
    usecols=[target, *numbers, *categories],
    dtype=dict.fromkeys(categories, "category" if library == "LightGBM" else str),
    encoding="latin-1",
)
clicked = table.pop(target).isin([1, "yes"])
if library == "CatBoost":
    table[categories] = table[categories].fillna("")
rest, test, rest_clicked, test_clicked = train_test_split(
    table, clicked, test_size=0.2, random_state=int(seed)
)
train, check, train_clicked, check_clicked = train_test_split(
    rest, rest_clicked, test_size=0.15, random_state=0
)
if library == "LightGBM":
    import lightgbm

    model = lightgbm.LGBMClassifier(n_estimators=2000, learning_rate=0.05, verbose=-1)
    stopping = [lightgbm.early_stopping(50, verbose=False)]
    model.fit(train, train_clicked, eval_set=[(check, check_clicked)], callbacks=stopping)
else:
    import catboost

    model = catboost.CatBoostClassifier(
        cat_features=categories, early_stopping_rounds=50, verbose=0, allow_writing_files=False
    )
    model.fit(train, train_clicked, eval_set=(check, check_clicked))
print(log_loss(test_clicked, model.predict_proba(test)[:, 1]))
