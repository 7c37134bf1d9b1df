from collections import Counter

import pandas as pd
import pytest
from fedlung import FedlungError, Study
from fedlung.simulations.consortium import load
from fedlung.simulations.synthetic_tables import PAPER_TRAINING


def layout(study):
    sites = load(study).sites.items()
    return {name: Counter(case.label for case in site.cohort.cases) for name, site in sites}


def test_the_papers_patients_split_into_the_papers_hospitals(tables):
    pooled = Study(cases=tables({"all": (217, 171, 139)}, features=2), split="paper")
    assert layout(pooled) == layout(Study(cases=tables(PAPER_TRAINING, features=2)))


def test_an_even_split_keeps_a_patients_scans_together(tables):
    table = pd.read_csv(cases := tables({"a": (60, 30)}))
    table.assign(patient=[f"p{row // 2}" for row in range(90)]).to_csv(cases, index=False)
    study = Study(cases=cases, split=3)
    assert list(layout(study).values()) == [{"covid": 20, "non-covid": 10}] * 3
    assert [len({c.patient for c in s.cohort.cases}) for s in load(study).sites.values()] == [
        15
    ] * 3


@pytest.mark.parametrize(
    ("cells", "message"),
    [({"site": ["", *"aaa"]}, "no site in row 2"), ({"patient": [*"pqrp"]}, "at two sites.*: p")],
)
def test_unclear_sites_are_refused(tables, cells, message):
    pd.read_csv(cases := tables({"a": (1, 1), "b": (1, 1)})).assign(**cells).to_csv(cases)
    with pytest.raises(FedlungError, match=message):
        load(Study(cases=cases))
