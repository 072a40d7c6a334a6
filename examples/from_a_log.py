"""From a CSV file of made-up patients to a better policy, and an interval for its survival rate."""

from pathlib import Path

import pandas as pd

import fastrl

table = pd.read_csv(Path(__file__).with_name("patients.csv"))
columns = {"episode": "patient", "time": "date", "state": "condition", "action": "treatment"}
data = fastrl.Dataset(table, **columns, reward="went_home", terminated=True)
train, test = data.split(0.5, seed=0)
better = fastrl.improve_policy(train, gamma=1)

print(data, better.to_frame(), sep="\n")
print("As logged:", fastrl.evaluate_offline(test, gamma=1, seed=0))
print("Improved: ", fastrl.evaluate_offline(test, better, gamma=1, seed=0))
