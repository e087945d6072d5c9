"""Generate a small synthetic shop: customers, their orders and their support tickets."""

import numpy as np
import pyarrow as pa

_CUTOFF = np.datetime64("2025-01-01")
_CATEGORIES = ["books", "garden", "grocery", "music", "sports", "toys"]
_TOPICS = ["billing", "delivery", "login", "praise", "refund"]


def generate_shop_tables(customer_count: int = 4000, seed: int = 0) -> dict[str, pa.Table]:
    """Return the tables, by name, for `customer_count` customers and the random `seed`.

    Churn is more likely for customers who stop ordering, ask for refunds or live in certain towns.
    """
    generator = np.random.default_rng(seed)
    ids = np.arange(1, customer_count + 1)
    town = generator.integers(40, size=customer_count)
    is_lapsing = generator.random(customer_count) < 0.3
    plan = generator.choice(["basic", "plus", "family"], customer_count)

    buyer = np.repeat(
        np.arange(customer_count), generator.poisson(generator.gamma(3, 4, customer_count))
    )
    days_ago = generator.integers(-30, 540, len(buyer))  # some orders come after the cutoff
    is_placed = ~(is_lapsing[buyer] & (days_ago < 120) & (generator.random(len(buyer)) < 0.85))
    buyer = buyer[is_placed]
    days_ago = days_ago[is_placed]
    caller = np.repeat(np.arange(customer_count), generator.poisson(1.2, customer_count))
    topic = generator.choice(_TOPICS, len(caller))

    risk = -2.2 + 2.0 * is_lapsing + 0.9 * np.bincount(caller, topic == "refund", customer_count)
    risk += generator.normal(0, 0.6, 40)[town] + 0.6 * (plan == "basic")
    main = pa.table(
        {
            "customer_id": ids,
            "town": [f"town {number + 1}" for number in town],
            "plan": plan,
            "age": generator.integers(18, 80, customer_count),
            "churned": (generator.random(customer_count) < 1 / (1 + np.exp(-risk))).astype(int),
        }
    )
    orders = {
        "customer_id": ids[buyer],
        "product_id": generator.integers(1, 61, len(buyer)),
        "date": _CUTOFF - days_ago,
        "amount": generator.lognormal(3, 0.8, len(buyer)).round(2),
    }
    opened = _CUTOFF - generator.integers(1, 365, len(caller))
    return {
        "train": main.slice(0, customer_count * 3 // 4),
        "test": main.slice(customer_count * 3 // 4).drop_columns("churned"),
        "orders": pa.table(orders),
        "products": pa.table({"product_id": np.arange(1, 61), "category": _CATEGORIES * 10}),
        "tickets": pa.table({"customer_id": ids[caller], "opened": opened, "topic": topic}),
    }
