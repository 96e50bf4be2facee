"""Benchmark problems in raw physical units: python benchmarks/problems.py FOLDER writes each as an .npz file.

A problem holds x_train, y_train, x_test, y_test, input_names, output_names and task. The labels of a classification
are positions in output_names.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

Problem = dict[str, np.ndarray]
TEST_ROWS = 2000
GAS_CONSTANT = 8.314462618
PROBLEMS: dict[str, Callable[[], Problem]] = {}


def even(low, high):
    return lambda u: low + (high - low) * u


def decades(low, high):
    return lambda u: low * (high / low) ** u


def problem(rows, outputs, noise=0.0, task="regression", **inputs):
    """Register a simulator, with the spread of each input. `rows` is a number of random rows, or a grid's shape.

    `noise` is relative, and only on the training rows, so that the test error is the distance from the truth.
    """

    def register(simulate):
        def generate() -> Problem:
            rng = np.random.default_rng(list(simulate.__name__.encode()))
            if isinstance(rows, int):
                train = rng.random((len(inputs), rows))
            else:
                train = np.reshape(np.meshgrid(*(np.linspace(0, 1, levels) for levels in rows)), (len(inputs), -1))
            made = {"input_names": np.array(list(inputs)), "output_names": np.array(outputs), "task": np.array(task)}
            for part, shares in (("train", train), ("test", rng.random((len(inputs), TEST_ROWS)))):
                x = np.array([spread(u) for spread, u in zip(inputs.values(), shares)])
                y = np.transpose(simulate(*x))
                made[f"x_{part}"], made[f"y_{part}"] = x.T, y.reshape(len(y), -1) if task == "regression" else y
            if noise:
                made["y_train"] = made["y_train"] * (1 + noise * rng.standard_normal(made["y_train"].shape))
            return made

        PROBLEMS[simulate.__name__] = generate
        return simulate

    return register


def integrate(rates, state, duration, steps):
    """The state after `duration`, by the classical Runge-Kutta rule."""
    state, h = np.array(state), duration / steps
    for _ in range(steps):
        k1 = np.array(rates(*state))
        k2 = np.array(rates(*state + h / 2 * k1))
        k3 = np.array(rates(*state + h / 2 * k2))
        k4 = np.array(rates(*state + h * k3))
        state = state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return state


@problem(
    800,
    ["product_mol_m3", "temperature_K"],
    start_K=even(320, 360),
    jacket_K=even(300, 350),
    feed_mol_m3=even(500, 2000),
    cooling_per_s=decades(2e-3, 2e-2),
    time_s=decades(60, 1200),
)
def reactor(start, jacket, feed, cooling, time):
    """A cooled batch reactor with the exothermic chain A -> B -> C."""

    def rates(a, b, temperature):
        first = 4e5 * np.exp(-52e3 / (GAS_CONSTANT * temperature)) * a
        second = 2e7 * np.exp(-68e3 / (GAS_CONSTANT * temperature)) * b
        return -first, first - second, 0.015 * first + 0.008 * second - cooling * (temperature - jacket)

    return integrate(rates, [feed, 0 * feed, start], time, 400)[1:]


@problem(
    600,
    ["gradient_Pa_m"],
    flow_m3_s=decades(2e-3, 0.5),
    diameter_m=decades(0.03, 0.5),
    roughness_m=decades(1e-6, 1e-3),
    viscosity_Pa_s=decades(2e-4, 1e-3),
    density_kg_m3=even(800, 1200),
)
def pipe_friction(flow, diameter, roughness, viscosity, density):
    """The pressure gradient of turbulent pipe flow, by Colebrook's implicit equation. It spans ten decades."""
    speed = flow / (np.pi * diameter**2 / 4)
    reynolds, root = density * speed * diameter / viscosity, 7.0
    for _ in range(40):
        root = -2 * np.log10(roughness / (3.7 * diameter) + 2.51 * root / reynolds)
    return density * speed**2 / (2 * diameter * root**2)


