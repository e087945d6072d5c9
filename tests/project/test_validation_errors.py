"""Checks that each invalid spec or table gives one message, which names the cause and the line."""

import re

import pandas as pd
import pytest

from foldloom.errors import Mistake, SpecError
from foldloom.project.project import ResolvedProject

SPEC = """\
name: shop
train: train.csv
test: test.csv
key: customer_id
target: churned
metric: log_loss
cutoff: 2025-01-01
tables:
  products: {path: products.csv}
  orders:
    path: orders.csv
    link: customer_id
    lookup: {products: product_id}
    time: date
features:
  customer: {kind: columns}
  spending:
    kind: aggregate
    table: orders
    columns:
      - amount
    windows: [30 days]
models:
  lightgbm: {rounds: 3}
"""


def train_and_get_error(shop, spec_text=SPEC):
    """Train `shop` with `spec_text`, check that nothing was produced, and return the error."""
    write_workspace = shop.write

    def write_with_spec_text():
        spec_path = write_workspace()
        spec_path.write_text(spec_text)
        return spec_path

    shop.write = write_with_spec_text
    with pytest.raises(Mistake) as caught:
        shop.train()
    assert not shop.run_output_directory.exists()
    model_files = list(shop.workspace_directory.glob(".foldloom/objects/*/*.txt"))
    assert not model_files, "a model was trained"
    return str(caught.value)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("metric:", "metrik:", '6: unknown key "metrik". Did you mean "metric"?'),
        ("log_loss", "logloss", '6: unknown metric "logloss". Did you mean "log_loss"?'),
        ("target: churned\n", "", ' the key "target" is required.'),
        (
            "target: churned",
            "target: churn",
            '5: table "train" has no column "churn". Did you mean "churned"?',
        ),
        ("key: customer_id", "key: town", '4: duplicate key: several rows of "t'),
        ("key: customer_id", "key: id", '4: table "t'),
        ("train.csv", "trian.csv", '2: table "train": there is no file at'),
        (
            "link: customer_id",
            "link: customerid",
            '12: table "orders" has no column "customerid". Did you mean "customer_id"?',
        ),
        (
            "link: customer_id",
            "link: {amount: plan}",
            '12: no row of table "orders" matches a row of "train". For example, "orders" has amount = "',
        ),
        (
            "products: product_id",
            "products: {product_id: category}",
            '13: table "orders" cannot look up "products": its key is not unique. Several of its rows have category = "books".',
        ),
        (
            "products: product_id",
            "product: product_id",
            '13: there is no table "product". Did you mean "products"?',
        ),
        (
            "time: date",
            "time: category",
            '14: column "category" of table "orders" cannot be read as a time: it holds "',
        ),
        (
            "time: date",
            "time: amount",
            'the cutoff is given as times without a zone (2025-01-01), but the time of "orders" as numbers',
        ),
        (
            "    time: date\n",
            "",
            '10: table "orders" has several rows for customer_id = "1" but no "time"',
        ),
        (
            "kind: aggregate",
            "kind: agregate",
            '18: unknown kind of block "agregate". Did you mean "aggregate"?',
        ),
        (
            "windows:",
            "window:",
            '22: features.spending: unknown key "window". Did you mean "windows"?',
        ),
        (
            "30 days",
            "30 dais",
            '22: features.spending.windows.0: "30 dais" is not a duration',
        ),
        (
            "30 days",
            "30",
            '22: block "spending": "30" does not suit a time given as times without a zone',
        ),
        (
            "- amount",
            "- amuont",
            '21: block "spending": table "orders" has no column "amuont". Did you mean "amount"?',
        ),
        (
            "- amount",
            "- ln(amuont)",
            '21: block "spending": table "orders" has no column "amuont".',
        ),
        ("- amount", "- category", '21: block "spending": "category" holds text'),
        ("- amount", "- lead(amount) over ()", "reads other rows, which could cause data leakage"),
        ("- amount", "- (select 1 from read_csv('train.csv'))", "reads other rows"),
        ("- amount", "- sum(amount)", "aggregates several rows"),
        ("- amount", "- amount * random()", "would change from run to run"),
        ("- amount", "- 1) from source; select (2", "is more than one expression"),
        (
            "{kind: columns}",
            "{kind: columns, columns: [churned]}",
            '16: block "customer": table "train" has no column "churned"',
        ),
        (
            "{kind: columns}",
            "{kind: columns, reads: customer}",
            "16: features have a dependency cycle",
        ),
        (
            "{kind: columns}",
            "{kind: sequence, group: town, order: age}",
            '16: block "customer" looks at later rows',
        ),
        (
            "{kind: columns}",
            "{kind: neighbour_labels, group: town}",
            '16: block "customer" looks at later rows',
        ),
        (
            "{rounds: 3}",
            "{rounds: 0}",
            "24: models.lightgbm.rounds: should be greater than or equal to 1, but is 0.",
        ),
        (
            "{rounds: 3}",
            "{blocks: [spend]}",
            '24: there is no block "spend". Did you mean "spending"?',
        ),
        (
            "models:",
            "folds: {kind: groups}\nmodels:",
            '23: folds.kind: "groups" is not allowed here. Did you mean "group"?',
        ),
        (
            "models:",
            "submission: {p: proba_yes}\nmodels:",
            '23: predictions have no column "proba_yes".',
        ),
        ("models:", "features:", '23: the key "features" is given twice.'),
        ("[30 days]", "[30 days", "23: this is not valid YAML"),
    ],
)
def test_invalid_spec_reports_the_cause_and_the_line(shop, original, replacement, message):
    text = train_and_get_error(shop, SPEC.replace(original, replacement))
    assert re.match(r"spec\.yaml:(\d+:)? ", text)
    assert message in text


@pytest.mark.integration
@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("train", lambda rows: rows.assign(churned=None), 'the target "churned" is empty'),
        ("train", lambda rows: rows.assign(churned=1), 'the target "churned" is 1 in every row'),
        ("train", lambda rows: rows.iloc[:0], '"train" has no rows'),
        (
            "train",
            lambda rows: pd.concat([rows, rows.iloc[[4]]]),
            'several rows of "train" have customer_id = "5"',
        ),
        ("test", lambda rows: rows.drop(columns="age"), 'table "test" has no column "age"'),
        ("test", lambda rows: rows.assign(age="old"), '"old"'),
        (
            "orders",
            lambda rows: rows.assign(date=rows["date"].mask(rows.index == 9, "soon")),
            '"soon"',
        ),
    ],
)
def test_invalid_data_reports_the_cause(shop, table, change, message):
    shop.tables[table] = change(shop.tables[table])
    assert message in train_and_get_error(shop)


def test_yaml_alias_bomb_is_rejected(tmp_path):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    (tmp_path / "spec.yaml").write_text("\n".join(["a0: &a0 [x]", *levels]))
    with pytest.raises(SpecError, match="aliases included"):
        ResolvedProject.open(tmp_path / "spec.yaml")
