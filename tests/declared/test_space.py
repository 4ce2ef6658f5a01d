"""Declarations and their spaces. Python's own arithmetic is the oracle of the expressions."""

import math
import random
from itertools import product

import numpy as np
import pytest

from tilewright.analytical.catalogue import Catalogue
from tilewright.analytical.declared.declaration import parse_declaration
from tilewright.analytical.declared.kernel import DeclaredKernel
from tilewright.analytical.errors import InputError
from tilewright.service.kernels import add_kernel

PLAIN = {"name": "k", "shape": ["n"], "parameters": {"a": [1, 2, 4]}}
HUGE = {name: {"min": 1, "max": 1000} for name in "abcd"}
FUNCTIONS = {
    "cdiv": lambda a, b: -(-a // b),
    "round_up": lambda a, b: -(-a // b) * b,
    "next_power_of_2": lambda a: 1 << max(math.ceil(a) - 1, 0).bit_length(),
}


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def task_of(pins=None, problem=None, **keys):
    operator = DeclaredKernel.of(parse_declaration(PLAIN | keys)).operator
    return operator.task({"n": 4096, **(problem or {})}, Catalogue(), pins)


def sampled(task, count=100_000):
    return [tuple(row) for row in task.space().sample(count, np.random.default_rng(0)).tolist()]


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "n", "f", "1", "3", "-2"])
    forms = [
        f"({{}} {op} {{}})" for op in ("+", "-", "*", "//", "%", "&", "<", "<=", "==", "!=", "and", "or")
    ]
    forms += ["cdiv({}, {})", "round_up({}, {})", "min({}, {}, {})", "max({}, {})", "abs({})", "(not {})"]
    forms += ["({} if {} else {})", "({} > {} >= {})", "next_power_of_2({})", "({} ** 2)", "({} >> 1 << 2)"]
    forms += ["({} / 2 > {})", "({} in (1, 2))"]
    return rng.choice(forms).format(*(random_expression(rng, depth - 1) for _ in range(3)))


def test_random_rules_mean_what_they_do_in_python():
    rng, parameters = random.Random(0), {"a": {"min": -3, "max": 5}, "b": [0, 2, 7], "f": [True, False]}
    rows = list(product(range(-3, 6), (0, 2, 7), (0, 1)))

    def holds(code, row):
        try:
            return bool(eval(code, {**FUNCTIONS, "n": 6, **dict(zip("abf", row, strict=True))}))
        except ZeroDivisionError:
            return False

    for _ in range(300):
        rule = random_expression(rng, rng.randint(1, 3))
        task = task_of(problem={"n": 6}, parameters=parameters, rules=[rule])
        code = compile(rule, "rule", "eval")
        wanted = [holds(code, row) for row in rows]
        # Python skips the rest of a chained comparison and of `in`, as we do.
        assert task.space().legal(np.array(rows)).tolist() == wanted, rule
        assert sorted(sampled(task)) == [row for row, kept in zip(rows, wanted, strict=True) if kept], rule


def test_rules_compare_names_and_read_the_chip():
    keys = {"fields": {"dtype": ["bf16", "fp32"]}, "parameters": {"a": [1, 2, 4], "acc": ["fp32", "bf16"]}}
    rules = ["a * 40000 * (4 if dtype == 'fp32' else 2) <= ub_bytes", "acc == dtype or acc in ['fp32']"]
    assert sorted(sampled(task_of(rules=rules, **keys))) == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert sampled(task_of(problem={"dtype": "FP32"}, rules=rules, **keys)) == [(1, 0)]


def test_a_broken_rule_is_given_with_its_values():
    space = task_of(rules=["a * 3000 <= n", "n % (a - 2) == 0"]).space()
    large, undefined = space.violations({"a": 2})
    assert large.message.endswith("is false: a = 2, n = 4096, a * 3000 = 6000")
    assert "n % (a - 2) is undefined" in undefined.message
    assert "not declared" in space.violations({"a": 3})[0].message


def test_a_remainder_is_never_taken_of_a_rounded_number():
    assert not sampled(task_of(problem={"n": 2**31 + 1}, rules=["n * n % 2 == 0"]))


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ("a * b <= c * d", lambda a, b, c, d: a * b <= c * d),
        ("a * b * c * d == n", lambda a, b, c, d: a * b * c * d == 4096),
        ("a + b + c + d <= 12", lambda a, b, c, d: a + b + c + d <= 12),
        ("a == b and b == c and c == d + 7", lambda a, b, c, d: a == b == c == d + 7),
    ],
)
def test_a_space_of_a_trillion_gives_legal_rows_even_if_they_are_rare(rule, holds):
    rows = sampled(task_of(parameters=HUGE, rules=[rule]), 50)
    assert len(set(rows)) == 50 and all(holds(*row) for row in rows)


def test_a_small_space_in_a_huge_product_is_found_whole_and_honours_pins():
    rules = [f"n % {name} == 0" for name in "abcd"]
    assert len(set(sampled(task_of(parameters=HUGE, rules=rules)))) == 10**4
    assert {row[0] for row in sampled(task_of({"a": 8}, parameters=HUGE, rules=rules))} == {8}
    assert not sampled(task_of({"a": 1024}, parameters=HUGE, rules=rules))


