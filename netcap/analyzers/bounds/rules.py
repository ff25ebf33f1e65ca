"""Bounds on the Rademacher complexity, each of the form coefficient / √m. docs/bounds.md gives the formulas."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from netcap.analyzers.bounds.symbols import Symbols
from netcap.analyzers.flow import Flow
from netcap.analyzers.survey import NormSurvey
from netcap.graph.activations import ActivationFunction, Rectifier
from netcap.graph.primitives import MaxPool
from netcap.layering.layers import Layer, Layering
from netcap.options import Options
from netcap.quantity import Quantity, ln
from netcap.report import Bound, Report
from netcap.weights.tensors import Array

LN_2 = math.log(2)
_PHI_1_WITH_BIAS = Flow(1.0, with_bias=True)

# Gives the reason why it fails, or None.
Condition = Callable[[NormSurvey], str | None]
# Gives the logarithm of the coefficient, with c if it was searched for.
Formula = Callable[[Symbols], float | tuple[float, float]]


@dataclass(frozen=True)
class _Rule:
    formula: Formula
    conditions: tuple[Condition, ...]


RULES: dict[str, _Rule] = {}


def _leaky_gain(function: ActivationFunction) -> Array:
    """What a leaky unit multiplies its mass by in `path_norm`, which applies to no other activation."""
    if not isinstance(function, Rectifier):
        return np.ones(())
    slope = function.slope_below_zero
    return np.where(slope < 0, 1 - slope, np.maximum(slope, 1.0))


def path_norm_flow(options: Options) -> Flow:
    """Gives the φ of the bound `path_norm`."""
    return Flow(1.0, at_inputs=math.log(options.largest_input), with_bias=True, gain=_leaky_gain)


def bound_flows(options: Options) -> list[Flow]:
    """What the bounds read from the walk over the weights."""
    return [_PHI_1_WITH_BIAS, path_norm_flow(options)]


def _holds_for(*conditions: Condition) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        RULES[formula.__name__] = _Rule(formula, conditions)
        return formula

    return register


def _units(allowed: Callable[[Layer], bool], wanted: str) -> Condition:
    def condition(survey: NormSurvey) -> str | None:
        odd = (
            layer for layer in survey.layering.first_layer_of_each_kind if layer.kind != "linear" and not allowed(layer)
        )
        return next((f"it needs {wanted}, and the network has {layer.kind} units" for layer in odd), None)

    return condition


def _is_relu_like(layer: Layer) -> bool:
    function = layer.function
    return bool(isinstance(function, Rectifier) and function.is_one_function and function.largest_slope.max() <= 1)


def chain(survey: NormSurvey) -> str | None:
    return survey.why_not_chain and f"the network is not a chain: {survey.why_not_chain}"


def no_bias(survey: NormSurvey) -> str | None:
    return "the network has biases" if survey.has_bias else None


def p_at_most_2(survey: NormSurvey) -> str | None:
    return None if survey.options.p <= 2 else "it is false for p > 2"


def p_is_1(survey: NormSurvey) -> str | None:
    return None if survey.options.p == 1 else "it needs p = 1"


relu_like = _units(_is_relu_like, "ReLU units, or one leaky slope in [-1, 1] for each layer")
relu = _units(lambda layer: bool(layer.function and layer.function.is_relu), "ReLU or linear units")
tanh = _units(lambda layer: layer.kind == "tanh", "tanh or linear units")
piecewise_linear = _units(
    lambda layer: layer.kind == "max_pool" or isinstance(layer.function, Rectifier),
    "ReLU, leaky, linear or max-pool units",
)
fixing_zero = _units(
    lambda layer: bool(layer.function and layer.function.is_one_function and layer.function.fixes_zero),
    "one activation for each layer, with f(0) = 0",
)


def _theorem_1(x: Symbols, log_gamma: float) -> float:
    log_width = x.log_widths.max(initial=0.0)
    return float(x.log_B + log_gamma + x.k * (LN_2 + x.a * log_width) + x.log_linear(math.sqrt(x.r)))


@_holds_for(chain, relu_like, no_bias, p_at_most_2)
def nts_theorem_1(x: Symbols) -> float:
    return _theorem_1(x, x.log_gamma_prime)


@_holds_for(chain, relu_like, no_bias, p_at_most_2)
def nts_theorem_1_mu(x: Symbols) -> float:
    mu = x.survey.norm_of_all_units(with_bias=False)
    return _theorem_1(x, x.d * (mu - math.log(x.d) / x.q))


@_holds_for(relu)
def nts_corollary_7(x: Symbols) -> float:
    inputs, log_box = (x.D + 1, max(x.log_B, 0.0)) if x.survey.has_bias else (x.D, x.log_B)
    return log_box + x.d * LN_2 + x.survey.at_outputs[_PHI_1_WITH_BIAS].largest + math.log(2 * math.log(2 * inputs)) / 2


@_holds_for(chain, tanh, no_bias)
def nts_theorem_12(x: Symbols) -> float:
    first, *rest = (sums.weights for sums in x.row_sums)
    return x.log_B + x.d * max([first - x.log_B, *rest]) + math.log(x.M)


@_holds_for(chain, relu_like, p_is_1)
def xw_proposition_1(x: Symbols) -> tuple[float, float]:
    def bias_as_unit(log_c: Array) -> Array:
        return np.asarray(LN_2 + np.maximum(x.k * log_c, 0) + math.log(x.k + 2 + math.log(x.D + 1)) / 2)

    def by_induction(log_c: Array) -> Array:
        c_to_k, total = x.log_t(log_c)
        spread = math.log(x.k * math.log(16)) / 2 + np.logaddexp(total, c_to_k)
        return np.asarray(np.logaddexp(spread, c_to_k + math.log(x.M)))

    return min(map(x.least_over_c, [bias_as_unit, by_induction] if x.k else [bias_as_unit]))


@_holds_for(chain, relu_like)
def xw_proposition_2(x: Symbols) -> tuple[float, float]:
    tau = math.sqrt(x.d * math.log(16))
    linear = min(math.sqrt(x.r - 1), x.M) if 1 < x.p <= 2 else x.M

    def factor(log_c: Array) -> Array:
        t_0, total = x.log_t(log_c)
        return np.asarray(np.logaddexp(math.log(tau) + total, t_0 + math.log(x.s * (linear + tau))))

    return x.least_over_c(factor)


def log_class_count(layering: Layering) -> float:
    """ln N of `path_norm`: the network lies in the convex hull of N simple functions.

    N starts with ± each input and the constant. Each level of rectifiers, and each halving of a max-pool's window,
    adds both signs of its function of all that came before.
    """
    rectified, windows = set(), [1] * (layering.depth + 1)
    for layer in layering.computed:
        if layer.kind == "max_pool":
            axes = layer.node.operation.axes.values() if isinstance(layer.node.operation, MaxPool) else ()
            window = len(layer.node.inputs) * math.prod(taps.positions.shape[1] for taps in axes)
            windows[layer.level] = max(windows[layer.level], window)
        elif layer.function:
            rectified.add(layer.level)
    n_0, n_relu, n_abs = 2 * (layering.graph.input_units + 1), 0, 0
    for level, window in enumerate(windows):
        if level in rectified:
            n_relu = 2 * (n_0 + n_relu + n_abs)
        for _ in range((window - 1).bit_length()):
            n_abs = 2 * (n_0 + n_relu + n_abs)
    return math.log(n_0 + n_relu + n_abs)


@_holds_for(piecewise_linear)
def path_norm(x: Symbols) -> float:
    return (
        x.survey.at_outputs[path_norm_flow(x.survey.options)].largest
        + math.log(2 * log_class_count(x.survey.layering)) / 2
    )


@_holds_for(chain, relu_like)
def layer_norms(x: Symbols) -> float | tuple[float, float]:
    if not x.survey.has_bias:
        peeled = min(x.k * LN_2 + x.log_Lambda, np.logaddexp(x.log_Lambda, x.log_rho + ln(2 * x.k * LN_2) / 2))
        return float(x.log_B + x.log_gamma_prime + x.a * x.log_widths.sum() + peeled)

    def factor(log_c: Array) -> Array:
        t_0, total = x.log_t(log_c)
        spread = math.log(x.d * math.log(4)) / 2 + np.logaddexp(t_0 + x.log_rho, total)
        return np.asarray(np.logaddexp(t_0 + x.log_Lambda, spread))

    return x.least_over_c(factor)


@_holds_for(chain, fixing_zero)
def row_sums(x: Symbols) -> float:
    layers = [each.layer for each in x.survey.layers]
    slopes = [ln(layer.function.largest_slope.max()) if layer.function else 0.0 for layer in layers]
    # S_l ⋯ S_d, for l from d down to 1.
    tails = np.cumsum([sums.with_bias + slope for sums, slope in zip(x.row_sums, slopes, strict=True)][::-1])
    product, functions = (tails.max(), x.D + 2) if x.survey.has_bias else (tails[-1], x.D)
    bound = float(product + math.log(2 * (x.d * LN_2 + math.log(functions))) / 2)
    if tanh(x.survey):
        return bound
    return min(bound, reduce(lambda v, sums: float(np.logaddexp(sums.weights + v, sums.bias)), x.row_sums, ln(x.M)))


def why_not(name: str, survey: NormSurvey) -> str | None:
    reasons = (condition(survey) for condition in RULES[name].conditions)
    return survey.layering.why_no_bound or next(filter(None, reasons), None)


def bounds(survey: NormSurvey) -> dict[str, Bound]:
    symbols, samples = Symbols(survey), survey.options.samples

    def evaluate(name: str) -> Bound:
        if reason := why_not(name, survey):
            return Bound(reason)
        result = RULES[name].formula(symbols)
        log, c = result if isinstance(result, tuple) else (result, None)
        return Bound(None, Quantity(log), Quantity(log - math.log(samples) / 2) if samples else None, c)

    return {name: evaluate(name) for name in RULES}


def properties(p: float, q: float, depth: int) -> dict[str, bool]:
    # Conjugate exponents such as 1.5 and 3 lie exactly on the boundary, whatever the rounding.
    slack = 1e-12
    return {"width_free": 1 / p + 1 / q >= 1 - slack, "convex": (depth - 1) / q + 1 / p <= 1 + slack}


def without_bounds(report: Report, reason: str | None) -> Report:
    """The same report, where no bound applies if there is a reason, such as examples beyond --input-bound."""
    kept = {name: Bound(reason) if reason and each.applies else each for name, each in report.bounds.items()}
    return replace(report, bounds=kept)
