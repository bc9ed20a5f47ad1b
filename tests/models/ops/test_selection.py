import torch

from sparker.models.ops.selection import compute_run_maxima, select_approximate_smallest


def test_compute_run_maxima_short_last_run_is_included(rng, device):
    values = torch.tensor(rng.normal(size=(103, 7)), device=device)
    maxima, rows = compute_run_maxima(values, 10)
    assert torch.equal(maxima.T, torch.stack([run.amax(0) for run in values.split(10)]))
    assert torch.equal(maxima.T, values.gather(0, rows.T))


def test_select_approximate_smallest_random_order_misses_few_values(rng, device):
    values = torch.tensor(rng.normal(size=(50, 5000)), device=device)
    smallest = select_approximate_smallest(values, 20)
    assert torch.equal(smallest[:, 0], values.amin(1))
    assert (smallest[:, -1] <= values.kthvalue(30).values).all()
