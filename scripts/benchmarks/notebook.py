"""What a plain notebook does with a file: the rival of `adclick train`."""

import sys

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

table = pd.read_csv(sys.argv[1])
train, test, train_clicks, test_clicks = train_test_split(
    table[["Time Spent on Site", "Salary"]], table["Clicked"], test_size=0.2, random_state=0
)
pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(train, train_clicks)
print(classification_report(test_clicks, pipeline.predict(test)))
