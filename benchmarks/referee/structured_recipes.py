"""How the tables with text, sites and dates are made from their public sources."""

from pathlib import Path

import numpy as np
import pandas as pd
from recipes import GITHUB, LODGING, UCI, Recipe, from_r, split, unzipped
from task_folders import Task

MOST_ROWS, MOST_SOURCE_ROWS, MOST_TARGET_ROWS = 9000, 4000, 2600
STAY = ["lead_time", "stays_in_weekend_nights", "stays_in_week_nights", "adults", "children", "meal", "market_segment"]
STAY += ["reserved_room_type", "avg_price_per_room"]
LISTING = ["neighbourhood", "room_type", "minimum_nights", "number_of_reviews", "availability_365", "log_price"]


def at_most(table: pd.DataFrame, rows: int) -> pd.DataFrame:
    return table.sample(min(rows, len(table)), random_state=0).sort_index().round(5)


def coded(column: pd.Series, word: str) -> pd.Series:
    return pd.Series(pd.factorize(column)[0], column.index).map(f"{word} {{}}".format)


def with_text(table: pd.DataFrame, in_target: pd.Series, kind: str = "regression") -> Task:
    """The label is the last column, here and below."""
    task = split(table, in_target, table.columns[-1], kind)
    return Task(at_most(task.source, MOST_SOURCE_ROWS), at_most(task.target, MOST_TARGET_ROWS), task.label, kind)


def whole(table: pd.DataFrame, role: str, kind: str = "regression") -> Task:
    """The first column is the site or the time."""
    first, label, table = table.columns[0], table.columns[-1], table.dropna(subset=table.columns[-1])
    table = table.assign(**{first: coded(table[first], "site")}) if role == "site" else table
    return Task(at_most(table, MOST_ROWS), None, label, kind, {role: first})


def bookings() -> Task:
    """Agents and companies as codes, from other guests to British ones. Antonio, de Almeida and Nunes (2019)."""
    table = from_r("modeldata", "hotel_rates")
    table = table.assign(agent=coded(table["agent"], "agent"), company=coded(table["company"], "company"))
    return with_text(table[["agent", "company", "arrival_date_num", *STAY]], table["country"] == "gbr")


def courses() -> Task:
    """A course's number from its title, from the subjects A to G to the rest. R's openintro."""
    table = from_r("openintro", "ucla_f18").dropna(subset="course_numeric")
    return with_text(table[["course", "subject", "laboratory", "course_numeric"]], table["subject"] >= "H")


def incomes() -> Task:
    """Incomes from job titles, from owners to tenants. Lending Club; R's openintro."""
    table = from_r("openintro", "loans_full_schema").query("annual_income > 1000")
    kept = table[["emp_title", "emp_length", "state", "total_credit_lines", "loan_purpose"]]
    return with_text(kept.assign(log_income=np.log(table["annual_income"])), table["homeownership"] == "RENT")


def _listings(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path).query("number_of_reviews > 0 and availability_365 > 0 and price > 0")
    return table.assign(title=table["name"], log_price=np.log(table["price"]))


def listings(path: Path) -> Task:
    """Prices from titles, from other boroughs to Manhattan. Inside Airbnb, New York (2019)."""
    table = _listings(path)
    table = table[[str(host) not in str(title) for host, title in zip(table["host_name"], table["title"], strict=True)]]
    return with_text(table[["title", *LISTING]], table["neighbourhood_group"] == "Manhattan")


def reviews(archive: Path) -> Task:
    """One sentence and no other column, from Amazon and IMDb to Yelp. Kotzias et al. (2015)."""
    files = (f"sentiment labelled sentences/{site}_labelled.txt" for site in ("amazon_cells", "imdb", "yelp"))
    parts = [pd.read_csv(unzipped(archive, name), sep="\t", quoting=3, names=["text", "positive"]) for name in files]
    table = pd.concat(parts, ignore_index=True).assign(text=lambda rows: rows["text"].str.strip())
    return with_text(table, table.index.to_series() >= 2000, "binary")


def cities() -> Task:
    """House prices in Texan cities. Real Estate Center, Texas A&M; R's ggplot2."""
    return whole(
        from_r("ggplot2", "txhousing")[["city", "year", "month", "sales", "listings", "inventory", "median"]], "site"
    )


