"""24 functions that the search was not tuned on, with the sizes, peers and ratio of published.py.

    python benchmarks/unseen.py --picture docs/ratios.png

The list and its ranges were fixed before the first build. Do not tune on them, or they stop measuring anything.

Twelve are engineering correlations from Caleb Bell's `fluids` and `ht`, in SI units and degrees. Twelve are classical
test functions: the chained LQ as in Haarala, Miettinen and Mäkelä (2004), Shekel's as in Dixon and Szegő (1978), and
the others as in the survey of Jamil and Yang (2013) or the library of Surjanovic and Bingham. Where the usual box holds
more waves or narrower peaks than so few runs could show, a part of it is used.
"""

import zlib

import timing  # noqa: F401  # isort: skip

import fluids
import ht
import numpy as np
from problems import decades, even
from published import SIZES, TEST_ROWS, main


def correlation(function, constants=None, **spreads):
    """`function` with its varied keywords taken from a row, and their spreads."""
    return lambda x: function(**dict(zip(spreads, x)), **(constants or {})), list(spreads.values())


def on_cube(function, inputs, low, high):
    return function, [even(low, high)] * inputs


def goldstein_price(x):
    a, b = x
    first = 1 + (a + b + 1) ** 2 * (19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2)
    return first * (30 + (2 * a - 3 * b) ** 2 * (18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2))


