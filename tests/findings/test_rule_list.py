"""Every rule is listed, and declares the kinds that get series in the metrics."""

import importlib
import inspect
import pkgutil
import re

from recscope._analysis import rules
from recscope._analysis.rules import kept_graphs, memory_growth

MODULES = [
    importlib.import_module(f"{rules.__name__}.{each.name}")
    for each in pkgutil.iter_modules(rules.__path__)
]
CLAIM = re.compile(r'(?:Claim\(|operator_opportunity\(\s*facts,)\s*("\w+"(?: if \S+ else "\w+")?)')


def kinds_in(*modules):
    source = "".join(map(inspect.getsource, modules))
    return set(re.findall(r'"(\w+)"', " ".join(CLAIM.findall(source))))


def test_every_rule_is_listed_once():
    defined = [module.RULE for module in MODULES if module is not memory_growth]
    assert sorted(map(id, rules.RULES)) == sorted(map(id, defined))


def test_every_rule_declares_the_kinds_that_it_claims():
    claimed = {module: kinds_in(module) for module in MODULES}
    claimed[kept_graphs] |= claimed.pop(memory_growth)  # One rule reports both.
    declared = {module: {*module.RULE.findings, *module.RULE.opportunities} for module in claimed}
    assert claimed == declared
