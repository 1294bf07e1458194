"""Derive the approximations in kernels/polynomials.h.

    python kernels/scripts/polynomials.py > kernels/polynomials.h

Each is a polynomial, or a ratio of two, of close to the least relative error. A float32 result is
within 0.501 ULP if the float64 value behind it is within 0.001 * 2^-24 = 6e-11 of the truth.
Where a kernel multiplies two approximations, their errors add.
"""

from collections.abc import Callable
from typing import NamedTuple

from mpmath import mp, mpf

mp.dps = 70
ROUNDS = 12


class Target(NamedTuple):
    name: str
    meaning: str
    function: Callable[[mpf], mpf]
    low: float
    high: float
    degrees: tuple[int, int]  # of the numerator and the denominator


def odd(function):
    """For an odd f, the function g with f(x) = x * g(x^2)."""
    return lambda z: function(mp.sqrt(z)) / mp.sqrt(z)


def half_tanh(base):
    """base^r = (1 + t) / (1 - t), where t is this odd function of r."""
    return odd(lambda r: mp.tanh(r * mp.log(base) / 2))


def mills(a):
    return mp.ncdf(-a) * mp.exp(a * a / 2)


LOG = "log((1 + s) / (1 - s)) / s, of z = s^2"
log_ratio = odd(lambda s: 2 * mp.atanh(s))
TARGETS = [
    Target("EXP2", "2^r", lambda r: 2**r, -0.5, 0.5, (7, 0)),
    Target("EXP2_RATIO", "tanh(r ln(2) / 2) / r, of z = r^2", half_tanh(2), 0, 0.25, (1, 2)),
    Target("EXP_RATIO", "tanh(r / 2) / r, of z = r^2", half_tanh(mp.e), 0, 0.3466**2, (2, 2)),
    Target("LOG", LOG, log_ratio, 0, 0.02944, (4, 0)),
    Target("LOG_FINE", LOG, log_ratio, 0, 0.02944, (6, 0)),
    Target("LOG_WIDE", LOG, log_ratio, 0, 0.11112, (6, 0)),
    Target("TANH", "tanh(x) / x, of z = x^2", odd(mp.tanh), 0, 9.125**2, (5, 5)),
    Target("ERF", "erf(x) / x, of z = x^2", odd(mp.erf), 0, 16, (7, 7)),
    Target("SIN", "sin(x) / x, of z = x^2", odd(mp.sin), 0, 2.4675, (6, 0)),
    Target("ATAN", "atan(x) / x, of z = x^2", odd(mp.atan), 0, 1, (4, 4)),
    Target("NORMAL_TAIL", "Phi(-a) * exp(a^2 / 2)", mills, 0, 15, (6, 7)),
]


def evaluate(coefficients, x):
    return mp.fsum(mpf(c) * x**power for power, c in enumerate(coefficients))


def chebyshev_points(target, count):
    middle, half = (mpf(target.high) + target.low) / 2, (mpf(target.high) - target.low) / 2
    return [middle + half * mp.cospi(mpf(2 * i + 1) / (2 * count)) for i in range(count)]


def fit(target):
    """Least squares on P - f * Q, reweighted (Lawson) until the relative error is level."""
    top, bottom = target.degrees
    xs = chebyshev_points(target, 160)
    ys = [target.function(x) for x in xs]
    terms = [
        [x**k for k in range(top + 1)] + [-y * x**k for k in range(1, bottom + 1)]
        for x, y in zip(xs, ys, strict=True)
    ]
    weights, q = [mpf(1)] * len(xs), [1]
    for round_ in range(ROUNDS):
        scales = [
            mp.sqrt(w) / (y * evaluate(q, x)) for w, x, y in zip(weights, xs, ys, strict=True)
        ]
        system = mp.matrix([[s * t for t in row] for s, row in zip(scales, terms, strict=True)])
        wanted = mp.matrix([s * y for s, y in zip(scales, ys, strict=True)])
        solution = list(mp.lu_solve(system.T * system, system.T * wanted))
        p, q = solution[: top + 1], [1, *solution[top + 1 :]]
        if round_ >= 3:  # The denominator has settled.
            weights = [w * error(p, q, x, y) for w, x, y in zip(weights, xs, ys, strict=True)]
    return [float(c) for c in p], [float(c) for c in q]


def error(p, q, x, y):
    return abs(evaluate(p, x) / evaluate(q, x) / y - 1)


def array(name, coefficients):
    rows = [coefficients[i : i + 3] for i in range(0, len(coefficients), 3)]
    body = "".join("    " + " ".join(f"{c!r}," for c in row) + "\n" for row in rows)
    return f"static const double {name}[] = {{\n{body}}};"


def main():
    print("// Written by scripts/polynomials.py. Coefficients run from the constant term up.")
    print("// clang-format off\n#pragma once")
    for target in TARGETS:
        p, q = fit(target)
        worst = max(error(p, q, x, target.function(x)) for x in chebyshev_points(target, 1000))
        span = f"[{target.low:g}, {target.high:g}]"
        print(f"\n// {target.meaning}, on {span}: relative error {float(worst):.1e}")
        print(array(f"{target.name}_P", p))
        if len(q) > 1:
            print(array(f"{target.name}_Q", q))


if __name__ == "__main__":
    main()