def powell(x):
    a, b, c, d = x
    return (a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4


def styblinski_tang(x):
    return np.sum(x**4 - 16 * x**2 + 5 * x) / 2


def alpine_2(x):
    return np.prod(np.sqrt(x) * np.sin(x))


def levy(x):
    w = 1 + (x - 1) / 4
    middle = np.sum((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2))
    return np.sin(np.pi * w[0]) ** 2 + middle + (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)


def griewank(x):
    return 1 + np.sum(x**2) / 4000 - np.prod(np.cos(x / np.sqrt(np.arange(1, len(x) + 1))))


def easom(x):
    return -np.prod(np.cos(x)) * np.exp(-np.sum((x - np.pi) ** 2))


def michalewicz(x):
    return -np.sum(np.sin(x) * np.sin(np.arange(1, len(x) + 1) * x**2 / np.pi) ** 20)


def shekel_5(x):
    peaks = np.array([[4, 4, 4, 4], [1, 1, 1, 1], [8, 8, 8, 8], [6, 6, 6, 6], [3, 7, 3, 7]])
    return -np.sum(1 / (np.sum((x - peaks) ** 2, axis=1) + np.array([0.1, 0.2, 0.2, 0.4, 0.4])))


def bukin_6(x):
    a, b = x
    return 100 * np.sqrt(abs(b - 0.01 * a**2)) + 0.01 * abs(a + 10)


def schwefel_2_21(x):
    return np.abs(x).max()


def chained_lq(x):
    a, b = x[:-1], x[1:]
    return np.sum(np.maximum(-a - b, -a - b + a**2 + b**2 - 1))


LIQUID_AND_GAS = {"m": decades(0.05, 2), "x": even(0.05, 0.9), "rhol": even(600, 1200), "rhog": decades(2, 50)}

# A function of one row, and the spread of each of its inputs.
FUNCTIONS = {
    "cylinder_in_crossflow": correlation(ht.Nu_cylinder_Churchill_Bernstein, Re=decades(10, 1e6), Pr=decades(0.7, 100)),
    "layer_heated_from_below": correlation(ht.Nu_Nusselt_Rayleigh_Hollands, Pr=decades(0.7, 20), Gr=decades(100, 1e6)),
    "chevron_plate": correlation(
        ht.Nu_plate_Martin, Re=decades(200, 1e4), Pr=decades(1, 50), chevron_angle=even(20, 70)
    ),
    "coil_friction": correlation(
        fluids.friction_factor_curved,
        Re=decades(500, 1e5),
        Di=even(0.01, 0.05),
        Dc=even(0.3, 2),
        roughness=decades(1e-6, 1e-4),
    ),
    "settling_sphere": correlation(
        fluids.v_terminal, D=decades(2e-5, 1e-2), rhop=even(1500, 8000), rho=even(700, 1200), mu=decades(3e-4, 0.1)
    ),
    "annular_fin": correlation(
        ht.fin_efficiency_Kern_Kraus,
        Do=even(0.015, 0.035),
        D_fin=even(0.045, 0.09),
        t_fin=even(2e-4, 1e-3),
        k_fin=decades(15, 400),
        h=decades(10, 300),
    ),
    "converging_branch": correlation(
        fluids.K_branch_converging_Crane,
        D_run=even(0.1, 0.15),
        D_branch=even(0.05, 0.1),
        Q_run=even(0.005, 0.03),
        Q_branch=even(0.002, 0.02),
        angle=even(30, 90),
    ),
    "packed_column": correlation(
        fluids.Robbins,
        L=even(1, 15),
        G=even(0.5, 2.5),
        rhol=even(800, 1200),
        rhog=even(1, 3),
        mul=decades(3e-4, 5e-3),
        Fpd=even(10, 40),
    ),
    "cavitating_valve": correlation(
        fluids.size_control_valve_l,
        {"Pc": 2.2e7, "mu": 3e-4},
        rho=even(900, 1000),
        Psat=decades(3e3, 1e5),
        P1=even(5e5, 1e6),
        P2=even(1e5, 4.5e5),
        Q=decades(0.01, 0.1),
        FL=even(0.6, 0.95),
    ),
    "void_fraction": correlation(
        fluids.Woldesemayat_Ghajar,
        **LIQUID_AND_GAS,
        sigma=even(0.01, 0.07),
        D=even(0.03, 0.1),
        P=decades(2e5, 4e6),
        angle=even(0, 90),
    ),
    "two_phase_pipeline": correlation(
        fluids.Beggs_Brill,
        {"P": 2e6, "mug": 1.5e-5, "acceleration": False},
        **LIQUID_AND_GAS,
        mul=decades(2e-4, 5e-3),
        sigma=even(0.01, 0.07),
        D=even(0.05, 0.15),
        angle=even(0, 45),
    ),
    "flow_boiling": correlation(
        ht.Liu_Winterton,
        **LIQUID_AND_GAS,
        D=even(0.02, 0.06),
        mul=decades(1e-4, 1e-3),
        kl=even(0.07, 0.6),
        Cpl=even(1200, 4200),
        MW=even(18, 120),
        P=decades(2e5, 2e6),
        Pc=decades(4e6, 2.2e7),
        Te=even(2, 15),
    ),
    # Polynomials
    "goldstein_price": on_cube(goldstein_price, 2, -2, 2),
    "powell": on_cube(powell, 4, -4, 5),
    "styblinski_tang": on_cube(styblinski_tang, 6, -5, 5),
    # Waves
    "alpine_2": on_cube(alpine_2, 2, 0, 10),
    "levy": on_cube(levy, 3, -5, 5),
    "griewank": on_cube(griewank, 4, -3, 3),
    # Peaks
    "easom": on_cube(easom, 2, 1, 6),
    "michalewicz": on_cube(michalewicz, 2, 0, np.pi),
    "shekel_5": on_cube(shekel_5, 4, 3, 7),
    # Kinks
    "bukin_6": (bukin_6, [even(-15, -5), even(-3, 3)]),
    "schwefel_2_21": on_cube(schwefel_2_21, 3, -100, 100),
    "chained_lq": on_cube(chained_lq, 5, -1.5, 1.5),
}


def draw(name, size):
    function, spreads = FUNCTIONS[name]
    rng = np.random.default_rng(zlib.crc32(f"{name}-{size}".encode()))
    problem = {"task": "regression"}
    for part, rows in (("train", SIZES[size](len(spreads))), ("test", TEST_ROWS)):
        x = np.column_stack([spread(rng.random(rows)) for spread in spreads])
        problem[f"x_{part}"] = x
        problem[f"y_{part}"] = np.array([[function(row)] for row in x])
    return problem


if __name__ == "__main__":
    main(__doc__, list(FUNCTIONS), draw)
