"""The gallery's data: public tables, with their numbers standardised."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline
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
    return pd.read_csv(path, index_col="rownames", keep_default_na=name in ("lung", "pbcseq"))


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


def answers(data: Path) -> Arguments:
    frame = table(data, "VerbAgg")
    y = (frame["r2"] == "Y").to_numpy(int)
    return {"person": codes(frame["id"]), "item": codes(frame["item"]), "y": y}


def first_answers(data: Path) -> Arguments:
    """Those of the first 80 people."""
    frame = table(data, "VerbAgg").query("id <= 80")
    X, y = standardised(frame[["btype", "situ", "mode"]]), (frame["r2"] == "Y").to_numpy(int)
    return {"X": X, "person": codes(frame["id"]), "y": y}


def ratings(data: Path, rows: int | None = None) -> Arguments:
    frame = table(data, "InstEval")[:rows]
    groups = {"student": "s", "lecturer": "d", "department": "dept"}
    found = {name: codes(frame[column]) for name, column in groups.items()}
    return found | {"service": frame["service"].to_numpy(float), "y": frame["y"].to_numpy(float)}


def first_ratings(data: Path) -> Arguments:
    return ratings(data, 5000)


def houses_by_year(data: Path) -> Arguments:
    frame = table(data, "ames")
    X = standardised(frame[["Gr_Liv_Area", "Garage_Cars"]])
    return few_house_columns(data) | {"X": X, "year": codes(frame["Year_Built"])}


def houses_built(data: Path) -> Arguments:
    """How many of the houses were built in each year from 1900 to 2009."""
    return {"y": np.bincount(table(data, "ames")["Year_Built"], minlength=2010)[1900:2010]}


def houses_on_a_grid(data: Path) -> Arguments:
    """The town in 20 × 20 squares. Those with sales are neighbours of their nearest four."""
    frame = table(data, "ames")
    x, y = (pd.cut(frame[name], 20, labels=False) for name in ("Longitude", "Latitude"))
    squares, square = np.unique(np.column_stack([x, y]), axis=0, return_inverse=True)
    distance = np.linalg.norm(squares[:, None] - squares, axis=2)
    is_near = (distance <= np.sort(distance, axis=1)[:, [4]]) & (distance > 0)
    return few_house_columns(data) | {"square": square, "near": 1.0 * (is_near | is_near.T)}


def houses_with_categories(data: Path) -> Arguments:
    """The first thousand sales, in 91 columns."""
    frame = table(data, "ames")[:1000]
    names = [
        "Neighborhood",
        "MS_SubClass",
        "Overall_Cond",
        "Foundation",
        "Garage_Type",
        "Lot_Config",
    ]
    found = houses(data)
    return found | {"X": np.hstack([found["X"], standardised(frame[names])])[:, :91]}


def concrete(data: Path) -> Arguments:
    """`basis` has 30 cubic B-splines of the cement."""
    frame = table(data, "concrete")
    cement = frame["cement"].to_numpy()
    knots = cement.min() + np.ptp(cement) * np.arange(-3, 31) / 27
    basis = BSpline.design_matrix(cement, knots, 3, extrapolate=True).toarray()
    X = standardised(frame[["water", "blast_furnace_slag", "fly_ash"]].join(np.log(frame["age"])))
    return {"X": X, "basis": basis, "y": standardised(frame[["compressive_strength"]])[:, 0]}


def first_visits(data: Path) -> Arguments:
    frame = table(data, "pbcseq").query("day == 0")
    x, y = standardised(frame[["albumin"]].join(np.log(frame["bili"]))).T
    return {"X": standardised(frame[["age", "sex"]]), "x": x, "y": y}


def visits_with_gaps(data: Path) -> Arguments:
    """Cholesterol is missing from 4 in 10 of the first 600 visits."""
    frame = table(data, "pbcseq")[:600]
    x = np.log(frame["chol"].to_numpy())
    X, y = standardised(frame[["age", "albumin"]]), standardised(np.log(frame[["bili"]]))[:, 0]
    return {"X": X, "x": (x - np.nanmean(x)) / np.nanstd(x), "y": y}


def recurrences(data: Path) -> Arguments:
    """The longest times come first."""
    frame = table(data, "gbsg").sort_values("rfstime", ascending=False)
    X = standardised(frame[["age", "meno", "size", "grade", "nodes", "pgr", "er", "hormon"]])
    return {"X": X, "time": frame["rfstime"].to_numpy(), "event": frame["status"].to_numpy()}


def leukaemia(data: Path) -> Arguments:
    arrays = loadmat(data / "microarray" / "ALLAML.mat")
    return {
        "X": standardised(pd.DataFrame(arrays["X"])),
        "y": (arrays["Y"].ravel() == 2).astype(int),
    }
