"""`where=` filters, which mean what an SNS filter policy on the message body means, but `exists` sees objects too.

Fields are ANDed, and the values listed for a field are ORed:

    where={"site": ["warm", "cold"], "size": between(1, 100), "owner": {"name": prefix("a")}}
"""

import math
import operator
import reprlib
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

Policy = dict[str, Any]
Condition = dict[str, Any]

# SNS's own limits, so that a filter that works on a laptop also deploys.
MOST_FIELDS = 5
MOST_COMBINATIONS = 150
LARGEST_NUMBER = 1e9
DEEPEST = 10

_COMPARISONS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MISSING = object()


def prefix(text: str) -> Condition:
    """Match text that starts with `text`."""
    return {"prefix": text}


def between(low: float | None = None, high: float | None = None) -> Condition:
    """Match a number from `low` to `high`, both included. Leave one out for no bound."""
    if low is not None and low == high:
        return {"numeric": ["=", low]}
    return {"numeric": [*([] if low is None else [">=", low]), *([] if high is None else ["<=", high])]}


def exists(present: bool = True) -> Condition:
    """Match a field that is there, and is neither null nor empty. With `present=False`, match the opposite."""
    return {"exists": present}


def anything_but(*values: str | float | Condition) -> Condition:
    """Match a field that is there and is none of these values. Given one `prefix(...)`, match text without it."""
    return {"anything-but": values[0] if len(values) == 1 else list(values)}


def policy(where: Mapping[str, Any]) -> Policy:
    """The filter in SNS's own spelling. Raises ValueError for one that SNS would refuse."""
    spelled = _spell(where, 1)
    leaves = list(_leaves(spelled, 1))
    if len(leaves) > MOST_FIELDS:
        raise ValueError(f"it tests {len(leaves)} fields, and the limit is {MOST_FIELDS}")
    if (combinations := math.prod(leaves)) > MOST_COMBINATIONS:
        raise ValueError(
            f"it has {combinations} combinations of values, and the limit is {MOST_COMBINATIONS}"
        )
    return spelled


def matches(policy: Policy, body: object) -> bool:
    """Whether a decoded JSON body passes. Where the body holds a list, any one element may pass."""
    return isinstance(body, dict) and bool(body) and _passes(policy, body)


def sns_can_apply(rule: object) -> bool:
    """Whether SNS would pass just what `matches` does. If not, the worker has to apply the policy.

    SNS's `exists` sees only leaves, and a policy cannot say whether its field holds one. And SNS compares
    numbers to five decimal places.
    """
    if isinstance(rule, dict):
        return not isinstance(rule.get("exists"), bool) and all(map(sns_can_apply, rule.values()))
    if isinstance(rule, list):
        return all(map(sns_can_apply, rule))
    return not isinstance(rule, float) or round(rule, 5) == rule


def _passes(rule: Policy | list[Any], value: object) -> bool:
    if isinstance(value, list):
        return any(_passes(rule, element) for element in _elements(value))
    if isinstance(rule, dict):
        fields = value if isinstance(value, dict) else {}
        return all(_passes(inner, fields.get(name, _MISSING)) for name, inner in rule.items())
    return any(_meets(condition, value) for condition in rule)


def _elements(value: list[Any]) -> Iterator[object]:
    """Without recursion, since a body's lists can nest as deep as its decoder allows."""
    lists = [value]
    while lists:
        for element in lists.pop() or [_MISSING]:
            if isinstance(element, list):
                lists.append(element)
            else:
                yield element


def _meets(condition: object, value: Any) -> bool:
    match condition:
        case {"exists": wanted}:
            return (value not in (_MISSING, None, "", {})) is wanted
        case {"prefix": text}:
            return isinstance(value, str) and value.startswith(text)
        case {"suffix": text}:
            return isinstance(value, str) and value.endswith(text)
        case {"numeric": terms}:
            pairs = zip(terms[::2], terms[1::2], strict=True)
            return _is_number(value) and all(_COMPARISONS[sign](value, bound) for sign, bound in pairs)
        case {"anything-but": others}:
            is_leaf = value is not _MISSING and not isinstance(value, dict)
            return is_leaf and not _passes(others if isinstance(others, list) else [others], value)
    return bool(condition == value and isinstance(condition, bool) == isinstance(value, bool))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_bound(value: Any) -> bool:
    return _is_number(value) and abs(value) <= LARGEST_NUMBER


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _is_range(terms: Any) -> bool:
    match terms:
        case ["=" | "<" | "<=" | ">" | ">=", bound]:
            return _is_bound(bound)
        case [">" | ">=", low, "<" | "<=", high]:
            return _is_bound(low) and _is_bound(high) and low < high
    return False


def _is_exclusion(others: object) -> bool:
    match others:
        case {"prefix": text} | {"suffix": text}:
            return _is_text(text)
        case [*values]:  # AWS's rule engine refuses a mixture of text and numbers.
            return bool(values) and (all(isinstance(v, str) for v in values) or all(map(_is_bound, values)))
    return isinstance(others, str) or _is_bound(others)


_OPERANDS: dict[str, Callable[[Any], bool]] = {
    "exists": lambda operand: isinstance(operand, bool),
    "prefix": _is_text,
    "suffix": _is_text,
    "numeric": _is_range,
    "anything-but": _is_exclusion,
}
# SNS's other operators are refused by name. Taken for nested fields, they would quietly match nothing.
_OPERATORS = {*_OPERANDS, "equals-ignore-case", "wildcard"}


def _spell(where: Mapping[str, Any], depth: int) -> Policy:
    if not isinstance(where, Mapping) or not where or depth > DEEPEST:
        raise ValueError(f'it should name fields, at most {DEEPEST} deep, as in {{"site": "warm"}}')
    spelled: Policy = {}
    for name, rule in where.items():
        if not isinstance(name, str) or name.startswith("$"):
            raise ValueError(f"{name!r} is not the name of a field")
        if isinstance(rule, Mapping) and not (len(rule) == 1 and rule.keys() <= _OPERATORS):
            spelled[name] = _spell(rule, depth + 1)
            continue
        if isinstance(rule, set | frozenset):
            rule = sorted(rule, key=repr)
        spelled[name] = [_checked(name, one) for one in (rule if isinstance(rule, list | tuple) else [rule])]
        if not spelled[name]:
            raise ValueError(f'"{name}" lists no values, so nothing could pass')
    return spelled


def _checked(name: str, condition: Any) -> object:
    if isinstance(condition, Enum):
        condition = condition.value
    if condition is None or isinstance(condition, str | bool) or _is_bound(condition):
        return condition
    if isinstance(condition, Mapping) and len(condition) == 1:
        [(kind, operand)] = condition.items()
        if kind in _OPERANDS and _OPERANDS[kind](operand):
            return dict(condition)
    raise ValueError(
        f'"{name}" has {reprlib.repr(condition)}, which is not text, a number within ±1e9, '
        f"or a well-formed {', '.join(_OPERANDS)} condition"
    )


def _leaves(policy: Policy, depth: int) -> Iterator[int]:
    for rule in policy.values():
        if isinstance(rule, dict):
            yield from _leaves(rule, depth + 1)
        else:
            yield len(rule) * depth
