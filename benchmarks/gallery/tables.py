"""The gallery's data: public tables, with their numbers standardised."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

from bayes_sparse._runtime.arrays import Array

Arguments = dict[str, Array]


def standardised(frame: pd.DataFrame) -> Array:
    values = pd.get_dummies(frame, drop_first=True).to_numpy(float)
    return (values - values.mean(axis=0)) / values.std(axis=0)


def codes(column: pd.Series) -> Array:
    return pd.factorize(column, sort=True)[0]


@cache
def table(data: Path, name: str) -> pd.DataFrame:
    path = data / "tables" / f"{name}.csv.gz"
    return pd.read_csv(path, index_col="rownames", keep_default_na=name == "lung")


def births(data: Path) -> Arguments:
    frame = table(data, "birthwt").astype({"race": str})
    X = standardised(frame[["age", "lwt", "race", "smoke", "ptl", "ht", "ui", "ftv"]])
    return {"X": X, "y": frame["bwt"].to_numpy() / 1000}


def low_births(data: Path) -> Arguments:
    return births(data) | {"y": table(data, "birthwt")["low"].to_numpy()}


def births_and_visits(data: Path) -> Arguments:
    frame = table(data, "birthwt").astype({"race": str})
    X = standardised(frame[["age", "lwt", "race", "smoke", "ptl"]])
    return {"X": X, "y": frame["bwt"].to_numpy() / 1000, "irritable": frame["ui"].to_numpy()}


def houses(data: Path) -> Arguments:
    """The first thousand sales. Sums of other columns are left out."""
    frame = table(data, "ames")[:1000]
    numbers = frame.select_dtypes("number").drop(columns=["Sale_Price", "Gr_Liv_Area", "Pool_Area"])
    return {"X": standardised(numbers), "y": standardised(np.log(frame[["Sale_Price"]]))[:, 0]}


def few_house_columns(data: Path) -> Arguments:
    frame = table(data, "ames")
    X = standardised(frame[["Gr_Liv_Area", "Year_Built", "Total_Bsmt_SF", "Garage_Cars"]])
    return {"X": X, "y": standardised(np.log(frame[["Sale_Price"]]))[:, 0]}


def houses_by_place(data: Path) -> Arguments:
    frame = table(data, "ames")
    groups = {"place": codes(frame["Neighborhood"]), "kind": codes(frame["MS_SubClass"])}
    return few_house_columns(data) | groups


def leavers(data: Path) -> Arguments:
    frame = table(data, "attrition")
    X = standardised(
        frame.select_dtypes("number").join(frame[["OverTime", "Gender", "MaritalStatus"]])
    )
    return {"X": X, "y": (frame["Attrition"] == "Yes").to_numpy(int)}


def leavers_by_role(data: Path) -> Arguments:
    frame = table(data, "attrition")
    X = standardised(frame[["Age", "DistanceFromHome", "OverTime", "MaritalStatus"]])
    return leavers(data) | {"X": X, "role": codes(frame["JobRole"])}


def leavers_by_category(data: Path) -> Arguments:
    """Each category is a group of columns. The first 500 staff."""
    frame = table(data, "attrition")[:500]
    names = ["BusinessTravel", "Education", "EducationField", "EnvironmentSatisfaction", "Gender"]
    names += ["JobInvolvement", "JobSatisfaction", "MaritalStatus", "OverTime", "WorkLifeBalance"]
    parts = [standardised(frame[[name]]) for name in names]
    group = np.repeat(np.arange(len(names)), [part.shape[1] for part in parts])
    return {"X": np.hstack(parts), "y": (frame["Attrition"] == "Yes").to_numpy(int), "group": group}


def marital_status(data: Path) -> Arguments:
    frame = table(data, "attrition")
    X = standardised(frame[["Age", "Attrition", "Gender", "MonthlyIncome", "NumCompaniesWorked"]])
    return {"X": X, "y": codes(frame["MaritalStatus"])}


def share_of_career(data: Path) -> Arguments:
    frame = table(data, "attrition")
    share = (frame["YearsAtCompany"] + 0.5) / (frame["TotalWorkingYears"] + 1)
    X = standardised(frame[["Age", "NumCompaniesWorked", "JobLevel", "OverTime"]])
    return {"X": X, "y": share.to_numpy()}


def sleep(data: Path) -> Arguments:
    frame = table(data, "sleepstudy")
    days, reaction = frame["Days"].to_numpy(float), frame["Reaction"].to_numpy()
    return {"days": days - days.mean(), "subject": codes(frame["Subject"]), "y": reaction}


def seizures(data: Path) -> Arguments:
    frame = table(data, "epil")
    return {"X": standardised(frame[["trt", "lbase", "lage", "V4"]]), "y": frame["y"].to_numpy()}


def seizures_by_patient(data: Path) -> Arguments:
    return seizures(data) | {"subject": codes(table(data, "epil")["subject"])}


def survival(data: Path) -> Arguments:
    frame = table(data, "lung").dropna(subset=["ph.ecog"])
    X = standardised(frame[["age", "sex", "ph.ecog"]])
    return {
        "X": X,
        "y": frame["time"].to_numpy() / 365,
        "censored": (frame["status"] == 1).to_numpy(),
    }


def opinions(data: Path) -> Arguments:
    frame = table(data, "WVS")
    order = {"Too Little": 0, "About Right": 1, "Too Much": 2}
    return {
        "X": standardised(frame.drop(columns="poverty")),
        "y": frame["poverty"].map(order).to_numpy(),
    }


def leukaemia(data: Path) -> Arguments:
    arrays = loadmat(data / "microarray" / "ALLAML.mat")
    return {
        "X": standardised(pd.DataFrame(arrays["X"])),
        "y": (arrays["Y"].ravel() == 2).astype(int),
    }