def test_a_neighbour_changes_one_parameter():
    space = task_of(parameters={"a": [1, 2, 4], "b": HUGE["b"]}, rules=["b != 101"]).space()
    rows = space.neighbours({"a": 1, "b": 100}).tolist()
    assert [a for a, b in rows if b == 100] == [2, 4]
    moved = [b for a, b in rows if a == 1]
    assert {99, 128, 50} <= set(moved) and 101 not in moved and len(moved) == len(rows) - 2 <= 16


def test_listed_tilings_replace_the_product():
    tilings = [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}, {"a": 4, "b": "y"}]
    task = task_of(parameters={}, tilings=tilings, rules=["a < 4"])
    assert sorted(sampled(task)) == [(1, 0), (2, 1)]
    assert task.space().violations({"a": 1, "b": "y"})[0].rule == "tilings"
    assert task.space().neighbours(tilings[0]).tolist() == [[2, 1]]


def test_the_baseline_cost_and_features_follow_the_problem():
    keys = {"baseline": {"a": "min(4, n)"}, "cost": "n / (a - 1)", "features": ["cdiv(n, a)", "vector_cores"]}
    space, rows = task_of(problem={"chip": "910B4"}, **keys).space(), np.array([[1], [2], [4]])
    assert space.baseline() == {"a": 4} and task_of(problem={"n": 3}, **keys).space().baseline() is None
    assert space.prior_us(rows).tolist() == [4096, 4096, 4096 / 3]
    assert space.features(rows).tolist() == [[4096, 40], [2048, 40], [1024, 40]]


def test_another_device_needs_the_figures_that_the_rules_read():
    assert task_of(problem={"chip": "H100"}).problem.chip.name == "H100"
    with pytest.raises(InputError, match="need ub_bytes"):
        task_of(problem={"chip": "H100"}, rules=["a <= ub_bytes"])
    with pytest.raises(InputError, match="unknown chip '910B9'"):
        task_of(problem={"chip": "910B9"})
    assert len(sampled(task_of(chip="h100", devices={"H100": {"sms": 2}}, rules=["a <= sms"]))) == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rules": ["a < m"]}, r"rules\[0\]: unknown name 'm'"),
        ({"rules": ["a", "open('f', 'w')"]}, r"rules\[1\]: only these functions"),
        ({"rules": ["a.real"]}, r"rules\[0\]: column 1: only arithmetic"),
        ({"rules": ["[x for x in (1,)]"]}, "only arithmetic"),
        ({"rules": ["a < 9**9**9"]}, r"rules\[0\]: its value can grow"),
        ({"cost": "1 << n"}, "cost: its value can grow"),
        ({"features": ["'a' * 999"]}, r"features\[0\]: 'a' is text"),
        ({"rules": ["-" * 900 + "a"]}, "nested|not an expression"),
        ({"rules": ["a +"]}, "not an expression"),
        ({"rules": ["n % 0"]}, "divides by zero"),
        ({"rules": ["a > 4"]}, r"rules\[0\]: the space is empty"),
        ({"rules": ["n > 0 and a > 4"]}, r"rules\[0\]: the space is empty"),
        ({"rules": ["a > 2", "a < 2"]}, "rules: the space is empty"),
        ({"rules": ["a * 1e9 < ub_bytes"]}, "the space is empty"),
        ({"parameters": {"a": []}}, "parameters.a: the list is empty"),
        ({"parameters": {"a": {"min": 2, "max": 1}}}, "parameters.a: the range is empty"),
        ({"parameters": {"a": [1, "x"]}}, "parameters.a: the values must be all"),
        ({"parameters": {"a b": [1]}}, "parameters: a name has"),
        ({"parameters": {"n": [1]}}, "n cannot be told from n in shape"),
        ({"parameters": {"b": [1], "B": [1]}}, "B cannot be told from b"),
        ({"parameters": HUGE, "rules": ["a + b + c + d < 0"]}, r"rules\[0\]: the space seems empty"),
        ({"parameters": {"a": [1], "rules": ["a > 0"]}}, "move it above"),
        ({"fields": {"t": ["x"]}, "rules": ["t == 'y'"]}, "t is never 'y'"),
        ({"baseline": {"a": 3}}, "baseline.a: 3 is not among"),
        ({"tilings": [{"b": 1}]}, r"tilings\[0\]"),
        ({"name": "MatMul"}, "name: MatMul is a built-in"),
        ({"name": "../k"}, "name: give"),
        ({"include": "other.toml"}, "unknown key 'include'"),
        ({"chip": "950PX"}, "chip: unknown chip"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_key_and_stores_nothing(workspace, keys, message):
    with pytest.raises(InputError, match=message):
        add_kernel(workspace, PLAIN | keys)
    assert not workspace.store.kernels.newest()


def test_a_value_of_any_type_under_any_key_is_read_or_refused():
    odd = [
        None,
        True,
        0,
        -1,
        1e999,
        10**30,
        "",
        "\0",
        "a",
        [],
        [[]],
        [None],
        [{}],
        {},
        {"a": {}},
        {"a": None},
    ]
    odd += [{"a": [[]]}, [{"a": []}], {"a": {"values": 1, "default": []}}, {"a": {"a": "a"}}, {"": {}}]
    keys = ("name", "shape", "fields", "parameters", "rules", "baseline", "cost", "features", "tilings")
    for key, value in product((*keys, "chip", "devices"), odd):
        try:
            declaration = parse_declaration(PLAIN | {key: value})
        except InputError as error:
            assert key in str(error), (key, value)
        else:
            assert parse_declaration(declaration.to_json()).digest == declaration.digest