@problem(
    40,
    ["deflection_m"],
    load_N=even(500, 2000),
    length_m=even(1, 2.5),
    modulus_Pa=even(7e10, 2.1e11),
    height_m=even(0.08, 0.16),
    wall_m=even(0.003, 0.01),
)
def beam_40_rows(load, length, modulus, height, wall):
    """The tip of a square steel or aluminium tube, in bending and shear, under a load and its own weight."""
    area, inertia = height**2 - (height - 2 * wall) ** 2, (height**4 - (height - 2 * wall) ** 4) / 12
    bending = (load * length**3 / 3 + 5e4 * area * length**4 / 8) / (modulus * inertia)
    return bending + load * length / (0.44 * area * modulus / 2.6)


@problem(
    800,
    ["flow_kg_s"],
    upstream_Pa=even(2e5, 8e5),
    downstream_Pa=even(1e5, 1.9e5),
    temperature_K=even(250, 450),
    command=even(0.05, 1),
)
def valve_kink(upstream, downstream, temperature, command):
    """Air through a valve that chokes, and whose stem meets a stop that moves with the pressure: a kink."""
    ratio = np.maximum(downstream / upstream, (2 / 2.4) ** 3.5)
    area = 2e-4 * np.minimum(command, 0.9 - 5e-7 * upstream)
    return area * upstream * np.sqrt(7 / (287 * temperature) * (ratio ** (2 / 1.4) - ratio ** (2.4 / 1.4)))


@problem(
    1200,
    ["angle_rad"],
    length_m=even(0.5, 1.5),
    release_rad=even(0.2, 1.5),
    damping_per_s=even(0.05, 0.6),
    time_s=even(0, 5),
)
def pendulum(length, release, damping, time):
    """A damped pendulum at large angles, over two to three and a half swings: an oscillation."""

    def rates(angle, speed):
        return speed, -9.81 / length * np.sin(angle) - damping * speed

    return integrate(rates, [release, 0 * release], time, 400)[0]


@problem(
    (12, 9, 5),
    ["drag_coefficient"],
    mach=even(0.3, 0.86),
    lift_coefficient=even(0, 0.8),
    reynolds=decades(1e6, 5e7),
)
def drag_table(mach, lift, reynolds):
    """A wing's friction, induced and wave drag, tabulated on a grid and tested between its levels."""
    friction = 0.455 / np.log10(reynolds) ** 2.58 / (1 + 0.144 * mach**2) ** 0.65
    wave = 20 * np.maximum(mach - (0.74 - 0.14 * lift), 0) ** 4
    return 2.7 * friction * (1 + 0.3 * lift**2) + lift**2 / (np.pi * 9 * (0.85 - 0.1 * mach**2)) + wave


@problem(
    1500,
    ["frequency_Hz"],
    **{f"stiffness_{floor}_N_m": even(1e8, 3e8) for floor in range(15)},
    **{f"mass_{floor}_kg": even(1e5, 2e5) for floor in range(15)},
)
def tower_30_inputs(*columns):
    """The lowest natural frequency of a shear building of fifteen floors."""
    stiffness, mass = np.transpose(columns[:15]), np.transpose(columns[15:])
    drift = (np.eye(15) - np.eye(15, k=-1)) / np.sqrt(mass)[:, None, :]
    return np.sqrt(np.linalg.eigvalsh(drift.transpose(0, 2, 1) @ (stiffness[:, :, None] * drift))[:, 0]) / (2 * np.pi)


@problem(
    300,
    [f"temperature_{node}_K" for node in range(100)],
    speed_m_s=decades(2e-4, 5e-3),
    loss_per_s=decades(1e-3, 2e-2),
    heater_at_m=even(0.3, 0.6),
    heater_width_m=even(0.06, 0.15),
    power_K_s=even(0.5, 2),
)
def rod_field(speed, loss, centre, width, power):
    """The temperature at 100 points of a rod that is drawn past a heater: a field."""
    position, h, diffusivity = np.linspace(0, 1, 102)[1:-1], 1 / 101, 1e-4
    ahead, behind, here = np.eye(100, k=1), np.eye(100, k=-1), np.eye(100)
    conduction, drift = diffusivity * (2 * here - ahead - behind) / h**2, (ahead - behind) / (2 * h)
    heat = power * np.exp(-(((position[:, None] - centre) / width) ** 2))
    return 293 + np.transpose(
        [np.linalg.solve(conduction + v * drift + k * here, q) for v, k, q in zip(speed, loss, heat.T)]
    )