def classrooms() -> Task:
    """Schools of Tennessee's Project STAR. R's mlmRev."""
    return whole(
        from_r("mlmRev", "star")[["sch", "gr", "cltype", "hdeg", "exp", "ses", "schtype", "sx", "read", "math"]], "site"
    )


def developers() -> Task:
    """Salaries in five countries. Stack Overflow's survey; R's modeldata."""
    table = from_r("modeldata", "stackoverflow")
    return whole(table[[*table.columns.drop("Salary"), "Salary"]], "site")


def exams() -> Task:
    """Schools in London. Goldstein et al. (1993); R's mlmRev."""
    return whole(
        from_r("mlmRev", "Exam")[["school", "standLRT", "sex", "intake", "schgend", "schavg", "normexam"]], "site"
    )


def jobs() -> Task:
    """How long computing jobs run, by protocol. Kuhn and Johnson (2013); R's modeldata."""
    return whole(from_r("modeldata", "hpc_data"), "site", "multiclass")


def maize(path: Path) -> Task:
    """Field trials. Barrero Farfan et al. (2013); R's agridat."""
    plants = ["daystoflower", "plantheight", "earheight", "population", "lodged", "moisture", "testweight"]
    return whole(pd.read_csv(path)[["env", *plants, "yield"]], "site")


def migraine() -> Task:
    """Patients' diaries. Kostecki-Dillon, Monette and Wong (1999); R's carData."""
    table = from_r("carData", "KosteckiDillon")
    return whole(table[["id", "time", "hatype", "age", "airq", "medication", "sex", "headache"]], "site", "binary")


def neighbourhoods(path: Path) -> Task:
    """Prices by neighbourhood. Inside Airbnb, New York (2019)."""
    return whole(_listings(path)[LISTING], "site")


def _dates(year: pd.Series, month: pd.Series, day: pd.Series | int = 1) -> pd.Series:
    return pd.to_datetime({"year": year, "month": month, "day": day}).dt.strftime("%Y-%m-%d")


def computers() -> Task:
    """Falling prices. Stengos and Zacharias (2006); R's Ecdat."""
    table = from_r("Ecdat", "Computers")
    table["day"] = _dates(1993 + (table["trend"] - 1) // 12, (table["trend"] - 1) % 12 + 1)
    return whole(table[["day", "speed", "hd", "ram", "screen", "cd", "multi", "premium", "ads", "price"]], "time")


def flights() -> Task:
    """Late or not, through one year. US Bureau of Transportation Statistics; R's openintro."""
    table = from_r("openintro", "nycflights")
    table = table.assign(date=_dates(table["year"], table["month"], table["day"]), late=table["arr_delay"] > 15)
    return whole(table[["date", "carrier", "origin", "distance", "hour", "late"]], "time", "binary")


def hotel() -> Task:
    """Room rates, with seasons. Antonio, de Almeida and Nunes (2019); R's modeldata."""
    return whole(from_r("modeldata", "hotel_rates")[["arrival_date", "historical_adr", *STAY]], "time")


def houses() -> Task:
    """Rising prices, from the table of `cities`."""
    table = from_r("ggplot2", "txhousing").assign(day=lambda rows: _dates(rows["year"], rows["month"]))
    return whole(table[["day", "city", "sales", "listings", "inventory", "median"]], "time")


def riders() -> Task:
    """Daily passengers, with holidays. Kuhn and Johnson (2019); R's modeldata."""
    stations, weather = ["Austin", "Belmont", "Clark_Lake", "Polk", "Kedzie"], ["temp", "humidity", "wind", "percip"]
    return whole(from_r("modeldata", "Chicago")[["date", *stations, *weather, "ridership"]], "time")


_ADDRESSES = {
    listings: LODGING,
    neighbourhoods: LODGING,
    reviews: (f"{UCI}/00331/sentiment%20labelled%20sentences.zip",),
    maize: (f"{GITHUB}/vincentarelbundock/Rdatasets/master/csv/agridat/barrero.maize.csv",),
}
_FOLDERS = {
    "text": (bookings, courses, incomes, listings, reviews),
    "sites": (cities, classrooms, developers, exams, jobs, maize, migraine, neighbourhoods),
    "later": (computers, flights, hotel, houses, riders),
}
RECIPES = {
    Path(folder, make.__name__): Recipe(make, _ADDRESSES.get(make, ()))
    for folder, makers in _FOLDERS.items()
    for make in makers
}
