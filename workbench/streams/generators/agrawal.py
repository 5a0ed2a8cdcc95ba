"""The loan applicants of Agrawal, Imielinski and Swami (1993)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from workbench.core.base.kernels import Floats, Floats2
from workbench.core.box.box import Port, Site
from workbench.core.box.params import param
from workbench.core.rows import draws
from workbench.core.rows.batch import Kind, Stream
from workbench.streams.generators.drift import checked_concepts, drift_param, drift_width_param, noise_param, stages
from workbench.streams.generators.generator import Generator, GeneratorParams, names

Mask = NDArray[np.bool_]

_PERSON, _LABEL, _PERTURBATION = range(3)
_CATEGORIES = {
    "elevel": [f"level{level}" for level in range(5)],
    "car": names("car", 20),
    "zipcode": names("zipcode", 9),
}


class People(NamedTuple):
    """A category is its place in `_CATEGORIES`."""

    salary: Floats
    commission: Floats
    age: Floats
    elevel: Floats
    car: Floats
    zipcode: Floats
    hvalue: Floats
    hyears: Floats
    loan: Floats

    def by_age(self, young: ArrayLike, middle: ArrayLike, old: ArrayLike) -> Floats:
        return np.where(self.age < 40, young, np.where(self.age < 60, middle, old))

    @property
    def income(self) -> Floats:
        return self.salary + self.commission

    @property
    def equity(self) -> Floats:
        return self.hvalue * np.maximum(self.hyears - 20, 0) / 10


def _within(values: Floats, least: Floats, span: float) -> Mask:
    return (least <= values) & (values <= least + span)


def _pay_suits_age(people: People, pay: Floats) -> Mask:
    return _within(pay, people.by_age(50e3, 75e3, 25e3), 50e3)


def _education_suits_age(people: People) -> Mask:
    return _within(people.elevel, people.by_age(-1, 1, 2), 2)


def _salary_suits_education(people: People) -> Mask:
    least = np.where(_education_suits_age(people), people.by_age(25e3, 50e3, 50e3), people.by_age(50e3, 75e3, 25e3))
    return _within(people.salary, least, 50e3)


def _loan_suits_salary(people: People) -> Mask:
    is_usual = _pay_suits_age(people, people.salary)
    return _within(people.loan, np.where(is_usual, people.by_age(1e5, 2e5, 3e5), people.by_age(2e5, 3e5, 1e5)), 2e5)


IN_GROUP_A: tuple[Callable[[People], Mask], ...] = (
    lambda p: (p.age < 40) | (p.age >= 60),
    lambda p: _pay_suits_age(p, p.salary),
    _education_suits_age,
    _salary_suits_education,
    _loan_suits_salary,
    lambda p: _pay_suits_age(p, p.income),
    lambda p: 2 * p.income / 3 - p.loan / 5 > 20e3,
    lambda p: 2 * p.income / 3 - 5000 * p.elevel > 20e3,
    lambda p: 2 * p.income / 3 - 5000 * p.elevel - p.loan / 5 > 10e3,
    lambda p: 2 * p.income / 3 - 5000 * p.elevel + p.equity / 5 > 10e3,
)
"""The paper's ten functions."""


def _usual_hvalue(zipcode: Floats) -> Floats:
    return (9 - zipcode) * 1e5


def _drawn(chance: Floats2) -> People:
    draw = People(*chance.T)
    salary, zipcode = (20e3 + 130e3 * draw.salary).round(2), np.floor(9 * draw.zipcode)
    return People(
        salary=salary,
        commission=np.where(salary < 75e3, 10e3 + 65e3 * draw.commission, 0).round(2),
        age=20 + np.floor(61 * draw.age),
        elevel=np.floor(5 * draw.elevel),
        car=np.floor(20 * draw.car),
        zipcode=zipcode,
        hvalue=(_usual_hvalue(zipcode) * (0.5 + draw.hvalue)).round(2),
        hyears=1 + np.floor(30 * draw.hyears),
        loan=(5e5 * draw.loan).round(2),
    )


def _perturbed(people: People, shares: Floats2) -> People:
    """Each number moves by its line of `shares` times its range."""

    def moved(values: Floats, share: Floats, least: float, most: float) -> Floats:
        return np.clip(values + share * (most - least), least, most)

    return people._replace(
        salary=moved(people.salary, shares[0], 20e3, 150e3).round(2),
        commission=np.where(people.commission > 0, moved(people.commission, shares[1], 10e3, 75e3), 0).round(2),
        age=moved(people.age, shares[2], 20, 80).round(),
        hvalue=np.clip(people.hvalue + shares[3] * _usual_hvalue(people.zipcode), 0, 1.35e6).round(2),
        hyears=moved(people.hyears, shares[4], 1, 30).round(),
        loan=moved(people.loan, shares[5], 0, 5e5).round(2),
    )


class AgrawalParams(GeneratorParams):
    concepts: list[float] = param([1, 2, 3, 4], "Which of the ten functions to go through, over and over.")
    drift: int | None = drift_param(25_000)
    drift_width: int = drift_width_param()
    perturbation: float = param(
        0.05, "Once a row has its class, each number moves by up to this share of its range.", least=0, most=1
    )
    noise: float = noise_param(0.0)


class GenerateAgrawal(Generator[AgrawalParams]):
    """Makes the Agrawal stream of loan applicants, whose rule of approval changes.

    After Agrawal, Imielinski and Swami (1993), with MOA's columns. `elevel`, `car` and `zipcode` are text, and `class`
    is `groupA` or `groupB`. Function 1 depends on age; 2 on age and salary; 3 on age and education; 4 on all three;
    5 on age, salary and loan; and 6 on age and salary plus commission. Functions 7 to 10 are linear in that income and
    in the loan (7), education (8), both (9), or education and the equity in the house (10). Under 8 and 10, nearly
    every row is in `groupA`. A perturbed `hvalue` may reach 1,350,000, where MOA cuts it off at 135,000.
    """

    name = "generate_agrawal"
    icon = "account-cash-outline"
    params_model = AgrawalParams
    outputs = (Port("rows", f"{', '.join(People._fields)} and class.", (Kind.ROWS,)),)

    def __init__(self, params: AgrawalParams, site: Site) -> None:
        super().__init__(params, site)
        self._concepts = checked_concepts(params.concepts, len(IN_GROUP_A))
        columns = [(name, pa.string() if name in _CATEGORIES else pa.float64()) for name in People._fields]
        self.streams["rows"] = Stream(pa.schema([*columns, ("class", pa.string())]))

    def make(self, first: int, count: int) -> list[pa.Array]:
        params, seed = self.params, self.params.seed
        people = _drawn(draws.uniform(seed, _PERSON, first, count, len(People._fields)))
        lag, flip = draws.uniform(seed, _LABEL, first, count, 2).T
        concept = self._concepts[stages(first, lag, params.drift, params.drift_width) % len(self._concepts)]
        labels = flip < params.noise
        for function in np.flatnonzero(np.bincount(concept)):
            labels ^= (concept == function) & ~IN_GROUP_A[function](people)
        if params.perturbation:
            chance = draws.uniform(seed, _PERTURBATION, first, count, 6).T
            people = _perturbed(people, params.perturbation * (2 * chance - 1))
        columns = [
            pa.array(_CATEGORIES[name], pa.string()).take(values.astype(np.int8))
            if name in _CATEGORIES
            else pa.array(values)
            for name, values in people._asdict().items()
        ]
        return [*columns, pa.array(["groupA", "groupB"], pa.string()).take(labels.astype(np.int8))]
