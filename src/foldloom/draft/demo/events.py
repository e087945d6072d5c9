"""Generate the raw event tables of a synthetic shop, up to any date."""

import datetime
from collections import defaultdict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foldloom.errors import UsageError

START_DATE = np.datetime64("2024-01-01", "D")

_CATEGORIES = ["books", "garden", "grocery", "music", "sports", "toys"]
_PRODUCT_COUNT = 60
_PLANS = np.array(["basic", "plus", "family"])
_MEAN_LIFETIME_DAYS = np.array([180.0, 300.0, 420.0])  # by plan
_PAGES = np.array(["home", "search", "product", "cart", "returns"])
_COMPLAINT_PERIOD_DAYS = 21
_SECONDS_PER_DAY = 86_400

_Columns = dict[str, NDArray[np.generic]]


def generate_shop_events(
    until: str | datetime.date, customer_count: int = 500, seed: int = 0
) -> dict[str, pa.Table]:
    """Return `customers`, `orders`, `visits` and `products`, from `START_DATE` to before `until`.

    A later `until` only appends rows. Sign-ups balance churn, so that about `customer_count`
    customers are active on every day and the process is stationary. Customers visit the "returns"
    page in the three weeks before they churn, which their orders do not show.
    """
    day_count = int((np.datetime64(until, "D") - START_DATE).astype(int))
    if day_count < 1:
        raise UsageError(f"The synthetic events start on {START_DATE}. Give a later date: {until}.")
    chunks: dict[str, list[_Columns]] = defaultdict(list)
    order_rates, visit_rates, churn_days = np.empty((3, 0))
    for day in range(day_count):
        generator = np.random.default_rng([seed, day])
        plans = _draw_plans_of_new_customers(generator, customer_count, is_first_day=day == 0)
        count = len(plans)
        chunks["customers"].append(
            {
                "customer_id": len(churn_days) + 1 + np.arange(count),
                "signed_up_at": np.full(count, START_DATE + day),
                "plan": _PLANS[plans],
                "age": generator.integers(18, 80, count),
            }
        )
        order_rates = np.append(order_rates, 0.02 + generator.gamma(3, 0.02, count))
        visit_rates = np.append(visit_rates, 0.08 + generator.gamma(4, 0.03, count))
        churn_days = np.append(churn_days, day + generator.exponential(_MEAN_LIFETIME_DAYS[plans]))
        is_active = churn_days > day
        is_complaining = is_active & (churn_days < day + _COMPLAINT_PERIOD_DAYS)

        buyers, times = _draw_events(generator, order_rates * is_active, day)
        chunks["orders"].append(
            {
                "customer_id": buyers + 1,
                "ordered_at": times,
                "product_id": generator.integers(1, _PRODUCT_COUNT + 1, len(buyers)),
                "amount": generator.lognormal(3, 0.8, len(buyers)).round(2),
            }
        )
        visitors, times = _draw_events(
            generator, visit_rates * is_active * (1 + is_complaining), day
        )
        is_return = generator.random(len(visitors)) < np.where(is_complaining[visitors], 0.6, 0.02)
        pages = np.where(is_return, -1, generator.integers(len(_PAGES) - 1, size=len(visitors)))
        chunks["visits"].append(
            {"customer_id": visitors + 1, "visited_at": times, "page": _PAGES[pages]}
        )
    tables = {
        name: pa.table({key: np.concatenate([part[key] for part in parts]) for key in parts[0]})
        for name, parts in chunks.items()
    }
    tables["products"] = pa.table(
        {
            "product_id": np.arange(1, _PRODUCT_COUNT + 1),
            "category": np.resize(_CATEGORIES, _PRODUCT_COUNT),
        }
    )
    return tables


def _draw_plans_of_new_customers(
    generator: np.random.Generator, customer_count: int, *, is_first_day: bool
) -> NDArray[np.int64]:
    """Return the plan index of each sign-up of one day. The first day has the steady state."""
    if is_first_day:
        shares = _MEAN_LIFETIME_DAYS / _MEAN_LIFETIME_DAYS.sum()
        return generator.choice(len(_PLANS), customer_count, p=shares)
    sign_up_count = generator.poisson(customer_count / _MEAN_LIFETIME_DAYS.mean())
    return np.asarray(generator.integers(len(_PLANS), size=sign_up_count))


def _draw_events(
    generator: np.random.Generator, daily_rates: NDArray[np.float64], day: int
) -> tuple[NDArray[np.int64], NDArray[np.datetime64]]:
    """Return the customer index and the time of each Poisson event of `day`, in time order."""
    customers = np.repeat(np.arange(len(daily_rates)), generator.poisson(daily_rates))
    seconds = np.sort(generator.integers(_SECONDS_PER_DAY, size=len(customers)))
    return generator.permutation(customers), START_DATE + day + seconds.astype("timedelta64[s]")
