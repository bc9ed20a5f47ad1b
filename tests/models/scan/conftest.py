import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def draw_trips(rng):
    """A function that draws taxi trips: total = fare + tip, and only a card payment has a tip."""

    def draw_rows(row_count):
        distance = rng.lognormal(1, 0.7, row_count).round(2)
        payment = rng.choice(["card", "cash"], row_count, p=[0.6, 0.4])
        fare = (3 + 2.5 * distance * rng.lognormal(0, 0.1, row_count)).round(2)
        tip = np.where(payment == "card", rng.uniform(0.5, 6, row_count), 0).round(2)
        return pd.DataFrame(
            {
                "distance": distance,
                "fare": fare,
                "tip": tip,
                "total": fare + tip,
                "age": rng.normal(40, 10, row_count).round(1),
                "payment": payment,
                "zone": rng.choice(list("ABCDEF"), row_count),
                "day": rng.choice(["Mon", "Tue", "Wed", "Thu", "Fri"], row_count),
            }
        )

    return draw_rows