@problem(
    1000,
    ["current_A"],
    voltage_V=even(-0.3, 0.75),
    temperature_K=even(260, 380),
    saturation_A=decades(1e-11, 1e-9),
    series_ohm=decades(0.5, 20),
    shunt_ohm=decades(1e5, 1e7),
)
def diode_signed(voltage, temperature, saturation, series, shunt):
    """A diode with series and shunt resistance. Its current changes sign and spans seven decades."""

    def current(junction):
        return saturation * np.expm1(junction / (1.2 * 8.617333e-5 * temperature)) + junction / shunt

    low, high = np.minimum(voltage, 0), np.maximum(voltage, 0)
    for _ in range(60):
        middle = (low + high) / 2
        above = middle + series * current(middle) > voltage
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return current(low)


@problem(
    600,
    ["duty_W"],
    noise=0.03,
    hot_kg_s=even(0.2, 2),
    cold_kg_s=even(0.2, 2),
    hot_K=even(330, 370),
    cold_K=even(280, 300),
    area_m2=even(1, 8),
    room_Pa=even(9.8e4, 1.04e5),
)
def exchanger_noisy(hot, cold, hot_inlet, cold_inlet, area, _room):
    """A cross-flow heat exchanger, measured with 3% noise. The room's pressure has no effect."""
    least, ratio = 4180 * np.minimum(hot, cold), np.minimum(hot, cold) / np.maximum(hot, cold)
    units = area / (1 / (2500 * hot**0.8) + 1 / (2000 * cold**0.8) + 2e-4) / least
    return -np.expm1(units**0.22 / ratio * np.expm1(-ratio * units**0.78)) * least * (hot_inlet - cold_inlet)


@problem(
    900,
    ["force_N"],
    first_kg_m=even(0.01, 0.03),
    second_kg_m=even(0.01, 0.03),
    third_kg_m=even(0.005, 0.02),
    second_at_rad=even(0, 2 * np.pi),
    third_at_rad=even(0, 2 * np.pi),
)
def rotor_unbalance(first, second, third, second_at, third_at):
    """The force of three unbalances on a rotor at 3,000 rpm. They can cancel: a magnitude that reaches zero."""
    return (100 * np.pi) ** 2 * np.abs(first + second * np.exp(1j * second_at) + third * np.exp(1j * third_at))


@problem(
    1000,
    ["amplification"],
    frequency_ratio=even(0.5, 1.5),
    mass_ratio=even(0.05, 0.3),
    tuning=even(0.7, 1.1),
    damping=even(0.08, 0.3),
)
def absorber_peaks(frequency, mass, tuning, damping):
    """A machine with a tuned vibration absorber: two resonance peaks that move."""
    spring = tuning**2 + 2j * damping * tuning * frequency
    return 1 / np.abs(1 + 0.04j * frequency - frequency**2 * (1 + mass * spring / (spring - frequency**2)))


@problem(
    1500,
    ["holds", "yields", "buckles", "wrinkles"],
    task="classification",
    load_N=decades(5e3, 1e6),
    length_m=even(0.3, 4),
    radius_m=even(0.02, 0.12),
    wall_m=decades(2e-4, 5e-3),
    strength_Pa=even(2e8, 9e8),
)
def column_classes(load, length, radius, wall, strength):
    """How a thin steel tube fails under an axial load, if it does."""
    modulus, stress = 2.1e11, load / (2 * np.pi * radius * wall)
    knockdown = 1 - 0.901 * (1 - np.exp(-np.sqrt(radius / wall) / 16))
    euler, shell = modulus * (np.pi * radius / length) ** 2 / 2, 0.605 * knockdown * modulus * wall / radius
    return np.argmin([stress, strength, euler, shell], axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, generate in PROBLEMS.items():
        np.savez(folder / f"{name}.npz", **generate())
