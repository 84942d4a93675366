"""Data with known states, drawn with numpy and scipy, independently of streamhmm."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.signal import lfilter

OFFICE_STEPS_PER_DAY = 2880


class TimedPath(NamedTuple):
    path: np.ndarray
    times: np.ndarray


def simulate_path(rng, step_count, transition):
    """Return a path from state 0. `transition` is one matrix (K, K), or one matrix per step."""
    matrix_shape = np.shape(transition)[-2:]
    cdfs = np.broadcast_to(np.cumsum(transition, axis=-1), (step_count, *matrix_shape))
    path = np.zeros(step_count, int)
    draws = rng.random(step_count)
    for step in range(1, step_count):
        path[step] = (cdfs[step, path[step - 1], :-1] < draws[step]).sum()
    return path


def simulate_timed_path(rng, step_count, rates, mean_gap):
    gaps = rng.exponential(mean_gap, step_count)
    path = simulate_path(rng, step_count, expm(np.array(rates) * gaps[:, None, None]))
    return TimedPath(path, times=gaps.cumsum())


def simulate_machine(step_count=1000, seed=0):
    """Return one power reading `w` per minute: about 5 W if `mode` is idle, and 100 W if run."""
    rng = np.random.default_rng(seed)
    path = simulate_path(rng, step_count, [[0.9, 0.1], [0.2, 0.8]])
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-03-13", periods=step_count, freq="min"),
            "w": rng.normal(np.array([5, 100])[path], np.array([2, 10])[path]).round(2),
            "mode": np.array(["idle", "run"])[path],
        }
    )


def simulate_shared_office(seed, occupied_days, day_count):
    """Return 16 drifting sensors sampled every 30 s, with Date, Time and 0 to 3 `people`."""
    rng = np.random.default_rng(seed)
    step_count = day_count * OFFICE_STEPS_PER_DAY
    people = np.zeros(step_count, int)
    for day in occupied_days:
        counts = np.concatenate([rng.permutation(4), rng.permutation([1, 2, 3])])
        schedule = counts.repeat(rng.integers(60, 200, len(counts)))
        start = day * OFFICE_STEPS_PER_DAY + 1100
        people[start : start + len(schedule)] = schedule

    def apply_low_pass(signal, decay):
        return lfilter([1 - decay], [1, -decay], signal)

    def draw_drift(sd):
        return sd * 45 * apply_low_pass(rng.normal(size=step_count), 0.999)

    day_phase = (np.arange(step_count) / OFFICE_STEPS_PER_DAY - 0.25) * 2 * np.pi
    daylight = np.sin(day_phase).clip(0) * (40 + draw_drift(12))
    sensors = {}
    for desk in range(4):
        is_occupied = people > desk
        is_lamp_on = is_occupied & (draw_drift(1) > -1.8)
        heat = apply_low_pass(0.3 * people + 0.3 * is_occupied, 0.99)
        sensors[f"temp{desk}"] = (25 + draw_drift(0.2) + heat) // 0.0625 * 0.0625
        light = daylight + is_lamp_on * (150 + draw_drift(10)) + 4 * people
        sensors[f"light{desk}"] = light.round().clip(0)
        bursts = rng.exponential(0.05 * people + 0.4 * is_occupied) * (rng.random(step_count) < 0.6)
        sensors[f"sound{desk}"] = (0.07 + rng.normal(0, 0.006, step_count) + bursts).round(2)
    co2 = (360 + draw_drift(10) + apply_low_pass(280 * people, 0.995)) // 5 * 5
    sensors["co2"] = co2
    sensors["slope"] = apply_low_pass(np.diff(co2, prepend=co2[0]), 0.92)
    for name in ("pir0", "pir1"):
        sensors[name] = (rng.random(step_count) < 0.002 + 0.18 * people).astype(int)
    times = pd.date_range("2017-12-22", periods=step_count, freq="30s")
    time_columns = {"Date": times.strftime("%Y/%m/%d"), "Time": times.strftime("%H:%M:%S")}
    return pd.DataFrame({**time_columns, **sensors, "people": people})
